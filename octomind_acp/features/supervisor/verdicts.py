"""Reads a verifier's answer. Gaps are read in any usual form, and a pass only when it is the whole answer."""

import re

from octomind_acp.core.answers import is_pass, objects_in, without_thinking
from octomind_acp.core.codec import Json, printable

_MOST_GAPS, _LONGEST_GAP, _LONGEST_ANSWER = 8, 500, 50_000
_FAIL = re.compile(r"(?:verdict\W{1,6})?(?:fail(?:ed)?|reject(?:ed)?|gaps)\b\W*(.*)", re.IGNORECASE)
_GAP = re.compile(r"(?:[-•]|\d+[.)])?[ *]*gap ?\d*\**[:.-]\**(.+)", re.IGNORECASE)
_ITEM = re.compile(r"\s*(?:[-*•]|\d+[.)])\s+(.+)")
_NONE = re.compile(r"\W*(?:none|n/a)?\W*", re.IGNORECASE)


def gaps_in(answer: str) -> list[str] | None:
    """Empty for a pass, and None when the answer says neither that nor what is missing."""
    if is_pass(answer, "gaps"):
        return []
    if len(answer := without_thinking(answer.lstrip("\ufeff"))) > _LONGEST_ANSWER:
        return None
    found = [*(gap for each in objects_in(answer) for gap in _of_object(each)), *_of_lines(answer)]
    gaps = [" ".join(gap.split())[:_LONGEST_GAP] for gap in found if not _NONE.fullmatch(gap)]
    return [printable(gap) for gap in dict.fromkeys(gaps)][:_MOST_GAPS] or None


def _of_object(found: Json) -> list[str]:
    listed = {key.lower(): value for key, value in found.items()}.get("gaps") or []
    return [
        ": ".join(map(str, gap.values())) if isinstance(gap, dict) else str(gap)
        for gap in (listed if isinstance(listed, list) else [listed])
    ]


def _of_lines(answer: str) -> list[str]:
    listing, gaps = False, []
    for line in answer.splitlines():
        bare = line.strip(" \t*#`_")
        if gap := _GAP.fullmatch(bare) or (_ITEM.fullmatch(line) if listing else None):
            gaps.append(gap[1])
        elif failed := _FAIL.fullmatch(bare):
            listing = True
            gaps.append(failed[1])
    return gaps
