"""Refuses a call that could write the mask of a secret in place of the secret."""

import re
import shlex

from octomind_acp.core.errors import ToolError
from octomind_acp.core.redaction import MARKER
from octomind_acp.core.tool import Access

_MASK = re.compile(r"\[redacted\\* key\\*\]")  # also as it is escaped for sed or a shell
_SEARCH = re.compile(r"(?:[ef]?grep|rg|git grep|head|tail|wc|cat|cut|cd|true|findstr|Select-String)(?: |$)")
_SEPARATORS = ("|", "||", "&&", ";")


def refuse_mask(arguments: str, access: Access) -> None:
    """Raises ToolError if a call that runs something holds the mask. `arguments` is their JSON text.

    Reads and searches may hold it. An edit is checked by its own tool, which knows what the file held before.
    """
    if access.mode == "run" and _MASK.search(arguments) and not (access.shell and _only_searches(access.target)):
        raise ToolError(
            f"Nothing was run. {MARKER} stands for a secret that you cannot see, and would be written in its place. "
            "Refer to the secret by its variable or file, or leave its line alone. "
            "To search for these words, leave out the brackets."
        )


def _only_searches(line: str) -> bool:
    """Says whether a command line consists of searches and filters, with no output sent to a file."""
    if re.search(r"[`\n]|\$\(", line):
        return False
    lexer = shlex.shlex(re.sub(r"2>(?:/dev/null|&1)", "", line), posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        words = list(lexer)
    except ValueError:
        return False
    if any(word not in _SEPARATORS and re.fullmatch(r"[();<>|&]+", word) for word in words):
        return False
    starts = [0, *(place + 1 for place, word in enumerate(words) if word in _SEPARATORS)]
    return all(_SEARCH.match(" ".join(words[start : start + 2])) for start in starts)
