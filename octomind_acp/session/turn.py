"""Runs one turn of a session, and ends it properly whatever happens in it."""

import time
from collections.abc import Sequence
from dataclasses import replace

import anyio

from octomind_acp.core.errors import PromptRejectedError, ProviderError, RequestRejectedError, TurnLimitError
from octomind_acp.core.events import MessageAdded, Notice, StopReason, TurnEnded, TurnStarted, Withdrawn
from octomind_acp.core.history import History
from octomind_acp.core.loop import Turn
from octomind_acp.core.messages import Media, Part, UserMessage, media_of, new_id
from octomind_acp.session.attachments import prepare_message
from octomind_acp.session.wiring import Wiring


async def answer_prompt(wiring: Wiring, parts: Sequence[Part], expanded: bool) -> StopReason:
    kit = await wiring.vetted_kit()
    turn = await wiring.planner.turn(kit)
    kit.gateway.require_takes(turn.request.profile.name, [part for part in parts if isinstance(part, Media)])
    message = await prepare_message(parts, kit, wiring.notices.warn)
    wiring.seat.listing.title_after(message)
    wiring.begin_request()
    return await _drive(wiring, turn, replace(message, at=time.time(), expanded=expanded))


async def answer_inbox(wiring: Wiring) -> StopReason:
    turn = await wiring.planner.turn(wiring.kits.current())
    wiring.kits.latest().begin_changes()
    wiring.tree.asked = 0
    return await _drive(wiring, turn, None)


async def _drive(wiring: Wiring, turn: Turn, message: UserMessage | None) -> StopReason:
    journal, engine = wiring.journal, wiring.seat.engine
    journal.emit(TurnStarted(time.time()))
    stop: StopReason = "cancelled"
    withdrawn: Withdrawn = "nothing"
    error = ""
    try:
        await turn.take_inbox()
        if message:
            await _take_prompt(turn, message)
        wiring.notices.show()
        stop = await turn.run()
        if stop == "refusal":
            journal.emit(
                Notice("The model refused, so this prompt and what followed it will not be sent again.", "warning")
            )
    except TurnLimitError as limit:
        journal.emit(Notice(str(limit), "warning"))
        stop = "limit"
    except ProviderError as failure:
        withdrawn, consequence = _to_withdraw(failure, journal.history)
        stop, error = "error", f"{failure}{consequence}"
        raise ProviderError(error) from None
    except Exception as failure:
        stop, error = "error", str(failure)
        raise
    finally:
        await wiring.jobs.stop_holding("turn")
        wiring.keep_saved()
        journal.emit(TurnEnded(time.time(), stop, error, withdrawn))
        engine.diagnostics.debug("turn ended", session=wiring.seat.listing.entry.id, stop=stop, error=error)
        engine.tasks.start_soon(journal.log.sync)
    return stop


async def _take_prompt(turn: Turn, message: UserMessage) -> None:
    """A prompt that a guardrail rejected, or had not finished checking at a cancel, must never reach a model."""
    try:
        await turn.take(message)
    except (PromptRejectedError, anyio.get_cancelled_exc_class()):
        turn.sink.emit(MessageAdded(new_id(), UserMessage((), "hook", instead=True)))
        raise


def _to_withdraw(failure: ProviderError, history: History) -> tuple[Withdrawn, str]:
    """Servers refuse an image with all kinds of status, so any failure may be down to one."""
    if isinstance(failure, RequestRejectedError):
        return "all", " What came after the last reply will not be sent again."
    if any(map(media_of, history.unanswered())):
        return "media", " The image or sound will not be sent again unless you attach it anew."
    return "nothing", ""
