"""Options are taken only as they are spelled, so that one never passes for another."""

import pytest

from harness.pipe import pipe as pipe


@pytest.mark.parametrize("command", ["acp", "server"])
@pytest.mark.parametrize("words", [["--mode", "auto"], ["--mode=auto"], ["developer", "--mode", "auto"]])
def test_mode_is_refused_where_the_editor_picks_it(pipe, command, words):
    code, out, err = pipe("", command, *words)

    assert (code, out) == (2, "")
    assert "unrecognized arguments: --mode" in err
    assert "mode picker" in err


@pytest.mark.parametrize("line", ["demo --mode", "configure --mode", "sessions prune --older", "tap route - --dec"])
def test_an_abbreviated_option_is_a_usage_error(pipe, line):
    code, out, err = pipe("", *line.split())

    assert (code, out) == (2, "")
    assert f"unrecognized arguments: {line.split()[-1]}" in err
