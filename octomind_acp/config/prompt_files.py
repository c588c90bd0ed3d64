"""Reads the prompts for models that ship in the package."""

from functools import cache
from pathlib import Path


@cache
def prompt(name: str) -> str:
    """Return the text of `prompts/<name>.md`, without white space at either end."""
    return (Path(__file__).parents[1] / "prompts" / f"{name}.md").read_text("utf-8").strip()
