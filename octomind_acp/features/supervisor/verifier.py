"""Has a model check a claim to be done against the evidence, and then try to refute the gaps that it found."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import anyio
import anyio.to_thread

from octomind_acp.config.prompt_files import prompt
from octomind_acp.context import FeatureContext
from octomind_acp.core.codec import Json, encode, printable
from octomind_acp.core.errors import UserError
from octomind_acp.core.text import is_pass, objects_in, verdict_schema, without_thinking
from octomind_acp.features.supervisor.evidence import gather
from octomind_acp.features.supervisor.evidence_log import EvidenceLog

_TIMEOUT = 120  # seconds for each pass
_MOST_GAPS, _LONGEST_GAP, _LONGEST_ANSWER = 8, 500, 50_000
_FAIL = re.compile(r"(?:verdict\W{1,6})?(?:fail(?:ed)?|reject(?:ed)?|gaps)\b\W*(.*)", re.IGNORECASE)
_GAP = re.compile(r"(?:[-•]|\d+[.)])?[ *]*gap ?\d*\**[:.-]\**(.+)", re.IGNORECASE)
_ITEM = re.compile(r"\s*(?:[-*•]|\d+[.)])\s+(.+)")
_NONE = re.compile(r"\W*(?:none|n/a)?\W*", re.IGNORECASE)


class Verdict(NamedTuple):
    """The verifier's result. With neither gaps nor a fault, the claim stands."""

    gaps: Sequence[str] = ()
    fault: str = ""  # why there is no verdict
    overruled: bool = False  # the second pass refuted every gap


async def verify(log: EvidenceLog, reply: str, ctx: FeatureContext) -> Verdict:
    """Check a final reply, in one request if it passes and otherwise in two."""
    evidence = await anyio.to_thread.run_sync(gather, log, reply, ctx.redact, abandon_on_cancel=True)
    try:
        if not (alleged := await _ask(ctx, "verifying", evidence)):
            return Verdict()
        confirmed = await _ask(ctx, "refuting", evidence | {"alleged_gaps": alleged})
    except TimeoutError:
        return Verdict(fault=f"The verifier did not answer in {_TIMEOUT} s.")
    except (UserError, OSError) as error:
        return Verdict(fault=str(error) or type(error).__name__)
    return Verdict(confirmed, overruled=not confirmed)


async def _ask(ctx: FeatureContext, task: str, data: Json) -> list[str]:
    """Put one of the two tasks to the model, and return the gaps in its answer."""
    system = "\n\n".join(map(prompt, ("evidence", task)))
    with anyio.fail_after(_TIMEOUT):
        answer = await ctx.ask_model("supervisor", system, encode(data).decode(), verdict_schema("gaps"))
    if (gaps := gaps_in(answer)) is None:
        raise UserError("The verifier's answer held no clear verdict.")
    return gaps


def gaps_in(answer: str) -> list[str] | None:
    """Return the gaps in an answer: an empty list for a pass, and None if it is neither a pass nor names a gap.

    Gaps are read in any usual form, but a pass only when it is the whole answer.
    """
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
