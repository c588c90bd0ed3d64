"""Inputs that once broke a parser, found by `tests/fuzzing` or by going far past a limit."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from fuzzing.seeds import SEEDS
from fuzzing.targets import TARGETS

from octomind_acp.config.front_matter import split
from octomind_acp.config.guardrails_targets import TargetCompiler
from octomind_acp.config.loading import parse_toml, read_env
from octomind_acp.core.codec import decode
from octomind_acp.core.errors import ConfigError
from octomind_acp.core.model import Usage
from octomind_acp.features.skills.rules import phrase_and_threshold
from octomind_acp.providers.anthropic import MessagesReader
from octomind_acp.providers.chat import ChatReader
from octomind_acp.providers.failures import Failure
from octomind_acp.providers.responses import ResponsesReader

SINK = SimpleNamespace(text=len, thought=len)
FILE = Path("a.toml")


@pytest.mark.parametrize("name", TARGETS)
def test_each_target_keeps_its_promise_on_its_seeds(name):
    assert SEEDS[name]
    for seed in SEEDS[name]:
        TARGETS[name](seed)


def test_a_threshold_may_follow_any_blank():
    assert phrase_and_threshold("fix it,\x1c0.2") == ("fix it", 0.2)


def test_half_a_surrogate_pair_does_not_change_which_numbers_are_json():
    assert decode(rb'["\ud83d", 1e999]') == ["\ufffd", float("inf")]
    with pytest.raises(ValueError, match="expected value"):
        decode(rb'["\ud83d", NaN]')


@pytest.mark.parametrize(
    ("dialect", "word"), [(MessagesReader, b"content_block_delta"), (ResponsesReader, b"response.failed")]
)
def test_an_event_that_is_only_its_name_is_the_providers_failure(dialect, word):
    with pytest.raises(Failure) as caught:
        dialect("m", SINK).feed(b"data: %s\n\n" % word)

    assert caught.value.what == "sent an event of an unexpected shape"


@pytest.mark.parametrize("figure", [b"1e999", b"-1", b"9" * 400], ids=["infinite", "negative", "long"])
def test_an_absurd_count_or_cost_is_dropped_and_the_reply_kept(figure):
    reader = ChatReader("m", SINK)
    reader.feed(b'data: {"choices":[{"delta":{"content":"Hi"},"finish_reason":"stop"}]}\n\n')
    reader.feed(b'data: {"usage":{"prompt_tokens":5,"completion_tokens":%s,"cost":%s}}\n\n' % (figure, figure))

    reply = reader.finish()

    assert (reply.message.text, reply.usage, reply.cost) == ("Hi", Usage(input=5), None)


def test_half_an_emoji_in_front_matter_is_replaced():
    assert split('---\na: "x\\ud800"\nb: ["\\udc00"]\n---\n')[0] == {"a": "x\ufffd", "b": ["\ufffd"]}


@pytest.mark.parametrize("start", ["", "[", "[[ ", "x = {b = 1, "])
@pytest.mark.parametrize("part", ["a.", "\"a\" . 'b'."])
def test_a_long_dotted_key_is_refused_before_it_is_parsed(start, part):
    # Left unfinished, so that a parser which read it would give another error.
    with pytest.raises(ConfigError, match="nested more than 32 deep"):
        parse_toml(FILE, start + part * 1000)


def test_many_dots_in_prose_and_a_key_at_the_limit_are_read():
    prose = "Wait a bit. " * 1000
    document = parse_toml(FILE, f'system = """\nBe brief, {prose}"""\n{"a." * 32}a = 1')

    assert json.dumps(document["a"]).count("{") == 32


def test_a_number_too_long_to_print_is_refused_by_its_key():
    with pytest.raises(ConfigError, match=r"a\.toml: model\.max_tokens: the number is too large"):
        parse_toml(FILE, "[model]\nmax_tokens = 0x" + "f" * 9000)


@pytest.mark.parametrize(("line", "cause"), [('b =\u00a0"x"', "no-break"), ("b = \u201cx\u201d", "curly quote")])
def test_a_pasted_character_that_looks_right_is_named(line, cause):
    with pytest.raises(ConfigError, match=f"line 2.*{cause}"):
        parse_toml(FILE, f"a = 1\n{line}\n")


def test_a_long_unclosed_count_in_a_regex_is_refused():
    with pytest.raises(ValueError, match="too large to match quickly"):
        TargetCompiler().target("shell(a{" + "1" * 500_000 + ")")


def test_an_env_file_past_its_limit_is_not_parsed(tmp_path):
    (path := tmp_path / ".env").write_text("A=1\n" * 33_000)

    with pytest.raises(ConfigError, match="larger than the limit of 128 KiB"):
        read_env(path)
