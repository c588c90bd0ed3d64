"""The seam between a session and the agents to whom it hands work."""

from typing import Protocol


class Specialist(Protocol):
    """An agent, as one who picks among them sees it."""

    @property
    def tag(self) -> str:
        """`domain:name`, or the name of a role."""

    @property
    def title(self) -> str:
        """A few words."""

    @property
    def description(self) -> str:
        """What it is for."""

    @property
    def system(self) -> str:
        """Its prompt, with placeholders unexpanded."""
