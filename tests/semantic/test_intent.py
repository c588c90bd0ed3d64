"""What is matched of a message, and which capability its words alone call for."""

from collections.abc import AsyncIterator
from pathlib import Path

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from octomind_acp.agents.capabilities import Capability
from octomind_acp.core.messages import Text, UserMessage
from octomind_acp.features.capabilities.index import CapabilityIndex, query
from octomind_acp.semantic.embedder import EmbedderConfig, Embedders
from octomind_acp.semantic.intent import MAX_INTENT, intent, typed_text

PASTED = {
    "fence": "```python\nstart the docker thing\n```",
    "long fence": "````md\n```\nstart the docker thing\n```\n````",
    "tildes": "~~~\nstart the docker thing\n~~~",
    "indented": "    start the docker thing\n\tand more of it",
    "tag": '<file path="a.md">\nstart <b>the</b> docker thing\n</file>',
    "python": 'Traceback (most recent call last):\n  File "a.py", line 1, in f\n    f()\n    ~^^\nKeyError: docker',
    "node": "TypeError: x is not a function\n  at run (/app/docker.js:1:2)\n  at /app/main.js:3:4",
    "rust": "error[E0382]: use of moved value\n --> src/docker.rs:4:5\n  |\n4 | drop(x)",
    "log": "2026-01-02T03:04:05Z pulling docker image\n[WARN] disk is low\nJan  2 03:04:05 host sshd: closed",
    "diff": "diff --git a/a b/a\nindex 1..2\n--- a/a\n+++ b/a\n@@ -1,2 +1,2 @@\n same words\n- old words\n+new words",
    "bare code": "import os\nfunction start(docker) {\n  return docker.run();\n}",
    "json": '{\n  "image": "docker"\n}',
}


def typed(text: str, source: str = "user") -> str:
    return typed_text(UserMessage((Text(text),), source))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("kind", PASTED)
def test_what_was_pasted_is_dropped(kind: str, newline: str) -> None:
    text = f"\ufeffLook at this:\n{PASTED[kind]}\nWhy does it fail?"

    assert intent(text.replace("\n", newline)) == "Look at this: Why does it fail?"


@pytest.mark.parametrize(
    "text",
    [
        "Return a Vec<String> from `parse()` when a < b",
        "Do these:\n- build the image\n    - push it\n2. tell me",
        "import the contacts from the sheet",
        "Error handling is missing here",
        "请帮我查一下数据库",
    ],
)
def test_prose_is_kept(text: str) -> None:
    assert intent(text) == " ".join(text.split())


def test_a_fence_left_open_runs_to_the_end() -> None:
    assert intent("Explain this\n```\nstart the docker thing") == "Explain this"


@pytest.mark.parametrize("filler", ["more words ", "INFO up\n", "<a>", "<a>x</a>", "```\nx\n```\n", " ", "\n", "x"])
def test_both_ends_of_a_huge_message_are_kept(filler: str) -> None:
    found = intent(f"First things first.\n{filler * (5_000_000 // len(filler))}\nNow restart it.")

    assert found.startswith("First things first.")
    assert found.endswith("Now restart it.")
    assert len(found) <= MAX_INTENT


def test_the_gate_counts_what_the_user_typed_outside_tags() -> None:
    assert typed("<log>a long pasted log</log> a b c d e f g") == ""
    assert typed("<log>a long pasted log</log> a b c d e f g h") == "a b c d e f g h"
    assert typed("use Vec<String>\n```\ncode\n```") == "use Vec<String>\n```\ncode\n```"
    assert typed("words that the user never wrote", source="skill") == ""


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(["<a>", "</a>", "<b ", ">", "```", "`", "~~~", "\n", "    ", "@@ -1", "word " * 20])))
def test_any_mix_of_marks_gives_one_short_line(pieces: list[str]) -> None:
    found = intent("".join(pieces))

    assert len(found) <= MAX_INTENT
    assert found == " ".join(found.split())


def test_addresses_are_matched_by_their_kind() -> None:
    text = "Send https://example.com/docker and src/a.py to slack@example.com"

    assert query(text) == "send url and file src/a.py to email address"


@pytest.fixture
async def chooser(tmp_path: Path) -> AsyncIterator[CapabilityIndex]:
    async with anyio.create_task_group() as tasks:
        embedders = Embedders(tasks.start_soon)
        chooser = CapabilityIndex(embedders.get(EmbedderConfig("none", tmp_path, {}), print))
        chooser.update(
            {
                "docker": Capability("docker", triggers=("manage docker containers", "build an image with compose")),
                "servers": Capability("servers", triggers=("add an MCP server", "list the connected servers")),
                "silent": Capability("silent", description="Rebuild docker containers with compose"),
            }
        )
        yield chooser
        chooser.close()
        tasks.cancel_scope.cancel()


async def test_words_alone_pick_from_a_tiny_catalogue(chooser: CapabilityIndex) -> None:
    ranking = await chooser.rank("Restart the Docker containers with compose", 0)

    assert not ranking.by_meaning
    assert [match.key for match in ranking.matches] == ["docker"]
    assert ranking.winner == ranking.matches[0]


async def test_ordinary_work_that_shares_words_picks_nothing(chooser: CapabilityIndex) -> None:
    ranking = await chooser.rank("Add a handler to the server that lists the connected clients", 0)

    assert ranking.matches[0].key == "servers"
    assert ranking.winner is None


async def test_nothing_is_picked_from_a_paste_or_outside_the_wanted_names(chooser: CapabilityIndex) -> None:
    assert (await chooser.rank("```\nmanage docker containers with compose\n```", 0)).matches == []
    assert (await chooser.rank("manage docker containers", 0, among=["servers", "silent", "gone"])).winner is None
