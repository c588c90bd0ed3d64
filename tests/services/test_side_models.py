"""Where side questions go under a config that came from Octomind's template."""

import pytest

from harness import Model
from harness.compaction import prose, say
from octomind_acp.config.profiles import side_profile
from octomind_acp.config.settings import Settings

TEMPLATE = "octohub:auto"


@pytest.mark.parametrize("session", ["local:test", "groq:test"])
async def test_the_template_sends_octohub_nothing_of_another_providers_session(spawn, model, data, session):
    (data / "config" / "z.toml").write_text(f'[model]\nname = "{TEMPLATE}"\n[compression.model]\nname = "{TEMPLATE}"\n')
    with Model() as hub:
        env = {"OCTOHUB_API_URL": hub.base, "OCTOHUB_API_KEY": "k", "GROQ_API_URL": model.url, "GROQ_API_KEY": "k"}
        editor = await spawn("--model", session, env=env)
        for _ in range(5):
            await say(editor, model, answer=prose(2000))
        await say(editor, model, "/compact", "SUMMARY")
        hub.shutdown()

    assert (len(hub.requests), len(model.requests)) == (0, 6)


@pytest.mark.parametrize(
    ("configured", "named", "session", "expected"),
    [
        (TEMPLATE, TEMPLATE, "octohub:large", TEMPLATE),
        (TEMPLATE, "octohub:small", "local:a", "octohub:small"),
        ("groq:a", TEMPLATE, "xai:b", "groq:a"),
    ],
)
def test_what_the_user_chose_stands(configured, named, session, expected):
    settings = Settings.model_validate({"model": {"name": configured}, "supervisor": {"model": {"name": named}}})

    assert side_profile(settings, "supervisor", session).name == expected
