"""The supervisor: watches for loops, hears the agent's own report of its state, and checks its claims to be done."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from octomind_acp.context import FeatureContext
from octomind_acp.core.errors import TurnLimitError
from octomind_acp.core.events import (
    RESTORED_FILES,
    Concluded,
    Derived,
    FeatureState,
    Judged,
    MessageAdded,
    Notice,
    Saved,
    SelfReported,
    TurnEnded,
    TurnStarted,
)
from octomind_acp.core.feature import Feature
from octomind_acp.core.hooks import Hooks
from octomind_acp.core.markdown import code
from octomind_acp.core.messages import Text, ToolMessage, UserMessage
from octomind_acp.core.model import Provider, Reply, Request
from octomind_acp.core.tags import Stripping, Tag
from octomind_acp.features.supervisor.detectors import Rounds, steering
from octomind_acp.features.supervisor.trail import Trail

if TYPE_CHECKING:
    from octomind_acp.features.supervisor.gate import Finding

_STATES = ("exploring", "progressing", "need_input", "blocked", "done")
REPORT = Tag("sup", _STATES, re.compile(rf"({'|'.join(_STATES)})\b[\s·•:|,.\u2013\u2014-]*(.*)", re.IGNORECASE))
INSTRUCTION = (
    "\n\nEnd each reply with <sup>STATE · a few words</sup>, outside code. STATE is exploring, progressing, "
    "need_input (you ask the user), blocked (you cannot go on) or done (the request is met). "
    "The tag is removed before anyone reads the reply, so earlier replies lack it."
)
_COUNTS = ("verified", "rejected", "unverified", "sent back", "overruled", "steered", "stopped")
_LINE = 240  # characters of a reason that the user sees


def build(ctx: FeatureContext) -> Feature:
    """A specialist has only the detectors: its work is checked as part of its caller's."""
    settings, supervisor = ctx.settings.supervisor, _Supervisor(ctx)
    if not (settings.enabled or ctx.settings.max_identical_rounds):
        return Feature()
    whole = settings.enabled and not ctx.parent
    gated = supervisor.gated
    return Feature(
        hooks=Hooks(
            supervisor.on_input,
            supervisor.before_request if gated else None,
            supervisor.after_tools,
            supervisor.before_stop if gated else None,
        ),
        wrap_tool=supervisor.trail.watch if gated else None,
        wrap_provider=supervisor.wrap_provider if whole else None,
        on_event=supervisor.hear,
        info=supervisor.info,
    )


class _Supervisor:
    def __init__(self, ctx: FeatureContext) -> None:
        self._ctx, self._settings = ctx, ctx.settings.supervisor
        self.gated = self._settings.enabled and self._settings.gate.enabled and not ctx.parent
        self.trail = Trail(ctx.history)
        self._rounds = Rounds()
        self._report: SelfReported | None = None  # of the latest reply
        self._sent_back = 0
        self._open_gaps: Sequence[str] = ()

    def hear(self, event: Saved | Derived) -> None:
        if isinstance(event, TurnStarted):
            self.trail.begin_turn()
            self._open_gaps, self._report = (), None
        elif isinstance(event, TurnEnded) and self.gated:
            self.trail.end_turn(event.stop)
        elif isinstance(event, MessageAdded) and self.gated:
            self.trail.note_reply(event)
        elif isinstance(event, FeatureState) and event.key == RESTORED_FILES:
            self.trail.note_undo(set(event.value[1]))
        elif isinstance(event, Concluded):
            self.trail.clear()

    async def on_input(self, message: UserMessage) -> None:
        self._rounds = Rounds()
        self.trail.note_input(message)
        if message.source == "user":
            self._sent_back = 0

    async def before_request(self, request: Request) -> Request:
        self.trail.system = request.system
        return request

    async def after_tools(self, results: Sequence[ToolMessage]) -> UserMessage | None:
        rut, limit = self._rounds.add(results), self._ctx.settings.max_identical_rounds
        if not rut.stale:
            return None
        if 0 < (self._settings.max_identical_rounds if limit is None else limit) <= rut.repeats:
            self._count("stopped")
            raise TurnLimitError(
                f"Stopped: the same {code(rut.tool[:80])} call gave the same result {rut.repeats} times, "
                "which is max_identical_rounds. Send another message to go on."
            )
        detectors = self._settings.detectors
        if self._settings.enabled and (note := steering(rut, detectors.loop_threshold, detectors.no_progress_window)):
            self._count("steered")
            return _note(note)
        return None

    def wrap_provider(self, provider: Provider) -> Provider:
        return Stripping(provider, REPORT, INSTRUCTION, self._heard)

    async def before_stop(self, reply: Reply) -> UserMessage | None:
        if reply.stop != "end_turn" or (self._report and self._report.state != "done"):
            if self._open_gaps:
                self._conclude(Judged("rejected", self._line(self._open_gaps)))
            return None
        # An earlier turn's changes wait for a plain claim, since this turn may be about something else.
        claimed = self._report or self.trail.woken or self._open_gaps
        if not (self.trail.has_changes() or (self.trail.carried and claimed)):
            return None
        from octomind_acp.features.supervisor.gate import judge  # a turn that only talks or reads needs none of it

        return self._act_on(await judge(self.trail, reply.message.text, self._ctx.ask_model, self._ctx.redact))

    def info(self) -> dict[str, str]:
        counts = self._ctx.state("supervisor").get("counts") or {}
        lines = {"Supervisor": ", ".join(f"{counts.get(name, 0)} {name}" for name in _COUNTS)}
        if report := self._report:
            lines["Status"] = code(" · ".join(filter(None, report)))
        return lines

    def _heard(self, bodies: Sequence[re.Match[str]]) -> None:
        self._report = SelfReported(bodies[-1][1].lower(), self._line([bodies[-1][2]])) if bodies else None
        if self._report:
            self._ctx.journal.emit(self._report)

    def _act_on(self, finding: "Finding") -> UserMessage | None:
        if finding.overruled:
            self._count("overruled")
        if finding.fault:
            self._conclude(Judged("unverified", self._line([finding.fault])))
        elif not finding.gaps:
            self._conclude(Judged("verified"))
        elif self._sent_back >= self._settings.gate.max_iterations:
            self._conclude(Judged("rejected", self._line(finding.gaps)))
        else:
            self._sent_back += 1
            self._open_gaps = finding.gaps
            self._count("sent back")
            self._ctx.journal.emit(Notice(f"The verifier sent the work back: {code(self._line(finding.gaps))}"))
            return _note(
                "A check of your work against the request found these gaps:\n"
                + "".join(f"- {gap}\n" for gap in finding.gaps)
                + "Close them, within what the user asked for and allowed. If one is mistaken or cannot be closed, "
                "say why. Then give your final reply again."
            )
        return None

    def _conclude(self, judged: Judged) -> None:
        self._open_gaps = ()
        self.trail.settle()
        self._count(judged.verdict)
        self._ctx.journal.emit(judged)

    def _count(self, name: str) -> None:
        counts = self._ctx.state("supervisor").get("counts") or {}
        self._ctx.state("supervisor").put("counts", counts | {name: counts.get(name, 0) + 1})

    def _line(self, reasons: Sequence[str]) -> str:
        line = " ".join(self._ctx.redact("; ".join(reasons)).split())
        return line if len(line) <= _LINE else f"{line[:_LINE]}…"


def _note(text: str) -> UserMessage:
    return UserMessage((Text(f"[From the supervisor, not the user] {text}"),), "supervisor")
