"""The loop's hooks and inbox, which features use and no front end can reach."""

from dataclasses import replace

from harness import call
from octomind_acp.core.events import Posted
from octomind_acp.core.executor import Executor
from octomind_acp.core.hooks import Hooks
from octomind_acp.core.loop import Turn
from octomind_acp.core.messages import Text, UserMessage
from octomind_acp.core.model import Profile, Request
from octomind_acp.core.redaction import Redactor
from octomind_acp.providers.gateway import Gateway
from octomind_acp.providers.http import Connections
from octomind_acp.storage.journal import Journal
from octomind_acp.storage.store import SessionStore


def note(text):
    return UserMessage((Text(text),), "test")


class Nobody:
    def emit(self, event):
        pass

    async def drain(self):
        pass


async def test_each_hook_has_its_say_in_order(model, env, tmp_path):
    objections = [note("not yet")]

    async def on_input(message):
        return note(f"about {message.parts[0].text}")

    async def before_request(request):
        return replace(request, system=f"{request.system} changed")

    async def after_tools(results):
        journal.emit(Posted("2", note("job")))
        return note(f"{len(results)} result")

    async def before_stop(_):
        return objections.pop() if objections else None

    hooks = [Hooks(on_input, before_request), Hooks(after_tools=after_tools, before_stop=before_stop)]
    journal, connections = Journal(SessionStore(tmp_path).create(tmp_path), Nobody()), Connections()
    executor = Executor(None, journal, Redactor(()), 0, None)
    request = Request(Profile("local:test"), "system", ())
    journal.emit(Posted("1", note("task")))
    model.script(call("missing"), "Done.", "Really done.")

    stop = await Turn(request, Gateway(env, "", connections), dict, executor, hooks, journal.history, journal).run()

    await connections.aclose()
    journal.log.close()
    said = [message["content"] for message in model.requests[-1].messages if message["role"] in ("system", "user")]
    assert (stop, said) == (
        "end_turn",
        ["system changed", "task", "about task", "1 result", "job", "about job", "not yet"],
    )
