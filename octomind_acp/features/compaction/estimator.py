"""Estimates the size of the next request, and the sizes at which it is compacted. All are in tokens."""

from collections.abc import Sequence

from octomind_acp.config.settings import Settings
from octomind_acp.core.history import History
from octomind_acp.core.model import Profile, Request, Usage
from octomind_acp.core.sizing import BOUNDLESS, capacity_of, tokens_in, tokens_of_tools, window_of
from octomind_acp.core.tool import ToolSpec

_DEFAULT_THRESHOLD, _SHARE = 120_000, 0.6
_MAX_SCALE = 4


class TokenEstimator:
    """Estimates tokens from characters, scaled by what the provider counted for the previous request."""

    def __init__(self, settings: Settings, history: History) -> None:
        self._settings, self._history = settings, history
        self._profile = Profile()
        self._tools: tuple[Sequence[ToolSpec], int] = (), 0
        self._fixed = 0  # the system prompt and the tools
        self.scale = 1.0
        self.server_window = 0  # the window that the server last said it gives the model, which no setting can widen

    def measure(self, request: Request) -> None:
        """Take note of a request's model, system prompt and tools."""
        if request.tools != self._tools[0]:
            self._tools = request.tools, tokens_of_tools(request.tools)
        if request.profile.name != self._profile.name:
            self.server_window = 0
        self._profile, self._fixed = request.profile, tokens_in(request.system) + self._tools[1]

    def calibrate(self, usage: Usage) -> None:
        """Set the scale from the provider's count. It stays at least 1, as a server may count only what it kept."""
        guess = max(1, self._fixed + self._history.conversation.tokens)
        self.scale = min(max(1.0, (usage.context - usage.output) / guess), _MAX_SCALE)

    def size_with(self, tokens: int) -> int:
        """Return the size of a request whose messages have this unscaled size."""
        return round((self._fixed + tokens) * self.scale)

    @property
    def size(self) -> int:
        return self.size_with(self._history.conversation.tokens)

    @property
    def window(self) -> int:
        return min(window_of(self._profile, self._history.totals.last), self.server_window or BOUNDLESS)

    @property
    def capacity(self) -> int:
        """The size that no request may pass."""
        ceiling = self._settings.max_session_tokens_threshold
        return min(capacity_of(self._profile, self._history.totals.last, ceiling), self.window)

    @property
    def limit(self) -> int:
        """The size past which a reply has too little room, so that the request waits for a compaction."""
        window = self.window
        return min(self.capacity, window - min(self._profile.max_tokens or window, window // 5))

    @property
    def threshold(self) -> int:
        """The size past which a compaction starts in the background, unless that is turned off."""
        usual = min(_DEFAULT_THRESHOLD, int(self.capacity * _SHARE))
        return min(self._settings.compression.threshold or usual, self.limit)
