"""Has a claim to be done weighed against the evidence, and a rejection weighed again."""

from collections.abc import Sequence
from typing import NamedTuple

import anyio
import anyio.to_thread

from octomind_acp.config.prompt_files import prompt
from octomind_acp.core.answers import verdict_schema
from octomind_acp.core.codec import Json, encode
from octomind_acp.core.errors import UserError
from octomind_acp.core.model import SideQuery
from octomind_acp.features.supervisor.evidence import Redact, gather
from octomind_acp.features.supervisor.trail import Trail
from octomind_acp.features.supervisor.verdicts import gaps_in

_PATIENCE = 120  # seconds for each pass


class Finding(NamedTuple):
    """With neither gaps nor a fault, the claim stands."""

    gaps: Sequence[str] = ()
    fault: str = ""  # why there is no verdict
    overruled: bool = False  # the second pass refuted every gap


async def judge(trail: Trail, reply: str, consult: SideQuery, redact: Redact) -> Finding:
    evidence = await anyio.to_thread.run_sync(gather, trail, reply, redact, abandon_on_cancel=True)
    try:
        if not (alleged := await _ask(consult, "verifying", evidence)):
            return Finding()
        standing = await _ask(consult, "refuting", evidence | {"alleged_gaps": alleged})
    except TimeoutError:
        return Finding(fault=f"The verifier did not answer in {_PATIENCE} s.")
    except (UserError, OSError) as error:
        return Finding(fault=str(error) or type(error).__name__)
    return Finding(standing, overruled=not standing)


async def _ask(consult: SideQuery, task: str, data: Json) -> list[str]:
    system = "\n\n".join(map(prompt, ("evidence", task)))
    with anyio.fail_after(_PATIENCE):
        answer = await consult("supervisor", system, encode(data).decode(), verdict_schema("gaps"))
    if (gaps := gaps_in(answer)) is None:
        raise UserError("The verifier's answer held no clear verdict.")
    return gaps
