"""Masks known secrets in text before it is logged, shown or sent to a model."""

import json
import re
import threading
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple
from urllib.parse import unquote, unquote_plus, urlsplit

MARKER = "[redacted key]"
SHORTEST_KEY = 12  # anything shorter is a stand-in such as "ollama", and would match ordinary text
_LONGEST_WORD = 400
_GLANCE = 32  # bytes that are compared before a long end is copied
_PATTERN_MEMORY = 128 * 2**20  # an upper bound, under which RE2 keeps its fast matcher for thousands of secrets
_OPEN_ESCAPE = re.compile(rb"(?<!\\)(?:\\\\)*(\\(?:u[0-9a-f]{0,3})?)\Z")
_ESCAPE = re.compile(rb'\\(?:u[0-9a-f]{4}|[bfnrt"/\\])')


class Secret(NamedTuple):
    """A value to mask. With a `label`, such as `NAME=`, it is masked only where it follows that text."""

    value: str
    label: str = ""


def url_secrets(url: str) -> set[str]:
    """Return a URL's login and query values, as written and decoded. Azure's `api-version` is public."""
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        return {url}
    fields = (field for field in parts.query.split("&") if not field.startswith("api-version="))
    written = [parts.password or parts.username or "", *(field.split("=", 1)[-1] for field in fields)]
    return {form for value in written if value for form in (value, unquote(value), unquote_plus(value))}


def after_cut(text: str) -> str:
    """Drop the first word of text that follows a cut. It may be part of a key, which would not be recognised."""
    gap = re.search(r"[^!-~]|[\"',;]", text[:_LONGEST_WORD])
    return text[gap.end() if gap else _LONGEST_WORD :]


def before_cut(text: str) -> str:
    """Drop the last word of text that precedes a cut."""
    return after_cut(text[::-1])[::-1]


def _spellings(text: str) -> list[bytes]:
    """Return the text as it is and as JSON writers escape it, and each of those as the log escapes it in turn."""
    in_ascii = json.dumps(text)[1:-1]
    forms = [text, _escaped(text), in_ascii, in_ascii.replace("/", r"\/")]
    return [_encoded(form) for form in (*forms, *map(_escaped, forms))]


def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _decoded(data: bytes) -> str:
    return data.decode(errors="surrogatepass")


def _escape_start(data: bytes, place: int) -> int:
    """Returns where the JSON escape that `place` lies inside begins, or `place` if it lies inside none."""
    start = max(0, place - 5)
    while start and data[start - 1] == ord("\\"):
        start -= 1
    found = _OPEN_ESCAPE.search(data, start, place)
    return found.start(1) if found else place


class _Matcher:
    """Finds any number of texts in one pass. `labels` gives each text the length of its start that stays visible."""

    def __init__(self, labels: Mapping[bytes, int]) -> None:
        import re2  # type: ignore[import-untyped]  # saves loading it in a process that knows no secret

        options = re2.Options()
        options.encoding, options.longest_match = re2.Options.Encoding.LATIN1, True
        options.max_mem, options.log_errors = _PATTERN_MEMORY, False
        self._labels, self._texts = dict(labels), sorted(labels)
        self._pattern = re2.compile(b"|".join(map(re2.escape, self._texts)), options)
        self._longest = max(map(len, self._texts))

    def mask(self, data: bytes) -> bytes:
        pieces, done = list[bytes](), 0
        for found in self._pattern.finditer(data):
            start = found.start() + self._labels[found.group()]
            # The data may be JSON, which half of an escape would make unreadable.
            if (opened := _escape_start(data, start)) < start and (escape := _ESCAPE.match(data, opened)):
                start = escape.end()
            pieces += [data[done:start], MARKER.encode()]
            done = found.end()
        return b"".join([*pieces, data[done:]])

    def unfinished(self, data: bytes) -> int:
        """Returns where the end of the data begins that more data could turn into one of the texts."""
        for start in range(max(0, len(data) - self._longest + 1), len(data)):
            if self._begins_text(data[start : start + _GLANCE]) and self._begins_text(data[start:]):
                return _escape_start(data, start)
        return _escape_start(data, len(data))

    def _begins_text(self, data: bytes) -> bool:
        place = bisect_left(self._texts, data)
        return place < len(self._texts) and self._texts[place].startswith(data)


class Redactor:
    """Replaces each of a set of secret values, also where JSON has escaped some of its characters."""

    def __init__(self, secrets: Iterable[str | Secret]) -> None:
        self._sources: list[Callable[[], Iterable[Secret]]] = []
        self._labels: dict[bytes, int] = {}
        self._matcher: _Matcher | None = None
        self._lock = threading.RLock()  # worker threads redact too
        self.add(secrets)

    def add(self, secrets: Iterable[str | Secret]) -> None:
        """Adds secrets that turn up later, such as a server's token. A bare string needs SHORTEST_KEY characters."""
        with self._lock:
            for secret in secrets:
                if isinstance(secret, str) and len(secret) < SHORTEST_KEY:
                    continue
                value, label = Secret(secret) if isinstance(secret, str) else secret
                for before, spelling in zip(_spellings(label), _spellings(value), strict=True):
                    if before + spelling not in self._labels:
                        self._labels[before + spelling], self._matcher = len(before), None

    def follow(self, source: Callable[[], Iterable[Secret]]) -> None:
        """From now on, ask `source` before each use for the secrets that have appeared since the last one."""
        self._sources.append(source)

    def _current(self) -> _Matcher | None:
        with self._lock:
            for source in self._sources:
                self.add(source())
            if self._labels and not self._matcher:
                self._matcher = _Matcher(self._labels)
            return self._matcher

    def __call__(self, text: str) -> str:
        matcher = self._current()
        return _decoded(matcher.mask(_encoded(text))) if matcher else text

    def in_bytes(self, data: bytes) -> bytes:
        matcher = self._current()
        return matcher.mask(data) if matcher else data

    def split(self, text: str) -> tuple[str, str]:
        """Split streamed text into a redacted part that can go now, and an end in which a key may begin."""
        if not (matcher := self._current()):
            return text, ""
        data = matcher.mask(_encoded(text))
        cut = matcher.unfinished(data)
        return _decoded(data[:cut]), _decoded(data[cut:])
