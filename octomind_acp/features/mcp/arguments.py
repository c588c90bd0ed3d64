"""Refuses an argument that a server's tool does not declare, since most servers would drop it in silence."""

from collections.abc import Iterator
from functools import reduce

from octomind_acp.core.codec import Json
from octomind_acp.core.errors import ToolError
from octomind_acp.tools.arguments import unknown_arguments

_ALTERNATIVES = ("allOf", "anyOf", "oneOf", "then", "else")
_OTHER_NAMES = ("additionalProperties", "unevaluatedProperties", "patternProperties", "dependentSchemas")


def require_declared(tool: str, arguments: Json, schema: object) -> None:
    """Raise ToolError for an undeclared name, at any depth. Types and values are left for the server to judge."""
    if problem := next(_problems(arguments, [schema], schema, ()), None):
        raise ToolError(f"Bad arguments for {tool}: {problem}")


def _problems(value: object, schemas: list[object], root: object, path: tuple[str, ...]) -> Iterator[str]:
    parts = _parts(schemas, root)
    if isinstance(value, list) and not any("prefixItems" in part for part in parts):
        for index, item in enumerate(value):
            yield from _problems(item, [part.get("items") for part in parts], root, (*path, str(index)))
    elif isinstance(value, dict):
        tables = [part["properties"] for part in parts if isinstance(part.get("properties"), dict)]
        known = dict.fromkeys(name for table in tables for name in table)
        known |= {name: None for part in parts for name in _as_list(part.get("required")) if isinstance(name, str)}
        unknown = [name for name, item in value.items() if name not in known and item is not None]
        if unknown and _lists_every_name(parts, nested=bool(path)):
            yield (f"{'.'.join(path)}: " if path else "") + unknown_arguments(unknown, known)
        others = [part.get("additionalProperties") for part in parts]
        for name, item in value.items():
            yield from _problems(
                item, [table[name] for table in tables if name in table] or others, root, (*path, name)
            )


def _lists_every_name(parts: list[Json], nested: bool) -> bool:
    """Tell whether an object's schema names its members, as opposed to describing a free-form map."""

    def has_list(part: Json) -> bool:
        listed = part.get("properties")
        return bool(listed) or (listed == {} and not nested) or part.get("additionalProperties") is False

    def is_free_form(part: Json) -> bool:
        composed = any(key in part for key in (*_ALTERNATIVES, "$ref"))
        return part.get("type") == "object" and not composed and not has_list(part)

    allows_others = any(part.get(key, False) is not False for part in parts for key in _OTHER_NAMES)
    return any(map(has_list, parts)) and not allows_others and not any(map(is_free_form, parts))


def _parts(schemas: list[object], root: object) -> list[Json]:
    """Collect the schemas with all that they refer to or combine, each once, since references may form a cycle."""
    found: dict[int, Json] = {}
    pending = list(schemas)
    while pending:
        if isinstance(part := pending.pop(), dict) and id(part) not in found:
            found[id(part)] = part
            pending += [each for key in _ALTERNATIVES for each in _as_list(part.get(key))]
            if "$ref" in part:
                pending.append(_referenced(str(part["$ref"]), root) or {"additionalProperties": True})
    return list(found.values())


def _referenced(reference: str, root: object) -> object:
    """Follow a reference within the schema. Any other gives None, and is never fetched."""
    start, *steps = reference.split("/")
    top = root if start == "#" else None
    return reduce(lambda part, step: part.get(step) if isinstance(part, dict) else None, steps, top)


def _as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]
