"""A session's pickers as ACP config options, and its modes in their older form."""

from collections.abc import Sequence

from octomind_acp.core.codec import Json
from octomind_acp.core.events import Choice, ConfigOption

_CATEGORIES = {"mode": "mode", "model": "model", "effort": "thought_level", "agent": "_agent"}


def config_options(config_options: Sequence[ConfigOption]) -> list[Json]:
    return [
        {
            "id": picker.key,
            "name": picker.title,
            "category": _CATEGORIES[picker.key],
            "type": "select",
            "currentValue": picker.current,
            "options": [_choice("value", choice) for choice in picker.choices],
        }
        for picker in config_options
    ]


def mode_state(config_options: Sequence[ConfigOption]) -> Json:
    mode = next(picker for picker in config_options if picker.key == "mode")
    return {"currentModeId": mode.current, "availableModes": [_choice("id", choice) for choice in mode.choices]}


def _choice(key: str, choice: Choice) -> Json:
    return {key: choice.value, "name": choice.name} | (
        {"description": choice.description} if choice.description else {}
    )
