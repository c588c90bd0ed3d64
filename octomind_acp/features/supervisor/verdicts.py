"""Reads a verifier's answer. Only a clear pass with no gap beside it is a pass."""

import re

from octomind_acp.core.answers import objects_in, without_thinking
from octomind_acp.core.codec import Json, printable

_MOST_GAPS, _LONGEST_GAP, _LONGEST_ANSWER = 8, 500, 50_000
_PASS = re.compile(r"(?:verdict\W{1,6})?pass(?:ed)?\W*|(?-i:PASS)\W? ?[:\u2013\u2014-] .*", re.IGNORECASE)
_FAIL = re.compile(r"(?:verdict\W{1,6})?(?:fail(?:ed)?|reject(?:ed)?|gaps)\b\W*(.*)", re.IGNORECASE)
_GAP = re.compile(r"(?:[-•]|\d+[.)])?[ *]*gap ?\d*\**[:.-]\**(.+)", re.IGNORECASE)
_ITEM = re.compile(r"\s*(?:[-*•]|\d+[.)])\s+(.+)")
_NONE = re.compile(r"\W*(?:none|n/a)?\W*", re.IGNORECASE)


def gaps_in(answer: str) -> list[str] | None:
    """Empty for a pass, and None when the answer says neither that nor what is missing."""
    if len(answer := without_thinking(answer.lstrip("\ufeff"))) > _LONGEST_ANSWER:
        return None
    readings = [*map(_of_object, objects_in(answer)), _of_lines(answer)]
    gaps = [" ".join(gap.split())[:_LONGEST_GAP] for _, found in readings for gap in found if not _NONE.fullmatch(gap)]
    if gaps:
        return [printable(gap) for gap in dict.fromkeys(gaps)][:_MOST_GAPS]
    return [] if {passed for passed, _ in readings} - {None} == {True} else None


def _of_object(found: Json) -> tuple[bool | None, list[str]]:
    found = {key.lower(): value for key, value in found.items()}
    listed = found.get("gaps") or []
    gaps = [
        ": ".join(map(str, gap.values())) if isinstance(gap, dict) else str(gap)
        for gap in (listed if isinstance(listed, list) else [listed])
    ]
    return bool(_PASS.fullmatch(str(found["verdict"]).strip())) if "verdict" in found else None, gaps


def _of_lines(answer: str) -> tuple[bool | None, list[str]]:
    passed, listing, gaps = None, False, []
    for line in answer.splitlines():
        bare = line.strip(" \t*#`_")
        if gap := _GAP.fullmatch(bare) or (_ITEM.fullmatch(line) if listing else None):
            gaps.append(gap[1])
        elif failed := _FAIL.fullmatch(bare):
            listing = True
            gaps.append(failed[1])
            passed = passed if bare.lower().startswith("gaps") else False
        elif passed is None and _PASS.fullmatch(bare):
            passed = True
    return passed, gaps
