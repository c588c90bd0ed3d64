"""`octomind demo`, run as a new user would."""

import os
import subprocess
import sys

import pytest

from harness import Raw, call
from harness.processes import run_octomind

FIX = {"command": "str_replace", "path": "durations.py", "old_text": "total = int", "new_text": "total += int"}


@pytest.fixture
def demo(tmp_path, project, env):
    """`demo(*args, typed=...)` gives the finished process, having checked that no temporary file is left."""
    (scratch := tmp_path / "scratch").mkdir()

    def start(*args, typed=None, **variables):
        stdin, opened = subprocess.PIPE, ()  # not the null device, which passes for a terminal on Windows
        if typed is not None:
            if sys.platform == "win32":
                pytest.skip("needs a pseudo-terminal")
            opened = keyboard, stdin = os.openpty()
            os.write(keyboard, typed)
        whole = env | {"TMPDIR": str(scratch)} | variables
        done = run_octomind("demo", *args, cwd=project, env=whole, stdin=stdin, capture_output=True, text=True)
        for descriptor in opened:
            os.close(descriptor)
        assert (done.stderr, list(scratch.iterdir()), list(project.iterdir())) == ("", [], [])
        return done

    return start


def test_the_script_takes_the_test_from_red_to_green_with_no_python_on_path(demo, data, model, tmp_path):
    done = demo(PATH=str(tmp_path / "nothing"))

    story = ["replay:", "Before: the tests fail", "[execute]", "1800 != 5400", "[read]", "[edit]"]
    story += ["-        total = int", "+        total += int", "| OK", "After: the tests pass"]
    places = [done.stdout.index(part) for part in story]
    assert (done.returncode, places) == (0, sorted(places))
    assert "\x1b" not in done.stdout
    assert (model.requests, os.listdir(data)) == ([], ["config"])


@pytest.mark.parametrize(("typed", "code"), [(b"y\n", 0), (b"\n", 1), (None, 1)], ids=["yes", "enter", "no terminal"])
def test_a_real_model_edits_only_after_a_yes(demo, model, typed, code):
    model.script(call("view", path="durations.py"), call("text_editor", **FIX), "All tests pass.")

    done = demo("-m", "local:test", typed=typed)

    assert done.returncode == code
    assert ("Allow? [y/N]" in done.stdout) == (typed is not None)
    assert "+        total += int" in done.stdout


def test_weakening_the_test_does_not_pass(demo, model):
    weaken = call("text_editor", command="str_replace", path="tests.py", old_text="5400", new_text="1800")
    model.script(call("view", path="tests.py"), weaken, "Fixed.")

    done = demo("-m", "local:test", typed=b"y\n")

    assert "failed" not in done.stdout.partition("Allow?")[2]
    assert done.returncode == 1


def test_escape_sequences_are_shown_as_text(demo, model):
    model.script(call("shell", command="printf '\\033[2J' # \x1b[8m\rhidden"), "\x1b]0;title\x07")

    done = demo("-m", "local:test", typed=b"y\n")

    assert "\x1b" not in done.stdout
    assert r"\x1b[8m\rhidden" in done.stdout and r"\x1b]0;title\x07" in done.stdout


def test_a_provider_failure_is_shown_plainly(demo, model):
    model.script(Raw({"error": {"message": "no such model"}}, 404))

    done = demo("-m", "local:test")

    assert done.returncode == 1
    assert "no such model" in done.stdout
