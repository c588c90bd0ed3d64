"""Takes an agent through every requirement, in a scratch folder, and leaves nothing running."""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

import anyio

from octomind_acp.conformance.frames import FRAMES
from octomind_acp.conformance.handshake import HANDSHAKE
from octomind_acp.conformance.history import HISTORY
from octomind_acp.conformance.judge import Judge
from octomind_acp.conformance.sessions import SESSIONS
from octomind_acp.conformance.turns import TURNS
from octomind_acp.conformance.verdicts import Requirement, Unmet, Verdict
from octomind_acp.conformance.visit import Visit

REQUIREMENTS = (*HANDSHAKE, *SESSIONS, *TURNS, *HISTORY, *FRAMES)


async def examine(command: Sequence[str], judge: Judge, report: Callable[[Verdict], None]) -> None:
    """`report` gets one verdict for each requirement, as soon as it is known."""
    with tempfile.TemporaryDirectory(prefix="acp-conformance-", ignore_cleanup_errors=True) as scratch:
        (folder := Path(scratch).resolve() / "project").mkdir()
        async with anyio.create_task_group() as tasks:
            visit = Visit(command, judge, folder, tasks)
            try:
                first, *rest = REQUIREMENTS
                report(opening := await _decide(first, visit))
                for requirement in rest:
                    if opening.status == "passed":
                        report(await _decide(requirement, visit))
                    else:
                        report(Verdict(requirement, "skipped", "initialize failed."))
            finally:
                with anyio.CancelScope(shield=True):
                    await visit.aclose()


async def _decide(requirement: Requirement, visit: Visit) -> Verdict:
    try:
        await requirement.check(visit)
    except Unmet as unmet:
        return Verdict(requirement, unmet.status, str(unmet), unmet.frame.line if unmet.frame else None)
    return Verdict(requirement, "passed")
