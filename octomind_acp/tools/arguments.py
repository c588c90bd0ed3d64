"""The rules by which every built-in tool reads a model's arguments."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, ClassVar, Self

from pydantic import AliasChoices, BaseModel, ConfigDict, model_validator
from pydantic.fields import FieldInfo
from pydantic_core import PydanticCustomError

_MOST_NAMED, _LONGEST_NAME = 40, 80


class Arguments(BaseModel):
    """The arguments of a call, or an object nested in them.

    A null is an absent argument. One that is unknown, or that the chosen action has no use for, is an error, since
    the model expects it to do something.
    """

    model_config = ConfigDict(defer_build=True, extra="forbid", frozen=True)

    # For a tool with several actions: the arguments that each takes. The first field names the action.
    by_action: ClassVar[Mapping[str, Collection[str]]] = {}

    @model_validator(mode="before")
    @classmethod
    def _require_known(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        given = {name: value for name, value in given.items() if value is not None}
        fields = [_spellings(name, field) for name, field in cls.model_fields.items()]
        if unknown := [name for name in given if not any(name in spellings for spellings in fields)]:
            raise _error(unknown_arguments(unknown, (spellings[0] for spellings in fields)))
        return given

    @model_validator(mode="after")
    def _require_used(self) -> Self:
        if self.by_action:
            selector = next(iter(type(self).model_fields))
            action = getattr(self, selector)
            if problem := self.refusal(action, self.by_action[action], selector):
                raise _error(problem)
        return self

    def refusal(self, action: str, takes: Collection[str], selector: str = "") -> str:
        """Say which arguments `action` would ignore, or return "" if there are none."""
        if unused := self.unused((selector, *takes)):
            return f"{action} does not use {_listed(unused)}, so nothing was done. It takes {_listed(takes)}."
        return ""

    def unused(self, takes: Collection[str]) -> list[str]:
        """Return the arguments that were given besides those in `takes`.

        Empty and default values do not count, since some models must fill in every parameter.
        """
        fields = type(self).model_fields
        return [name for name, value in self if value and value != fields[name].default and name not in takes]


def not_applied(names: Collection[str]) -> str:
    """Return the line that follows the result of a call which did no harm by going ahead without these arguments."""
    return f"\n[Done without {_listed(names)}, which cannot be applied here.]" if names else ""


def unknown_arguments(unknown: Iterable[str], known: Iterable[str]) -> str:
    """Word the error for names that a tool does not have."""
    return f"There is no argument {_listed(unknown)}, so nothing was done. It takes {_listed(known)}."


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name[:_LONGEST_NAME]}`" for name in list(names)[:_MOST_NAMED]) or "no other arguments"


def _spellings(name: str, field: FieldInfo) -> list[str]:
    alias = field.validation_alias or name
    return list(map(str, alias.choices)) if isinstance(alias, AliasChoices) else [str(alias)]


def _error(message: str) -> PydanticCustomError:
    return PydanticCustomError("arguments", "{message}", {"message": message})
