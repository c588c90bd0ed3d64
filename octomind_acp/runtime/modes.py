"""The modes of a session."""

from typing import Literal

Mode = Literal["ask", "edit", "plan", "auto"]

MODES: dict[Mode, str] = {
    "ask": "Ask before each edit and command",
    "edit": "Edit the workspace without asking; ask before commands",
    "plan": "Read only: nothing can be changed or run",
    "auto": "Edit and run anything without asking",
}
