"""Long strings are read and written in slices, and come out as they would whole."""

import json
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from octomind_acp.core import long_json
from octomind_acp.core.codec import decode, encode
from octomind_acp.core.long_json import SLICE, Incoming, encode_in_pieces
from octomind_acp.core.redaction import MARKER, Redactor

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=300)
texts = st.lists(st.sampled_from(['"', "\\", "\n", "u", "d83d", "é", "€", "😀", "\ud83d", "\ude00", "word "])).map(
    "".join
)
values = st.recursive(texts | st.integers() | st.none(), lambda inner: st.lists(inner) | st.dictionaries(texts, inner))
slices = st.integers(13, 40)


def outcome(read):
    try:
        return read()
    except ValueError as error:
        return f"failed: {error}"


def in_slices(data, size):
    with patch.object(long_json, "SLICE", size):
        incoming = Incoming()
        for start in range(0, len(data), 7):
            incoming.feed(data[start : start + 7])
        return incoming.value()


@seeded
@given(values, st.booleans(), slices)
def test_json_that_is_read_in_slices_has_the_same_value(value, escaped, size):
    data = json.dumps(value, ensure_ascii=escaped).encode(errors="replace")

    assert in_slices(data, size) == decode(data)


@seeded
@given(values, st.integers(0, 200), st.sampled_from([b"", b'"', b"\\", b"\xff", b"\t", b"]"]), slices)
def test_damaged_json_that_is_read_in_slices_has_the_same_fault(value, place, damage, size):
    data = json.dumps(value).encode()
    data = data[:place] + damage + data[place + 1 :]

    assert outcome(lambda: in_slices(data, size)) == outcome(lambda: decode(data))


@seeded
@given(values, slices)
def test_json_that_is_written_in_slices_has_the_same_bytes(value, size):
    value = decode(json.dumps(value))
    with patch.object(long_json, "SLICE", size):
        assert b"".join(encode_in_pieces(value)) == encode(value)


@seeded
@given(st.lists(st.sampled_from(["sk-", "0123456789", "sk-0123456789", "s", " "])))
def test_a_key_that_lies_across_pieces_is_redacted(pieces):
    redact = Redactor(["sk-0123456789"])

    assert "".join(redact.in_pieces(pieces)) == "".join(pieces).replace("sk-0123456789", MARKER)


@pytest.mark.anyio
async def test_a_long_prompt_reaches_the_model_and_the_log_whole_and_without_the_key(spawn, model):
    key = "sk-long-0123456789"
    editor = await spawn(env={"OPENAI_API_KEY": key})
    opening, rest = "x" * (SLICE - 5), '\n"é😀" \\ said the line\n' * 60_000
    model.script("Read.", compression=["Summary."])

    await editor.prompt(opening + key + rest)
    await editor.kill()
    replayed = await (await spawn(session=False)).load(editor.session)

    assert json.loads(model.requests[0].body)["messages"][-1]["content"] == opening + MARKER + rest
    assert replayed.user_text == opening + MARKER + rest
