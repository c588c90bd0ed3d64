"""The one diff that the terminal, /share, the demo and the verifier show."""

from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from octomind_acp.core.diffs import unified_diff

texts = st.lists(st.sampled_from(["a\n", "b\n", "c\n", "\n", "\f\n"]), max_size=40).map("".join)


@pytest.mark.parametrize("size", [300, 60_000])
def test_edits_among_repeated_lines_are_counted_exactly(size):
    old = [f"    value = {number % 3}\n" for number in range(size)]
    new = list(old)
    for place in range(5, size, size // 20):
        new[place] = f"    changed = {place}\n"

    signs = Counter(line[0] for hunk in unified_diff("".join(old), "".join(new)) for line in hunk.lines)

    assert (signs["+"], signs["-"]) == (20, 20)


@given(texts, texts)
def test_the_hunks_turn_the_old_text_into_the_new(old, new):
    lines = old.split("\n")
    for hunk in reversed(list(unified_diff(old, new))):
        assert lines[hunk.old.start : hunk.old.stop] == [line[1:] for line in hunk.lines if line[0] != "+"]
        lines[hunk.old.start : hunk.old.stop] = [line[1:] for line in hunk.lines if line[0] != "-"]
    assert "\n".join(lines) == new


def test_a_lost_final_newline_is_shown():
    [hunk] = unified_diff("a\nb\n", "a\nb")

    assert [hunk.header, *hunk.lines] == ["@@ -1,2 +1,2 @@", " a", "-b", "+b", "\\ No newline at end of file"]
