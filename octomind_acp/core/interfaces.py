"""Narrow services that a front end or the runtime lends to the code below it."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from octomind_acp.core.codec import Json
from octomind_acp.core.events import Delegated, Sink
from octomind_acp.core.messages import ToolCall
from octomind_acp.core.tool import Access, ToolCard

Approval = Literal["once", "always", "no", "unanswered"]
# The results of a call that was asked about and not approved.
DECLINED = "The user did not approve this call, so nothing was done. Do not try for the same effect another way."
UNANSWERED = "This call's question got no answer, so nothing was done. Do not try for the same effect another way."
_NOTHING_DONE = ", so nothing was done."  # in every refusal, this ends the reason and begins the advice to the model
ShowUrl = Callable[[str], Awaitable[bool]]  # puts a page to the user, and says whether they agreed to open it


class EditorFiles(Protocol):
    """An editor's own view of files, unsaved text included. Paths are absolute."""

    @property
    def writable(self) -> bool:
        """Some editors only lend their text."""

    async def read(self, path: str, limit: int | None = None) -> str | None:
        """Return the editor's text, up to `limit` lines, or None if it has none. Raises ToolError if it refuses."""

    async def write(self, path: str, text: str) -> None:
        """Have the editor apply and save `text`. Raises ToolError with the editor's reason."""


class State(Protocol):
    """One owner's JSON values, saved in the session's log and back after a restart."""

    def get(self, key: str) -> Any:
        """The value, or None."""

    def put(self, key: str, value: Any) -> None:
        """Save the value at once."""


class Capabilities(Protocol):
    """Keeps capabilities on for whoever needs them, outside the window of those that come and go."""

    async def hold(self, owner: str, names: Sequence[str]) -> None:
        """May ask the user, so only for a hook, a call or a command that `exclusive`. What fails becomes a warning."""

    def release(self, owner: str) -> None:
        """What nothing else holds stops."""


class Elicited(NamedTuple):
    """What the user made of a form or a link."""

    action: Literal["accept", "decline", "cancel"]
    content: Json | None = None


class Elicitor(Protocol):
    """Puts someone else's forms and links to the user."""

    @property
    def elicits(self) -> Collection[str]:
        """The modes on offer, of "form" and "url"."""

    async def elicit(self, question: Json) -> Elicited:
        """`question` has a `mode`, a `message`, and a `requestedSchema` or else a `url` and an `elicitationId`."""

    def elicitation_ended(self, elicitation_id: str) -> None:
        """What an accepted link was for is over."""

    def say(self, text: str) -> None:
        """Show words at once, and do not save them."""


class Frontend(Sink, Elicitor, Protocol):
    """Whoever shows a session and answers for its user."""

    async def approve(self, call: ToolCall, card: ToolCard, access: Access, always: str | None) -> Approval:
        """`always` names the option to remember, if there is one. Only the user's own refusal is "no"."""

    @property
    def can_ask(self) -> bool:
        """Whether a question can be put to the user in the middle of a turn."""

    async def ask(self, question: str, options: Sequence[str]) -> str | None:
        """The user's answer, which need not be one of the options. None when they give none."""

    def child(self, run: Delegated) -> "Frontend":
        """The front end of the child session that has just been announced by `run`."""

    def files(self, setting: Literal["auto", "editor", "disk"]) -> EditorFiles | None:
        """The editor's view of files, where it has one that is sound."""


def without_advice(refusal: str) -> str:
    """Cut a refused call's result down to its reason, for a call that the user typed."""
    reason, ending, _ = refusal.partition(_NOTHING_DONE)
    return reason + ending
