"""Saves what the `when` of a guardrail needs to know about a session's earlier calls."""

from collections.abc import Iterable

from octomind_acp.config.guardrails import InheritedTarget, Validator
from octomind_acp.config.guardrails_targets import Call, Condition, Target
from octomind_acp.core.interfaces import State

_KEPT_CALLS = 100  # for a validator's `triggered_by`


def _key(target: Target) -> str:
    """Return the name under which a target is saved. The same words may mean other paths in another folder's file."""
    return f"{target} above {target.below}" if isinstance(target, InheritedTarget) else str(target)


def _run_key(validator: Validator) -> str:
    return f"ran {validator.name}" + (f" above {validator.below}" if validator.below else "")


class CallHistory:
    """Numbers the calls, and saves for each target the number of its latest match, so that no check scans them."""

    def __init__(self, state: State) -> None:
        self._state = state

    def record(self, call: Call, targets: Iterable[Target], keep: bool) -> None:
        """Note which of `targets` a call matches. With `keep`, save the call itself too, which only validators need."""
        matched = {_key(target) for target in targets if target.matches(call)}
        if not (matched or keep):
            return
        self._state.put("calls", number := self._number("calls") + 1)
        for target in matched:
            self._state.put(f"latest {target}", number)
        if keep:
            self._state.put(f"call {number % _KEPT_CALLS}", [number, call.capability, call.params, call.relative_path])

    def called(self, target: Target, since: int = 0) -> bool:
        return self._number(f"latest {_key(target)}") > since

    def holds(self, conditions: Iterable[Condition], since: int = 0) -> bool:
        """Return whether every condition holds for the calls after number `since`."""
        return all(each.called == self.called(each.target, since) for each in conditions)

    def triggers(self, validator: Validator) -> list[Call] | None:
        """Return the calls since a validator's last run that make it due, or None when it is not due."""
        since, latest = self._number(_run_key(validator)), self._number("calls")
        if not self.holds(validator.when, since=since):
            return None
        numbers = range(max(since, latest - _KEPT_CALLS) + 1, latest + 1)
        saved = ((number, self._state.get(f"call {number % _KEPT_CALLS}")) for number in numbers)
        calls = [Call(*slot[1:]) for number, slot in saved if slot and slot[0] == number]
        wanted = [each.target for each in validator.when if each.called]
        return [call for call in calls if not wanted or any(target.matches(call) for target in wanted)]

    def note_run(self, validator: Validator) -> None:
        self._state.put(_run_key(validator), self._number("calls"))

    def _number(self, key: str) -> int:
        return int(self._state.get(key) or 0)
