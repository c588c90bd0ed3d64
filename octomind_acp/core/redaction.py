"""Takes known keys out of text before it is logged, shown or sent to a model."""

from collections.abc import Iterable

MARKER = "[redacted key]"
SHORTEST_KEY = 12  # anything shorter is a stand-in such as "ollama", and would match ordinary text


class Redactor:
    """Replaces each of a set of secret values."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = sorted({secret for secret in secrets if len(secret) >= SHORTEST_KEY}, key=len, reverse=True)

    def __call__(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, MARKER)
        return text

    def in_bytes(self, data: bytes) -> bytes:
        for secret in self._secrets:
            data = data.replace(secret.encode(errors="replace"), MARKER.encode())
        return data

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
