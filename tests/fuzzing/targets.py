"""Each parser as a function of bytes, which raises only when the parser breaks its promise."""

import asyncio
import json
import tempfile
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from zoneinfo import ZoneInfo

from octomind_acp.acp.handshake import answer_early
from octomind_acp.acp.rpc import Connection
from octomind_acp.agents import manifests
from octomind_acp.agents.manifest_body import load_manifest
from octomind_acp.agents.taps import Tap
from octomind_acp.config import front_matter, guardrails
from octomind_acp.config.envfile import parse_env
from octomind_acp.config.guardrails_targets import Call, TargetCompiler
from octomind_acp.config.loading import combine
from octomind_acp.core.codec import decode, encode
from octomind_acp.core.errors import ConfigError, ToolError, UserError
from octomind_acp.core.history import History
from octomind_acp.core.tags import TagStripper
from octomind_acp.features.memory.store import format as store_format
from octomind_acp.features.project_tools import arguments as script_arguments
from octomind_acp.features.project_tools.header import parse_header
from octomind_acp.features.schedules import times
from octomind_acp.features.skills import rules
from octomind_acp.features.supervisor.feature import REPORT
from octomind_acp.features.workflows import files as workflow_files
from octomind_acp.providers.anthropic import MessagesReader
from octomind_acp.providers.chat import ChatReader
from octomind_acp.providers.failures import Failure
from octomind_acp.providers.responses import ResponsesReader
from octomind_acp.providers.sse import EventSplitter
from octomind_acp.semantic.constraints import quotes_in
from octomind_acp.semantic.intent import intent
from octomind_acp.storage.log import SessionLog

NOW, ZONE = 1_805_000_000.0, ZoneInfo("America/New_York")  # two hours before its clocks go forward


@cache
def _scratch():
    return tempfile.TemporaryDirectory()


def _saved(name, data):
    (path := Path(_scratch().name, name)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def _text(data):
    return data.decode(errors="replace")


def _pieces(whole, size):
    return [whole[at : at + size] for at in range(0, len(whole), size)]


def _nothing(*_):
    pass


def frames(data):
    if early := answer_early(data):
        assert json.loads(early[1])["id"] == json.loads(data)["id"]
    sent, hearers = [], []

    def connect(receive, _):
        hearers.append(receive)
        return SimpleNamespace(send=sent.append)

    async def hear():
        Connection(connect, SimpleNamespace(start_soon=_nothing), {}, _nothing)
        for line in data.split(b"\n"):
            hearers[0](line)

    asyncio.run(hear())
    assert all(decode(reply)["error"]["code"] in (-32700, -32600) for reply in sent)


def sse(data):
    splitter = EventSplitter()
    assert [event for piece in _pieces(data, 3) for event in splitter.feed(piece)] == EventSplitter().feed(data)


def _stream(dialect, data):
    reader = dialect("m", SimpleNamespace(text=_nothing, thought=_nothing))
    with suppress(Failure):
        reader.feed(data)
        reply = reader.finish()
        decode(encode(reply))  # what is saved must load again
        assert all(0 <= tokens < 2**63 for tokens in vars(reply.usage).values())


def header(data):
    start, _, line = data.partition(b"\n\n")
    with suppress(ToolError):
        found = parse_header(start)
        arguments = script_arguments.validate_arguments("tool", found, script_arguments.parse_line(found, _text(line)))
        script_arguments.to_environment(arguments)
        decode(encode(arguments))


def skill_rules(data):
    try:
        line = rules.parse_line(_text(data))
    except ValueError:
        return
    rules.required_text(line)
    for check in line:
        rules.phrase_and_threshold(check.text)
        rules.has_words("fix the c++ build", check.text)


def front(data):
    try:
        fields, _ = front_matter.split(_text(data))
    except ValueError:
        return
    json.dumps(fields, ensure_ascii=False).encode()  # values go into prompts, paths and regexes


def memory(data):
    try:
        before = store_format.parse(_text(data))
    except ValueError:
        return
    assert store_format.parse(store_format.edited(_text(data), {"use_count": 3})) == before | {"use_count": 3}


def target(data):
    try:
        found = TargetCompiler().condition(_text(data)).target
    except ValueError:
        return
    found.matches(Call(found.capability, {"command": "git push", "path": 1}))


def guardrail_file(data):
    guardrails.parse_rules(Path("guardrails.toml"), _text(data))


def schedule_times(data):
    with suppress(UserError):
        assert times.read_when(_text(data), NOW, ZONE).at >= NOW
    with suppress(UserError):
        if (rule := times.read_every(_text(data))) not in ("", "idle"):
            assert times.next_after(rule, times.moment_at(NOW, ZONE), NOW, ZONE) > NOW


def log(data):
    opened, history = SessionLog(_saved("session.jsonl", data), create=False), History()
    try:
        with suppress(UserError):
            for event in opened.read():
                history.apply(event)
    finally:
        opened.close()


def manifest(data):
    tap = Tap("a/b", _saved("agents/a/b.toml", data).parents[2])
    with suppress(ConfigError):
        load_manifest(manifests.find_manifest("a:b", [tap]), [tap])


def workflow(data):
    with suppress(ConfigError):
        workflow_files.read_workflow(_saved("flow.toml", data), ("CWD",))


def config(data):
    with suppress(ConfigError):
        combine(((Path("config.toml"), _text(data)),))
    with suppress(ConfigError):
        parse_env(Path(".env"), _text(data))


def tags(data):
    text, whole, cut = _text(data), TagStripper(REPORT), TagStripper(REPORT)
    assert "".join(map(cut.feed, _pieces(text, 2))) + cut.flush() == whole.feed(text) + whole.flush()


def prose(data):
    intent(_text(data))
    quotes_in(1, _text(data))


TARGETS = {
    "frames": frames,
    "sse": sse,
    "chat": partial(_stream, ChatReader),
    "messages": partial(_stream, MessagesReader),
    "responses": partial(_stream, ResponsesReader),
    "header": header,
    "rules": skill_rules,
    "front": front,
    "memory": memory,
    "target": target,
    "guardrails": guardrail_file,
    "times": schedule_times,
    "log": log,
    "manifest": manifest,
    "workflow": workflow,
    "config": config,
    "tags": tags,
    "prose": prose,
}
