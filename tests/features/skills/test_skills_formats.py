"""Front matter in both of its dialects, and the lines of a skill's rules."""

import json
import string
from contextlib import suppress

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from octomind_acp.config.front_matter import split
from octomind_acp.features.skills.patterns import compiled
from octomind_acp.features.skills.rules import Check, has_words, parse_line, phrase_and_threshold, required_text

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)
LINES = r"""---
name: go
description: Go: tests, #benches and more
domains: [developer, "ops"]
rules:
  - file(go.mod) match((?i)\b(test|bench): # x\b)

  - semantic(speed up go code, 0.7)
metadata:
  tags: "a b"
---
Body
---
More
"""


@pytest.mark.parametrize("text", [LINES, "\ufeff\n" + LINES.replace("\n", "\r\n"), LINES.replace("name:", "NAME :")])
def test_lines_that_are_not_yaml_load_however_they_were_saved(text):
    fields, body = split(text)

    assert fields == {
        "name": "go",
        "description": "Go: tests, #benches and more",
        "domains": ["developer", "ops"],
        "rules": [r"file(go.mod) match((?i)\b(test|bench): # x\b)", "semantic(speed up go code, 0.7)"],
        "metadata": {"tags": "a b"},
    }
    assert body == "Body\n---\nMore"


def test_folded_yaml_loads_beside_a_line_that_yaml_would_refuse():
    fields, _ = split("---\nname: a # why\ndescription: >-\n  One: two\n  three\nrules:\n- match([a]: b: c)\n---\n")

    assert fields == {"name": "a", "description": "One: two three", "rules": ["match([a]: b: c)"]}


def test_aliases_are_not_expanded_and_limits_are_refused():
    bomb = ", ".join(["&n0 [x]", *(f"&n{n + 1} [*n{n}, *n{n}, *n{n}]" for n in range(40))])

    assert split(f"---\nkey: [{bomb}]\n---\n")[0] == {"key": f"[{bomb}]"}
    for text, cause in [
        ("a: " + "[" * 99 + "]" * 99 + "\n---", "nested"),
        ("a: b\n" * 20_000 + "---", "larger"),
        ("", "closing"),
    ]:
        with pytest.raises(ValueError, match=cause):
            split(f"---\n{text}")


WORDS = st.text(string.ascii_letters + string.punctuation + " é\n", max_size=120)


@quick
@given(WORDS, st.sampled_from([None, '"', "'", ">", "|"]))
def test_any_text_that_yaml_or_json_wrote_comes_back(text, style):
    written = yaml.safe_dump({"key": text}, default_style=style, allow_unicode=True, width=40)

    assert split(f"---\n{written}other: {json.dumps(text)}\n---\n")[0] == {"key": text, "other": text}


@quick
@given(st.text("ab:-[]{}'\"#&*|>\\ \n(),", max_size=60))
def test_nonsense_is_read_or_refused_with_a_cause(text):
    with suppress(ValueError):
        assert "key" in split(f"---\nkey:{text}\n---\n")[0]
    with suppress(ValueError):
        assert all(check.text for check in parse_line(f"match({text})"))


def test_a_line_keeps_its_known_checks():
    assert parse_line(r"career(cv) Match(\)(a|b)) content(Rust)") == (
        Check("content", "rust"),
        Check("match", r"\)(a|b)"),
    )
    assert parse_line("career(cv)") == ()
    assert phrase_and_threshold("fast, small code, 0.7") == ("fast, small code", 0.7)
    assert phrase_and_threshold("fast, small") == ("fast, small", None)
    assert [has_words(text, "c++") for text in ("in c++ now", "abc++")] == [True, False]
    assert [has_words(text, "rust") for text in ("trust rust", "trusty")] == [True, False]


PIECES = [
    "a",
    "ab",
    "B",
    "?",
    "*",
    "+",
    "{0}",
    "|",
    "(",
    ")",
    "(?i)",
    "[ab]",
    "[]a]",
    r"\b",
    r"\x61",
    r"\pL",
    r"\(",
    " ",
]


@settings(quick, max_examples=600)
@given(st.lists(st.sampled_from(PIECES), min_size=1, max_size=5).map("".join), st.text("abAB (", max_size=4))
def test_the_shortcut_never_hides_a_match(source, text):
    try:
        found = compiled(source).finds(text)
    except ValueError:
        return
    assert not found or required_text((Check("match", source),)) in text.casefold()


def test_a_regex_that_would_be_slow_is_refused():
    with pytest.raises(ValueError, match="too large"):
        compiled(r".*a.{9000}\bx")


@pytest.mark.parametrize(
    ("written", "rules"),
    [
        ("- content(work) # not file(nope)", ["content(work)"]),
        ("- content(work)\t#was file(a)", ["content(work)"]),
        (r"- match(\( # [(]) # see (docs)", [r"match(\( # [(])"]),
        ("- content(a)\n- match(?i: x)\n  file(b) # or file(c)", ["content(a)", "match(?i: x) file(b)"]),
        ("- content(a)\n  file(b)\n# why\n- bin(c)", ["content(a) file(b)", "bin(c)"]),
        ("- >-\n  content(a)\n  file(b)\n- 'bin(c)\n  bin(d)'", ["content(a) file(b)", "bin(c) bin(d)"]),
        ("-\n  content(a)\n- file(b)", ["content(a)", "file(b)"]),
    ],
)
def test_comments_and_wrapped_items_leave_each_rule_as_it_was_meant(written, rules):
    assert split(f"---\nrules:\n{written}\n---\n")[0] == {"rules": rules}


def test_content_finds_words_in_a_script_without_spaces():
    assert has_words("修复登录问题", "登录") and has_words("用rust写", "rust")
