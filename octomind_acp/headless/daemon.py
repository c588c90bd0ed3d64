"""`--daemon`: one session that stays, answers messages in the order they came, and reports each turn."""

from collections import deque
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial

from octomind_acp.core.errors import UserError
from octomind_acp.core.events import Notice
from octomind_acp.core.messages import new_id
from octomind_acp.core.tasks import plain_task_group
from octomind_acp.headless.daemon_socket import open_socket, take_message
from octomind_acp.headless.exit_codes import Exit, exit_for_error
from octomind_acp.headless.prompts import ask, is_command, record_command_result
from octomind_acp.headless.run import Run
from octomind_acp.storage.journal import OwnedState

MOST_WAITING = 100


async def serve_daemon(first: str, hook_names: Sequence[str], run: Run) -> Exit:
    """Answer messages until cancelled. Raises UserError if the daemon cannot start."""
    session, daemon = run.session, _Daemon(run)
    config = session.context().config
    async with AsyncExitStack() as stack:
        hooks = []
        if hook_names:
            from octomind_acp.headless.webhooks import open_webhook  # most daemons have none

            hooks = [await open_webhook(name, run, stack) for name in dict.fromkeys(hook_names)]
        listener, token = await stack.enter_async_context(open_socket(config.data_dir, session.id))
        if first:
            daemon.accept(first)
        run.output.note(f"· Listening. Use `octomind send --name {session.id} MESSAGE`.")
        stack.callback(daemon.report_unanswered)
        async with plain_task_group() as tasks:
            tasks.start_soon(listener.serve, partial(take_message, token, daemon.accept))
            for hook in hooks:
                tasks.start_soon(hook.serve)
            await daemon.work()
    return Exit.OK


class _Daemon:
    """Queues and answers messages. They are saved with the session, so the next daemon takes up those left."""

    def __init__(self, run: Run) -> None:
        self._run, self._frontend, self._output = run, run.frontend, run.output
        self._session = session = run.session
        self._jobs, self._ended = session.jobs, run.frontend.ended
        self._state = OwnedState(session.journal, "daemon")
        saved = session.history.state["daemon"]
        self._waiting = deque((key, text) for key, text in saved.items() if text)
        if self._waiting:
            run.frontend.emit(Notice(f"Messages left from an earlier run come first: {len(self._waiting)}."))

    def accept(self, text: str) -> None:
        if len(self._waiting) >= MOST_WAITING:
            raise UserError(f"{MOST_WAITING} messages are waiting, which is the limit.")
        key = new_id()
        if not is_command(self._session, text):  # a command may hold a key that the redactor does not know yet
            self._state.put(key, self._session.redact(text))
            self._session.flush()
        self._waiting.append((key, text))
        self._jobs.notify()

    async def work(self) -> None:
        self._jobs.wake()  # for what an earlier run left in the inbox
        while True:
            await self._jobs.until(lambda: self._ended or self._waiting)  # a background turn's end notifies too
            async with self._session.turn_lock:  # a message stays saved for as long as it has to wait
                while self._ended:
                    outcome = self._ended.popleft()
                    await self._run.report(outcome.code, outcome)
            if self._waiting:
                await self._answer_next()

    def report_unanswered(self) -> None:
        kept = sum(bool(self._state.get(key)) for key, _ in self._waiting)
        if kept:
            self._output.note(f"! Messages saved for the next daemon named {self._session.id}: {kept}.")
        if dropped := len(self._waiting) - kept:
            self._output.note(f"! Commands that were not run: {dropped}.")

    async def _answer_next(self) -> None:
        key, text = self._waiting.popleft()
        self._state.put(key, None)
        try:
            if result := await ask(self._session, text):
                record_command_result(self._run, self._frontend.end_outcome(), result)
        except UserError as error:
            if not (self._ended and self._ended[-1].error == str(error)):  # no turn has reported it
                outcome = self._frontend.end_outcome()
                outcome.answer, outcome.error, outcome.refusal = "", str(error), exit_for_error(error)
