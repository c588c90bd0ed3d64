"""`semantic_search`, as the model calls it."""

import json
import os
import re
import sqlite3
import sys
from contextlib import closing

import anyio
import pytest
from acp import RequestError
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import call
from harness.editor import ZED
from harness.meaning import until_matcher
from octomind_acp.features.search.chunks import spans

RETRY = "def retryWithBackoff(request):\n    sleep(2 ** attempts)\n"
KEY = "sk-zebracorn0123456789abcdef"


@pytest.fixture
def write(project):
    def put(files):
        for name, content in files.items():
            (project / name).parent.mkdir(parents=True, exist_ok=True)
            (project / name).write_bytes(content if isinstance(content, bytes) else content.encode())

    return put


@pytest.fixture
def search(model):
    async def ask(editor, query, **more):
        model.script(call("semantic_search", query=query, **more), "Done.")
        await editor.prompt("Go")
        return model.requests[-1].tool_results[-1]

    return ask


def files(result):
    return sorted(re.findall(r"^(\S[^|\n]*):\d+-\d+$", result, re.MULTILINE))


async def test_words_find_code_with_its_place_and_nothing_is_indexed_before(write, editor, model, project, data):
    write({"net/a.py": "\ufeff\r\n" + RETRY.replace("\n", "\r\n"), "b.py": "colour = 1\n"})
    model.script("Hello.", call("semantic_search", query='"retrying" AND (backoff*'), "Done.")
    await editor.prompt("Hi")
    assert not (data / "cache" / "search").exists()

    turn = await editor.prompt("Go")

    assert model.requests[-1].tool_results == [
        "net/a.py:2-3\n2|def retryWithBackoff(request):\n3|    sleep(2 ** attempts)"
    ]
    assert not turn.permissions
    assert turn.of("tool_call_update")[-1]["locations"] == [{"path": str(project / "net" / "a.py"), "line": 2}]
    spec = next(tool["function"] for tool in model.requests[0].json["tools"] if "semantic_search" in str(tool))
    assert len(json.dumps(spec)) < 450


async def test_the_next_search_follows_edits_renames_deletions_and_ignore_rules(write, editor, search, project):
    write(dict.fromkeys(["edited.py", "renamed.py", "deleted.py", "sub/ignored.py"], RETRY))
    assert len(files(await search(editor, "backoff"))) == 4

    write({"edited.py": "jitter = 1\n", "sub/.gitignore": "ignored.py\n"})
    (project / "renamed.py").rename(project / "sub" / "moved.py")
    (project / "deleted.py").unlink()

    assert files(await search(editor, "backoff")) == ["sub/moved.py"]
    assert files(await search(editor, "jitter")) == ["edited.py"]
    (project / "sub" / ".gitignore").unlink()
    assert files(await search(editor, "backoff")) == ["sub/ignored.py", "sub/moved.py"]


async def test_only_source_is_searched_and_no_text_or_key_is_stored(write, spawn, search, project, data):
    write(dict.fromkeys(["secrets.yaml", "id_rsa", ".hidden", "build/a.py", "yarn.lock"], RETRY))
    write({"binary": b"backoff\0", "bundle.js": "backoff();" * 500, "huge.py": RETRY * 20_000, ".gitignore": "build/"})
    write({"a.py": f"{RETRY}token = '{KEY}'\n", "../outside/b.py": RETRY})
    if sys.platform != "win32":
        (project / "link.py").symlink_to(project.parent / "outside" / "b.py")
        (project / "linked").symlink_to(project.parent / "outside")
        os.mkfifo(project / "pipe.py")
    editor = await spawn(env={"OPENAI_API_KEY": KEY})

    result = await search(editor, "backoff")

    assert files(result) == ["a.py"]
    assert KEY not in result
    (index,) = (data / "cache" / "search").iterdir()
    assert not re.search(rb"zebracorn|retryWithBackoff", index.read_bytes())
    assert sys.platform == "win32" or index.stat().st_mode & 0o777 == 0o600


async def test_path_queries_and_max_results_narrow_or_widen(write, editor, search):
    write({"a/x.py": RETRY, "a/x.pyi": RETRY, "ab/y.py": RETRY, "c.py": "jitter\n", "out/z.py": RETRY})
    write({".gitignore": "out/\n"})

    assert files(await search(editor, "backoff", path="a")) == ["a/x.py", "a/x.pyi"]
    assert files(await search(editor, "backoff", path="a/x.py")) == ["a/x.py"]
    assert files(await search(editor, "backoff", path="out")) == ["out/z.py"]
    assert files(await search(editor, ["backoff", "jitter"])) == ["a/x.py", "a/x.pyi", "ab/y.py", "c.py"]
    assert len(files(await search(editor, "backoff", max_results=2))) == 2


