"""The four points at which a feature joins a turn. Hooks return values, and the loop applies them."""

from collections.abc import Awaitable, Callable, Sequence

from octomind_acp.core.messages import ToolMessage, UserMessage
from octomind_acp.core.model import Reply, Request
from octomind_acp.core.record import record


@record
class Hooks:
    """One feature's hooks. Those of several features run in the order in which the features are listed."""

    on_input: Callable[[UserMessage], Awaitable[UserMessage | None]] | None = None  # context to add after it
    before_request: Callable[[Request], Awaitable[Request]] | None = None  # the request to send in its place
    after_tools: Callable[[Sequence[ToolMessage]], Awaitable[UserMessage | None]] | None = None  # a note to add
    before_stop: Callable[[Reply], Awaitable[UserMessage | None]] | None = None  # an objection, to keep the turn going
