"""Scripts a conversation that grows long enough to be compacted."""


def prose(tokens, word="filler"):
    return f"{word[:6]:6}, " * (tokens // 2)


async def say(editor, model, text="Go on", answer="Ok."):
    model.script(answer)
    return await editor.prompt(text)
