"""Ollama cuts a request that is longer than its context and says nothing. Such a cut is noticed, and then avoided."""

import json
from dataclasses import dataclass, field

import pytest

from harness import Raw, call

pytestmark = pytest.mark.anyio

TASK = "Rename the heron module."
WEIGHTS = {"format": "gguf", "family": "llama", "parameter_size": "8B", "quantization_level": "F16"}
VOID = "its answer is not used"


def tokens(value):
    """A digit is a token, as in many vocabularies, so numbers take four times the room that their length suggests."""
    text = json.dumps(value)
    digits = sum(map(str.isdigit, text))
    return digits + (len(text) - digits) // 4


@dataclass
class Ollama:
    """Makes the scripted model drop the oldest messages until the rest fit, and count only what it kept."""

    scripted: object
    window: int = 8192
    listed: str = "Test:latest"
    renders: bool = True
    proxied: bool = False
    shown: dict = field(default_factory=lambda: {"details": WEIGHTS})
    written: int = 5
    cuts: int = 0
    extra: list = field(default_factory=list)

    def __call__(self, request):
        if request.path == "/api/ps":
            self.extra.append("ps")
            other = {"name": "other:latest", "context_length": 512, "details": WEIGHTS | {"parameter_size": "1B"}}
            models = [other, {"name": self.listed, "context_length": self.window, "details": WEIGHTS}]
            return Raw(b"Not found", 404) if self.proxied else Raw({"models": models})
        if request.path == "/api/show":
            return Raw(self.shown)
        system, *kept = request.messages
        fixed = tokens([system, request.json.get("tools")])
        while len(kept) > 1 and fixed + tokens(kept) > self.window:
            del kept[0]
        if request.json.get("_debug_render_only"):
            self.extra.append("render")
            return Raw({"_debug_info": {"rendered_template": json.dumps(kept)}} if self.renders else {"choices": []})
        self.cuts += fixed + tokens(request.messages[1:]) > self.window
        *chunks, last, done = (raw := self.scripted(request)).body
        usage = {"prompt_tokens": min(fixed + tokens(kept), self.window), "completion_tokens": self.written}
        ending = [{"choices": json.loads(last[5:])["choices"]}, {"choices": [], "usage": usage}]
        chunks += [f"data: {json.dumps(each | {'system_fingerprint': 'fp_ollama'})}\n\n".encode() for each in ending]
        raw.body = [*chunks, done]
        return raw


@pytest.fixture
def ollama(model):
    model.answer = Ollama(model.answer)
    model.script(compression=["SUMMARY"] * 30)
    return model.answer


def sent(model):
    return model.requests[-1].body.decode()


@pytest.mark.parametrize("setting", ["", "[model]\ncontext_window = 100000\n"])
async def test_a_long_task_is_folded_inside_the_window_that_ollama_gives(spawn, model, ollama, project, data, setting):
    (data / "config" / "more.toml").write_text(setting)
    for name in "abcdefgh":
        (project / name).write_text(f"{name} is some prose. " * 250)
    model.script(*(call("view", path=name) for name in "abcdefgh"), "Done.")

    turn = await (await spawn()).prompt(TASK)

    assert ollama.cuts == 0
    assert TASK in sent(model) and "SUMMARY" in sent(model)
    assert {update["size"] for update in turn.of("usage_update")} == {8192}


async def test_a_cut_that_no_count_shows_voids_the_reply_and_its_calls(editor, model, ollama, project):
    (project / "prose").write_text("Here is some prose.\n" * 300)
    (project / "numbers").write_text("1234567890" * 10 + "\n" + ("9876543210" * 10 + "\n") * 45)
    model.script(call("view", path="prose"), call("view", path="numbers"), call("shell", command="touch lost"), "Done.")

    turn = await editor.prompt(TASK)

    assert ollama.cuts == 1
    assert VOID in turn.text and turn.text.endswith("Done.")
    assert TASK in sent(model) and "touch lost" not in sent(model)
    assert not (project / "lost").exists()


async def test_too_small_a_context_names_its_cure_and_the_task_outlasts_the_restart(editor, model, ollama):
    ollama.window = 1024
    model.script("Nonsense.", "Done.")

    error = str(await editor.failure(TASK))
    ollama.window = 32768
    turn = await editor.prompt("Go on")

    assert "1,024 tokens, too few for even the system prompt and the tools" in error
    assert "OLLAMA_CONTEXT_LENGTH=32768" in error
    assert TASK in sent(model) and "Nonsense" not in sent(model)
    assert turn.of("usage_update")[-1]["size"] == 32768
    assert not model.side_requests["compression"]


async def test_a_prompt_that_cannot_fit_is_withdrawn(editor, model, ollama):
    model.script("Nonsense.", "Hello.")

    error = str(await editor.failure("1234567890" * 900))
    turn = await editor.prompt("Hi")

    assert "too few for this request and its reply" in error and "OLLAMA_CONTEXT_LENGTH" in error
    assert turn.text == "Hello."
    assert "1234567890" not in sent(model)


async def test_a_reply_that_pushes_the_request_out_is_not_used(editor, model, ollama):
    ollama.written = 8000
    model.script("On and on.")

    assert "too few for this request and its reply" in str(await editor.failure(TASK))


async def test_an_ollama_that_cannot_render_is_asked_once_and_then_judged_by_size(editor, model, ollama):
    ollama.renders = False
    model.script("Hello.", "Nonsense.")

    assert (await editor.prompt("Hi")).text == "Hello."
    assert "OLLAMA_CONTEXT_LENGTH" in str(await editor.failure("Here is some prose. " * 2000))
    assert ollama.extra.count("render") == 1


async def test_a_model_is_found_under_the_name_that_loaded_its_weights(editor, model, ollama):
    ollama.listed = "parent:latest"
    model.script("Hello.")

    assert (await editor.prompt("Hi")).of("usage_update")[-1]["size"] == 8192


CLOUD = {"listed": "another:latest", "shown": {"details": WEIGHTS, "remote_host": "https://cloud.invalid"}}


@pytest.mark.parametrize("change", [{"proxied": True}, CLOUD], ids=["gateway", "cloud"])
async def test_a_model_that_is_not_listed_gets_no_second_request(editor, model, ollama, change):
    vars(ollama).update(change)
    model.script("Hello.")

    assert (await editor.prompt("Hi")).text == "Hello."
    assert ollama.extra == ["ps"]


async def test_other_servers_are_asked_nothing_whatever_they_count(editor, model):
    model.script("Hello.")

    assert (await editor.prompt("Here is some prose. " * 2000)).text == "Hello."
    assert len(model.requests) == 1
