"""Takes known keys out of text before it is logged, shown or sent to a model."""

import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote, unquote_plus, urlsplit

MARKER = "[redacted key]"
SHORTEST_KEY = 12  # anything shorter is a stand-in such as "ollama", and would match ordinary text
_LONGEST_WORD = 400


def url_secrets(url: str) -> set[str]:
    """The login and the query's values, as written and decoded. Azure's `api-version` is known to be public."""
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        return {url}
    fields = (field for field in parts.query.split("&") if not field.startswith("api-version="))
    written = [parts.password or parts.username or "", *(field.split("=", 1)[-1] for field in fields)]
    return {form for value in written if value for form in (value, unquote(value), unquote_plus(value))}


def after_cut(text: str) -> str:
    """Text that follows a cut, without its first word: that may be part of a key, which would not be recognised."""
    gap = re.search(r"[^!-~]|[\"',;]", text[:_LONGEST_WORD])
    return text[gap.end() if gap else _LONGEST_WORD :]


def before_cut(text: str) -> str:
    """Text that precedes a cut, without its last word."""
    return after_cut(text[::-1])[::-1]


def _spellings(secret: str) -> set[str]:
    """As it is and as JSON writers escape it, and each of those as the log escapes it in turn."""
    in_ascii = json.dumps(secret)[1:-1]
    forms = {secret, _escaped(secret), in_ascii, in_ascii.replace("/", r"\/")}
    return forms | set(map(_escaped, forms))


def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


class Redactor:
    """Replaces each of a set of secret values, also where JSON has escaped some of its characters."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets: list[str] = []
        self.add(secrets)

    def add(self, secrets: Iterable[str]) -> None:
        """For those that turn up later, such as a server's token."""
        known = set(self._secrets).union(*(_spellings(secret) for secret in secrets if len(secret) >= SHORTEST_KEY))
        self._secrets = sorted(known, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, MARKER)
        return text

    def in_bytes(self, data: bytes) -> bytes:
        for secret in self._secrets:
            data = data.replace(secret.encode(errors="replace"), MARKER.encode())
        return data

    def in_pieces(self, pieces: Iterable[str]) -> Iterator[str]:
        """A key may lie across pieces."""
        held = ""
        for piece in pieces:
            ready, held = self.split(held + piece)
            yield ready
        yield held

    def split(self, text: str) -> tuple[str, str]:
        """For a stream: the redacted text that can go now, and an end to hold back since a key may begin there."""
        text = self(text)
        held = 0
        for secret in self._secrets:
            start = text.find(secret[0], max(0, len(text) - len(secret) + 1))
            while start >= 0 and not secret.startswith(text[start:]):
                start = text.find(secret[0], start + 1)
            held = max(held, len(text) - start if start >= 0 else 0)
        return text[: len(text) - held], text[len(text) - held :]
