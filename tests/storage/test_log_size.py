"""A session's files grow with the changes that were made, and not with the files around them."""

import hashlib
import json
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness import call
from octomind_acp.core.redaction import Redactor
from octomind_acp.core.tool import Diff
from octomind_acp.host.side_files import SideFiles
from octomind_acp.storage.log_diffs import from_excerpts, to_excerpts

pytestmark = pytest.mark.anyio

LINES = [hashlib.sha256(b"%d" % number).hexdigest() for number in range(14_000)]  # 0.9 MB that compresses badly


def log_of(data, editor):
    return data / "acp-sessions" / f"{editor.session}.jsonl"


def edit(old, new, **more):
    return call("text_editor", command="str_replace", path="big.txt", old_text=old, new_text=new, **more)


def changed_lines(diff):
    pairs = zip(diff["oldText"].split("\n"), diff["newText"].split("\n"), strict=True)
    return [(number, old, new) for number, (old, new) in enumerate(pairs, 1) if old != new]


async def test_ten_small_edits_stay_small_and_keep_their_line_numbers(spawn, editor, model, project, data):
    (project / "big.txt").write_text("\n".join(LINES) + "\n")
    numbers = range(1, 14_000, 1500)
    model.script(*(edit(LINES[number - 1], f"edited {number}") for number in numbers), "Done.")
    await editor.prompt("Edit")
    await editor.prompt("/share out.html")
    await editor.close()

    replay = await (await spawn(session=False)).load(editor.session)

    assert log_of(data, editor).stat().st_size < 50_000
    shown = [changed_lines(each["diffs"][0]) for each in replay.calls]
    assert shown == [[(number, LINES[number - 1], f"edited {number}")] for number in numbers]
    page = (project / "out.html").read_text("utf-8")
    assert "@@ -1498,7 +1498,7 @@" in page and "+edited 1501" in page and "⋯" not in page


@pytest.mark.parametrize("separator", ["\n", ","])
async def test_changes_far_apart_stay_small_also_in_one_long_line(spawn, editor, model, project, data, separator):
    (project / "big.txt").write_text(separator.join(["OLD", *LINES[:7000], "OLD", *LINES[7000:], "OLD"]))
    model.script(edit("OLD", "NEWER", replace_all=True), "Done.")
    await editor.prompt("Edit")
    await editor.close()

    [diff] = (await (await spawn(session=False)).load(editor.session)).calls[0]["diffs"]

    assert log_of(data, editor).stat().st_size < 20_000
    assert diff["oldText"].count("OLD") == 3 and diff["oldText"].replace("OLD", "NEWER") == diff["newText"]


async def test_the_diff_of_a_command_stays_small(spawn, editor, model, project, data):
    (project / "big.txt").write_text("\n".join(LINES[:7000]) + "\n")
    subprocess.run(["git", "init", "-q"], cwd=project, check=True)
    model.script(call("shell", command="echo more>> big.txt"), "Done.")
    await editor.prompt("Append")
    await editor.close()

    [diff] = (await (await spawn(session=False)).load(editor.session)).calls[0]["diffs"]

    assert log_of(data, editor).stat().st_size < 20_000
    assert diff["newText"] == diff["oldText"] + "more\n" and diff["oldText"].count("\n") == 7000


async def test_a_version_1_log_opens_whole_and_is_continued_as_version_2(spawn, editor, model, project, data):
    text = "\n".join(LINES[:200])
    (project / "big.txt").write_text(text)
    model.script(edit(LINES[0], "first"), "Done.", edit(LINES[100], "second"), "Done.")
    await editor.prompt("Edit")
    await editor.close()
    header, *events = map(json.loads, log_of(data, editor).read_bytes().splitlines())
    [card] = [event["card"] for event in events if event["type"] == "tool_finished"]
    card["diffs"] = [{"path": str(project / "big.txt"), "old": text, "new": text.replace(LINES[0], "first")}]
    lines = [json.dumps(line) + "\n" for line in (header | {"version": 1}, *events)]
    log_of(data, editor).write_text("".join(lines))

    await (again := await spawn(session=False)).load(editor.session)
    await again.prompt("Again")
    await again.close()
    first, second = (await (await spawn(session=False)).load(editor.session)).calls

    assert first["diffs"][0]["oldText"] == text
    assert changed_lines(second["diffs"][0]) == [(101, LINES[100], "second")]
    assert log_of(data, editor).read_text("utf-8").startswith("".join([json.dumps(header), "\n", *lines[1:]]))


def saved_and_read(old, new, secrets=()):
    saved = json.loads(json.dumps(to_excerpts(Diff("/a", old, new), Redactor(secrets))))
    return from_excerpts({"card": {"diffs": [saved]}})["card"]["diffs"][0]


CHANGES = st.lists(st.tuples(st.integers(0, 600), st.integers(0, 5), st.integers(0, 5)), min_size=1, max_size=6)


@settings(max_examples=100, derandomize=True)
@given(CHANGES, st.sampled_from(["\n", "\r\n"]))
def test_every_kept_line_has_its_number_and_every_changed_line_is_kept(changes, ending):
    old, new = LINES[:600], LINES[:600]
    for number, (at, removed, added) in enumerate(changes):
        new[at : at + removed] = [f"new {number} {each}" for each in range(added)]

    read = saved_and_read(ending.join(old), ending.join(new))

    for side, lines, other in (("old", old, set(new)), ("new", new, set(old))):
        for shown, line in zip(read[side].splitlines(), lines, strict=True):
            assert shown == line or (shown == "⋯" and line in other)


def test_a_cut_leaves_no_part_of_a_key():
    key = "sk-" + "Z" * 40
    text = " " * 980 + key + " " * 5000

    assert "Z" not in str(saved_and_read("a" + text, "b" + text, [key]))


def test_long_results_are_bounded_and_the_latest_is_kept(tmp_path):
    files = SideFiles(tmp_path)

    paths = [files.save(str(number) * 4_000_000) for number in range(6)]

    assert paths[-1].exists() and sum(path.exists() for path in paths) == 4
