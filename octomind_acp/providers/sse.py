"""Splits a byte stream into server-sent events.

httpx-sse is not used since it puts no bound on an event and drops a last one that lacks its blank line.
"""

from codecs import BOM_UTF8

from octomind_acp.providers.failures import Failure

LARGEST_EVENT = 16 * 2**20
_DATA = (b"data", BOM_UTF8 + b"data")
_EVENT = (b"event", BOM_UTF8 + b"event")

Event = tuple[bytes, bytes]  # name and data


class EventSplitter:
    """Finds the events in chunks that are cut anywhere, with any of the three line endings."""

    def __init__(self) -> None:
        self._partial = bytearray()
        self._after_cr = False
        self._name = b""
        self._data: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> list[Event]:
        """Return the events that this chunk completes."""
        self._size += len(chunk)
        events: list[Event] = []
        for line in self._lines(chunk):
            if not line:
                if self._data:
                    events.append((self._name, b"\n".join(self._data)))
                    self._data = []
                self._name, self._size = b"", 0
                continue
            field, _, value = line.partition(b":")
            if field in _DATA:
                self._data.append(value.strip())
            elif field in _EVENT:
                self._name = value.strip()
        if self._size > LARGEST_EVENT:
            raise Failure(f"sent an event of more than {LARGEST_EVENT // 2**20} MiB")
        return events

    def _lines(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        lines = chunk.splitlines()
        if self._after_cr and chunk.startswith(b"\n"):
            del lines[0]
        self._after_cr = chunk[-1] == 13
        rest = b"" if chunk[-1] in b"\r\n" else lines.pop()
        if lines and self._partial:
            lines[0] = bytes(self._partial) + lines[0]
            self._partial.clear()
        self._partial += rest
        return lines
