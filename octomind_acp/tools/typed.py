"""A tool that is declared once: the JSON schema that the model sees comes from the model of its arguments."""

from abc import ABC, abstractmethod
from functools import cache, cached_property
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, Generic, Literal, TypeVar, Union, get_args, get_origin

from octomind_acp.core.codec import Json
from octomind_acp.core.tool import Kind, PreparedCall, ToolSpec
from octomind_acp.tools.arguments import Arguments

A = TypeVar("A", bound=Arguments)

HIDDEN = object()  # `Annotated[T, HIDDEN]` marks an argument that is accepted, but that the model is not told of

_JSON_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", dict: "object"}


class TypedTool(ABC, Generic[A]):
    """A tool whose subclass gives its name, description and arguments, and implements `prepare`."""

    name: str
    description: str
    arguments: type[A]
    kind: ClassVar[Kind] = "other"  # picks the icon of a call whose arguments are invalid

    @cached_property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description, schema_of(self.arguments), self.kind)

    def plan(self, arguments: Json) -> PreparedCall:
        return self.prepare(self.arguments.model_validate(arguments))

    @abstractmethod
    def prepare(self, args: A) -> PreparedCall:
        """Say what a call would do, and change nothing yet. Raises ToolError to refuse it."""


def declared_tools(base: type = TypedTool) -> set[str]:
    """Return the names of the tools whose classes have been imported, as all but `recall` are with the features."""
    subclasses: list[type] = base.__subclasses__()
    return {name for each in subclasses for name in (getattr(each, "name", ""), *declared_tools(each)) if name}


@cache
def schema_of(model: type[Arguments]) -> Json:
    """Return the JSON schema of the arguments, with only their types, descriptions and which are required.

    Pydantic's own schema would cost tokens in every request for titles, defaults, bounds, nulls and `$ref`, which
    some providers refuse, and would build every tool's validator before the first request.
    """
    fields = {name: field for name, field in model.model_fields.items() if HIDDEN not in field.metadata}
    properties = {}
    for name, field in fields.items():
        described = {"description": field.description} if field.description else {}
        properties[field.alias or name] = _schema(field.annotation) | described
    required = [field.alias or name for name, field in fields.items() if field.is_required()]
    return {"type": "object", "properties": properties} | ({"required": required} if required else {})


def _schema(annotation: Any) -> Json:
    """Describe one type. Of a union, the model is told only the first member, and the others are merely accepted."""
    origin, members = get_origin(annotation), get_args(annotation)
    if origin in (Annotated, Union, UnionType):
        return _schema(next(member for member in members if member is not NoneType))
    if origin is Literal:
        return {"type": _JSON_TYPES[type(members[0])], "enum": list(members)}
    if origin in (list, tuple):
        return {"type": "array", "items": _schema(members[0])}
    if (origin or annotation) in _JSON_TYPES:
        return {"type": _JSON_TYPES[origin or annotation]}
    if isinstance(annotation, type) and issubclass(annotation, Arguments):
        return schema_of(annotation)
    raise TypeError(f"A tool's argument cannot have the type {annotation}.")
