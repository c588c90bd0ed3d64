"""Turns what a person saved or piped in into plain text, and text into one line."""

BOM = "\ufeff"
_LINE = 200  # characters


class NotTextError(ValueError):
    """`line` is where the bytes stop being UTF-8, and 0 when the fault is a NUL byte."""

    def __init__(self, reason: str, line: int = 0) -> None:
        super().__init__(reason)
        self.line = line


def utf8_text(data: bytes) -> str:
    """With its BOM and endings. Raises NotTextError, which never holds the content."""
    try:
        text = data.decode("utf-8")
    except UnicodeDecodeError as error:
        raise NotTextError(error.reason, data.count(b"\n", 0, error.start) + 1) from None
    if "\0" in text:
        raise NotTextError("it holds a NUL byte")
    return text


def plain(text: str) -> str:
    """Without what editors change on their own: the BOM and the kind of line ending, a lone CR included."""
    text = text.removeprefix(BOM)
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def one_line(text: str, limit: int = _LINE) -> str:
    return " ".join(text[:limit].split()) + "…" * (len(text) > limit)
