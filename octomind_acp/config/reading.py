"""Reads a small text file that a person wrote, or says why it cannot be read."""

import stat
from pathlib import Path

from octomind_acp.core.errors import ConfigError

BOM = "\ufeff"
NOT_UTF8 = "the encoding is not UTF-8 (it may be UTF-16 or a Windows code page); save the file as UTF-8"


def read_text(path: Path, limit: int) -> str:
    """The text with no BOM and with `\\n` endings. Raises ConfigError naming file and cause, never the content."""
    return plain(read_exact(path, limit))


def plain(text: str) -> str:
    """Without a BOM, and with `\\n` endings."""
    return text.removeprefix(BOM).replace("\r\n", "\n").replace("\r", "\n")


def read_exact(path: Path, limit: int) -> str:
    """The text with its BOM and endings, for writing back."""
    try:
        # Checked before opening, because opening a pipe waits for a writer.
        if not stat.S_ISREG((status := path.stat()).st_mode):
            raise ConfigError(f"{path}: not a regular file")
        if status.st_size > limit:
            raise ConfigError(f"{path}: larger than the limit of {limit // 1024} KiB")
        with open(path, "rb", buffering=0) as file:
            data = file.readall()
    except OSError as error:
        raise ConfigError(f"{path}: cannot be read: {error.strerror}") from None
    try:
        text = data.decode("utf-8")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}: line {line}: {NOT_UTF8}") from None
    if "\0" in text:
        raise ConfigError(f"{path}: holds NUL bytes, so {NOT_UTF8}")
    return text
