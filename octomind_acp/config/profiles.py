"""Decides which model serves a purpose, and how it is called."""

from typing import assert_never

from octomind_acp.config.settings import Role, Settings
from octomind_acp.config.tags import spellings
from octomind_acp.core.model import Profile, Purpose


def resolve_profile(
    settings: Settings, purpose: Purpose, tag: str = "", role: Role | None = None, runtime_name: str | None = None
) -> Profile:
    """Key by key, runtime beats role, which beats `[taps]`, which beats `[model]`.

    The supervisor and compression lay their own table over `[model]`, whatever the agent runs on.
    """
    keys = settings.given() | settings.model.given()
    match purpose:
        case "main":
            if name := next(filter(None, map(settings.taps.get, spellings(tag))), None):
                keys["name"] = name
            if role is not None:
                keys |= role.given() | role.model.given()
            if runtime_name:
                keys["name"] = runtime_name
        case "supervisor":
            keys |= settings.supervisor.model.given()
        case "decision":
            keys |= settings.supervisor.model.given() | settings.decision.model.given()
        case "compression":
            keys |= settings.compression.model.given()
        case _:
            assert_never(purpose)
    return Profile(**keys)