async def test_bad_calls_say_what_is_wrong(editor, search):
    assert "`query` takes" in await search(editor, " ")
    assert "`query` takes" in await search(editor, ["a"] * 6)
    assert "does not exist" in await search(editor, "word", path="missing")
    assert "never searched" in await search(editor, "word", path=".ssh")
    assert "No matches" in await search(editor, "the ???")


async def test_a_guardrail_keeps_files_out(write, spawn, search):
    write({".agents/guardrails.toml": "[[guard]]\nmatch = 'filesystem-read(path=^priv)'\nmessage = ''\n"})
    write({"priv/a.py": RETRY, "open.py": RETRY})

    assert files(await search(await spawn(), "backoff")) == ["open.py"]


async def test_two_agents_share_an_index_and_a_damaged_one_is_rebuilt(write, spawn, search, data):
    write({"a.py": RETRY})
    one, other = await spawn(), await spawn()
    assert files(await search(one, "backoff")) == ["a.py"]
    write({"b.py": RETRY})
    assert files(await search(other, "backoff")) == files(await search(one, "backoff")) == ["a.py", "b.py"]
    await other.close()
    (index,) = (data / "cache" / "search").iterdir()

    index.write_bytes(b"damaged" * 1000)

    assert files(await search(one, "backoff")) == ["a.py", "b.py"]
    assert index.read_bytes().startswith(b"SQLite")


async def test_memory_serves_when_the_cache_cannot_be_written(write, editor, search, data):
    write({"a.py": RETRY})
    (data / "cache").mkdir(exist_ok=True)
    (data / "cache" / "search").write_text("in the way")

    assert files(await search(editor, "backoff")) == ["a.py"]


async def test_a_large_tree_is_indexed_to_the_end_and_the_agent_can_exit(write, editor, search):
    write({f"part{n % 20}/f{n}.py": "value = other + more\n" * 100 for n in range(600)} | {"z/z/z/a.py": RETRY})

    with anyio.fail_after(45):
        while "Indexing goes on" in (result := await search(editor, "backoff")):
            pass

    assert files(result) == ["z/z/z/a.py"]
    await editor.close()


async def test_meaning_finds_what_shares_no_word_and_never_what_is_gone(write, spawn, search, meaning, project):
    write({"a.py": "def check_password(user, password): ...\n", "b.py": "def draw_circle(radius): ...\n"})
    editor, query = await spawn(env=meaning), "login authentication"
    assert "No matches" in await search(editor, query)

    await until_matcher(editor)

    assert files(await search(editor, query, max_results=1)) == ["a.py"]
    assert files(await search(editor, query, path="b.py")) == ["b.py"]
    (project / "a.py").unlink()
    assert files(await search(editor, query)) == ["b.py"]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(["", "  ", "def f():", "    x = 1" * 12, "y" * 1500]), max_size=80))
def test_chunks_hold_every_line_with_text_once(lines):
    held = [index for start, end in spans(lines) for index in range(start, end) if lines[index].strip()]

    assert held == [index for index, line in enumerate(lines) if line.strip()]


async def test_words_are_found_in_scripts_without_spaces(write, editor, search):
    write({"zh.py": "# 用户登录验证token\n", "ja.py": "# パスワードを変更する\n", "other.py": "# 记录日志\n"})

    found = [files(await search(editor, query)) for query in ("登录", "token", "パスワード")]

    assert found == [["zh.py"], ["zh.py"], ["ja.py"]]


async def test_a_file_that_the_editor_refuses_gives_way_to_the_next(write, spawn, search):
    def read(ask):
        if ask["path"].endswith("retry.py"):
            raise RequestError(-32603, "Access denied")
        return {"content": ""}

    write({"retry.py": RETRY, "open.py": "# May retry, among many other things.\n"})
    editor = await spawn(hello=ZED)
    editor.handlers["fs/read_text_file"] = read

    result = await search(editor, "retry backoff", max_results=1)

    assert "open.py:1-1" in result and "Backoff" not in result and "the editor refuses" in result


async def test_other_encodings_are_decoded_even_if_an_older_index_misread_them(write, spawn, search, data):
    write({"a.c": "// Загрузка настроек\n".encode("cp1251"), "b.c": "// Grüße\n".encode("utf-16")})
    first = await spawn()
    assert "1|// Grüße" in await search(first, "Grüße")
    await first.close()
    with closing(sqlite3.connect(next(data.glob("cache/search/*")))) as database:
        database.executescript("INSERT INTO words (words) VALUES ('delete-all'); PRAGMA user_version = 0")

    assert "1|// Загрузка настроек" in await search(await spawn(), "настроек")
