"""Turns a provider's pieces into events, merging those that have already arrived and never waiting for more."""

import asyncio
from typing import Literal

from octomind_acp.core.events import Delta, MessageAdded, Notice, Sink
from octomind_acp.core.messages import AssistantMessage, new_id

Channel = Literal["text", "thought"]


class ReplyStream:
    """A StreamSink that turns one reply into events."""

    def __init__(self, sink: Sink) -> None:
        self._sink = sink
        self._id = new_id()
        self._shown: dict[Channel, list[str]] = {"text": [], "thought": []}
        self._channel: Channel = "text"
        self._waiting: list[str] = []

    def text(self, piece: str) -> None:
        self._add("text", piece)

    def thought(self, piece: str) -> None:
        self._add("thought", piece)

    def retrying(self, why: str) -> None:
        self.keep_partial(void=True)
        self._sink.emit(Notice(why, "warning"))

    def finish(self, message: AssistantMessage, void: bool = False) -> None:
        self._flush()
        self._sink.emit(MessageAdded(self._id, message, void))
        self._id, self._shown = new_id(), {"text": [], "thought": []}

    def keep_partial(self, void: bool = False) -> None:
        """Save what the user saw of a reply that will not be finished."""
        self._flush()
        text, thought = "".join(self._shown["text"]), "".join(self._shown["thought"])
        if text or thought:
            self.finish(AssistantMessage(text, thought), void)

    def _add(self, channel: Channel, piece: str) -> None:
        if channel != self._channel:
            self._flush()
            self._channel = channel
        if not self._waiting:
            # This runs when the provider next has to wait for the network.
            asyncio.get_running_loop().call_soon(self._flush)
        self._waiting.append(piece)

    def _flush(self) -> None:
        text, self._waiting = "".join(self._waiting), []
        if text:
            self._shown[self._channel].append(text)
            self._sink.emit(Delta(self._id, self._channel, text))
