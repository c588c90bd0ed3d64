"""Draws the line above the input: the cost, the context in use, and what is going on."""

import math
import time
from collections import Counter
from dataclasses import dataclass, field

from rich.cells import cell_len

from octomind_acp.core import events as ev
from octomind_acp.core.sizing import duration
from octomind_acp.tui.paint import clipped, paint

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_CELLS, _YELLOW, _RED = 5, 0.6, 0.8


def spinner() -> str:
    return _SPINNER[int(time.monotonic() * 10) % len(_SPINNER)]


@dataclass
class Status:
    """The state of the status line. `began` and `command_began` are Unix times, and 0 when nothing runs."""

    usage: ev.Metered = field(default_factory=lambda: ev.Metered(0, 0, 0.0))
    began: float = 0
    command_began: float = 0
    doing: str = ""
    mode: str = ""
    jobs: dict[str, ev.JobChanged] = field(default_factory=dict)  # those that run
    _cost_before: float | None = None

    def on_event(self, event: ev.Event) -> None:
        match event:
            case ev.TurnStarted():
                self.began, self.doing, self._cost_before = event.at, "", self.usage.cost
            case ev.Metered():
                self.usage = event
            case ev.SelfReported():
                self.doing = event.reason or event.state
            case ev.CompactionChanged() | ev.Compacted():
                self.doing = (
                    "Summarising" if isinstance(event, ev.CompactionChanged) and event.status == "in_progress" else ""
                )
            case (ev.JobChanged() as job) | ev.Posted(ends=ev.JobChanged() as job):
                self.jobs[job.id] = job
                if job.state != "running":
                    del self.jobs[job.id]
            case ev.SettingChanged(key="mode"):
                self.mode = event.value

    def begin_command(self) -> None:
        self.command_began, self.doing, self._cost_before = time.time(), "", self.usage.cost

    def running(self) -> str:
        kinds = Counter(job.kind for job in self.jobs.values())
        return ", ".join(f"{count} {kind}{'s' * (count > 1)}" for kind, count in kinds.items())

    def row(self, width: int, waiting: bool) -> str:
        share = min(self.usage.used / (self.usage.size or 1), 1)
        cells = math.ceil(share * _CELLS)
        colour = "red" if share >= _RED else "yellow" if share >= _YELLOW else "green"
        pieces = [*self._cost(), ("▰" * cells, colour), ("▱" * (_CELLS - cells), "dim"), (f" {share:.1%}", "")]
        room = width - sum(cell_len(text) for text, _ in pieces)
        if since := self.began or self.command_began:
            elapsed = duration(int(time.time() - since)).replace(".0s", "s")
            clock = f" ({elapsed} · Ctrl+C to interrupt)" if room > 55 else f" ({elapsed})"
            doing = "Waiting for you" if waiting else self.doing or "Working"
            pieces += [(f"  {'?' if waiting else spinner()} ", "magenta")]
            pieces += [(clipped(doing, room - len(clock) - 4), ""), (clock, "dim")]
        else:
            facts = [self.mode and f"{self.mode} mode", self.running() and f"{self.running()} running"]
            pieces += [("  " + clipped(" · ".join(filter(None, facts)), room - 2), "dim")]
        return "".join(paint(text, style) for text, style in pieces)

    def _cost(self) -> list[tuple[str, str]]:
        if (cost := self.usage.cost) is None:
            return [("cost unknown ", "dim")]
        delta = 0 if self._cost_before is None else cost - self._cost_before
        return [(f"{_dollars(cost)} ", "bold"), (f"(+{_dollars(delta)}) " if delta > 0 else "", "dim")]


def _dollars(amount: float) -> str:
    return f"${amount:.4f}" if 0 < amount < 0.01 else f"${amount:,.2f}"
