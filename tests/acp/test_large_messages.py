"""Large messages arrive whole, and one with too many values is refused before it is parsed."""

import json

import pytest

from octomind_acp.core.codec import MAX_VALUES, decode_message
from octomind_acp.core.redaction import MARKER


@pytest.mark.parametrize("text", ["", ',[{\\",\\'])
def test_values_are_counted_exactly_whatever_the_strings_hold(text):
    fitting = {f"{number}{text}": text for number in range(MAX_VALUES - 1)}
    data = json.dumps(fitting).encode()

    assert decode_message(data) == fitting
    with pytest.raises(OverflowError):
        decode_message(data[:-1] + b', "one": "more"}')


@pytest.mark.anyio
async def test_a_long_prompt_reaches_the_model_and_the_log_whole_and_without_the_key(spawn, model):
    key = "sk-long-0123456789"
    editor = await spawn(env={"OPENAI_API_KEY": key})
    opening, rest = "x" * 300_000, '\n"é😀" \\ said the line\n' * 60_000
    model.script("Read.", compression=["Summary."])

    await editor.prompt(opening + key + rest)
    await editor.kill()
    replayed = await (await spawn(session=False)).load(editor.session)

    assert json.loads(model.requests[0].body)["messages"][-1]["content"] == opening + MARKER + rest
    assert replayed.user_text == opening + MARKER + rest
