"""Applies one `old_text` to `new_text` replacement, or says why it cannot be applied."""

import re
from collections.abc import Iterator, Sequence
from heapq import nlargest
from itertools import islice
from operator import itemgetter

from octomind_acp.core.errors import ToolError
from octomind_acp.host.text import UTF_8, Document, Splice, common_ends, with_lf
from octomind_acp.tools.paging import LINE_CHARACTERS, lines_from, page

_MOST_LISTED = 20
_MOST_ANCHORS = 5
_MOST_SHOWN = 60
_LEAST_SCORE = 50
_LINE_NUMBER = re.compile(r"\d+\|")


def replace_each(replacements: Sequence[tuple[str, str, bool]], document: Document) -> Document:
    """Apply replacements in order. Each is the old text, the new text, and whether to replace every match."""
    for number, each in enumerate(replacements, 1):
        try:
            document = replace(document, *each)
        except ToolError as error:
            if len(replacements) == 1:
                raise
            raise ToolError(f"Edit {number} of {len(replacements)} failed, so none was made. {error}") from None
    return document


def overwrite(content: str, document: Document) -> Document:
    """Replace all of a document's text, and keep its encoding and line endings."""
    given = Document.of(content)
    # A model that spells out CRLF wants it.
    body = given.body if "\r\n" in content else document.rewritten(given.body).body
    return Document(body, document.bom or (given.bom and document.encoding == UTF_8), document.encoding)


def replace(document: Document, old: str, new: str, everywhere: bool) -> Document:
    """Replace `old` with `new`. Raises ToolError if there is no match, or several without `everywhere`."""
    old, new = with_lf(old), with_lf(new)
    if not old:
        raise ToolError("`old_text` is empty. To insert, give a neighbouring line; to write a whole file, use create.")
    if old == new:
        raise ToolError("`old_text` and `new_text` are the same.")
    text = document.shown
    starts = _occurrences(text, old, len(old) if everywhere else 1, None if everywhere else _MOST_LISTED + 1)
    if not starts:
        raise ToolError(_not_found(text, old))
    if len(starts) > 1 and not everywhere:
        lines = ", ".join(str(text.count("\n", 0, start) + 1) for start in starts[:_MOST_LISTED])
        more = " and more" if len(starts) > _MOST_LISTED else ""
        raise ToolError(f"`old_text` matches at lines {lines}{more}. Add surrounding lines, or set replace_all.")
    head, tail = common_ends(old, new)  # what is only there to find the place keeps its bytes
    middle = new[head : len(new) - tail]
    return document.spliced(Splice(start + head, start + len(old) - tail, middle) for start in starts)


def _occurrences(text: str, old: str, step: int, most: int | None) -> list[int]:
    starts: list[int] = []
    start = text.find(old)
    while start >= 0 and len(starts) != most:
        starts.append(start)
        start = text.find(old, start + step)
    return starts


def _not_found(text: str, old: str) -> str:
    message = "`old_text` was not found; it must match exactly, whitespace included."
    wanted = old.strip("\n").split("\n")
    if all(_LINE_NUMBER.match(line) for line in wanted):
        message += " Leave out the `N|` line numbers."
    first = _nearest(text, wanted)
    if first is None:
        return f"{message} Nothing in the file is close: view it again."
    return f"{message} The nearest text is:\n{page(text, first + 1, first + min(len(wanted), _MOST_SHOWN))[0]}"


def _nearest(text: str, wanted: list[str]) -> int | None:
    """Return the index at which the most similar run of lines starts.

    Only runs around lookalikes of its longest lines are scored.
    """
    from rapidfuzz import fuzz, process  # 20 ms, needed only after a miss

    def lines(start: int) -> Iterator[str]:
        return (line.strip() for line, _ in lines_from(text, start + 1))

    wanted = [line[:LINE_CHARACTERS].strip() for line in wanted]
    anchors = sorted(range(len(wanted)), key=lambda index: -len(wanted[index]))[:_MOST_ANCHORS]
    # A single line may be a fragment of a longer one.
    scorer = fuzz.WRatio if len(wanted) == 1 and text.count("\n") < 50_000 else fuzz.ratio
    starts: set[int] = set()
    for anchor in anchors:
        alike = process.extract_iter(wanted[anchor], lines(0), scorer=scorer, score_cutoff=_LEAST_SCORE)
        starts.update(max(0, index - anchor) for _, _, index in nlargest(_MOST_LISTED, alike, itemgetter(1)))
    target = "\n".join(wanted)

    def score(start: int) -> float:
        return float(scorer(target, "\n".join(islice(lines(start), len(wanted)))))

    return max(sorted(starts), key=score, default=None)
