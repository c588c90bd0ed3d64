"""Shortens the two sides of a large file's diff, mainly by leaving out the text that does not change."""

from octomind_acp.core.diffs import omission
from octomind_acp.core.redaction import after_cut, before_cut
from octomind_acp.host.text import common_run

LARGEST_WHOLE = 2**20  # characters
_OPENING = 2**16  # characters shown of a larger text that goes as a whole
_CONTEXT_LINES, _CONTEXT = 3, 500
_ANCHOR = 128  # characters that must agree for a change to count as over
_DRIFT = 2**18  # characters by which one change may shift what follows it


def opening(text: str) -> str:
    """Return the start of a large text that is deleted, overwritten or changed all over."""
    if len(text) <= LARGEST_WHOLE:
        return text
    kept = before_cut(text[:_OPENING])
    return f"{kept}\n[... and {len(text) - len(kept):,} more characters]\n"


def around_changes(old: str, new: str, head: int, tail: int) -> tuple[str, str]:
    """Cut both texts down to their changes with context. They share `head` and `tail` characters at their ends."""
    lines_before = old.count("\n", 0, head)
    lead = _leading_context(old, head, lines_before)
    olds, news = [lead], [lead]
    in_old, in_new, old_end, new_end = head, head, len(old) - tail, len(new) - tail
    while found := _next_match(old, range(in_old, old_end), new, range(in_new, new_end)):
        at_old, at_new = found
        size = common_run(old, at_old, new, at_new, min(old_end - at_old, new_end - at_new))
        end = at_old + size
        lines_before += old.count("\n", in_old, end)
        if size < 3 * _CONTEXT:
            between = old[at_old:end]
        else:
            between = _after(old, at_old).removesuffix("\n") + "\n" + _leading_context(old, end, lines_before)
        olds += old[in_old:at_old], between
        news += new[in_new:at_new], between
        in_old, in_new = end, at_new + size
    trail = _after(old, old_end)
    olds += old[in_old:old_end], trail
    news += new[in_new:new_end], trail
    return opening("".join(olds)), opening("".join(news))


def _next_match(old: str, in_old: range, new: str, in_new: range) -> tuple[int, int] | None:
    """Return the offsets at which the texts agree again, searching ever further into the two ranges."""
    reach = _ANCHOR
    while reach + _ANCHOR <= len(in_old):
        at, furthest = in_old[reach], min(in_new.start + reach + _DRIFT, in_new.stop)
        if (found := new.find(old[at : at + _ANCHOR], max(in_new.start, furthest - 2 * _DRIFT), furthest)) >= 0:
            return at, found
        reach *= 2
    return None


def _leading_context(text: str, end: int, lines_before: int) -> str:
    """Return the context before `end`, which follows `lines_before` lines, with a note of the omitted ones."""
    context = _before(text, end)
    omitted = lines_before - context.count("\n")
    return omission(omitted) + context if omitted else context


def _before(text: str, end: int) -> str:
    near = text[max(end - _CONTEXT, 0) : end]
    lines = near.split("\n")
    if len(lines) > _CONTEXT_LINES + 1 or end <= _CONTEXT:
        return "\n".join(lines[-_CONTEXT_LINES - 1 :])
    return f"[...]{after_cut(near)}"


def _after(text: str, start: int) -> str:
    near = text[start : start + _CONTEXT]
    *lines, _ = near.split("\n")
    if len(lines) > _CONTEXT_LINES:
        return "\n".join(lines[: _CONTEXT_LINES + 1]) + "\n"
    return near if start + _CONTEXT >= len(text) else f"{before_cut(near)}[...]"
