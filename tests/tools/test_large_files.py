"""Large files: their bytes survive reading and writing, and their diffs hold every change but little else."""

from hypothesis import given, settings
from hypothesis import strategies as st

from octomind_acp.core.diffs import unified_diff
from octomind_acp.host.text import Document, common_ends
from octomind_acp.tools.excerpts import around_changes, opening
from octomind_acp.tools.paging import page

quickly = settings(max_examples=150, derandomize=True, deadline=None, database=None)
PIECES = st.sampled_from([b"\r", b"\n", b"\r\n", b"ab", b"\xff", b"\xe2\x86", "→".encode(), "😀".encode()])
LINES = [f"line {number} of a long file\n" for number in range(60_000)]


def diff_of(old: str, new: str) -> tuple[str, str]:
    return around_changes(old, new, *common_ends(old, new))


@quickly
@given(st.lists(PIECES, max_size=8), st.booleans())
def test_any_bytes_survive_decoding_and_encoding(pieces, bom):
    body = b"".join(pieces)
    data, text = b"\xef\xbb\xbf" * bom + body, body.decode("utf-8", "surrogateescape")

    document = Document.decode(data)

    assert document == Document(text, bom)
    assert document.encode() == data
    assert document.text == text.replace("\r\n", "\n")


def test_changes_far_apart_are_all_shown_without_the_text_between():
    changed = [*LINES[:10], "added\n", *LINES[10:30_000], *LINES[30_500:59_000], "other\n", *LINES[59_001:]]

    old, new = (set(side.splitlines(keepends=True)) for side in diff_of("".join(LINES), "".join(changed)))

    assert old - new == {*LINES[30_000:30_500], LINES[59_000]}
    assert new - old == {"added\n", "other\n"}
    assert "[... unchanged up to line 7 ...]\n" in new
    assert len(new) < 500


@quickly
@given(st.dictionaries(st.integers(0, 1999), st.sampled_from(["", "new\n", "new\n" * 300, LINES[0]]), min_size=1))
def test_every_line_that_comes_or_goes_is_in_the_diff(changes):
    before = LINES[:2000]
    after = "".join(changes.get(number, line) for number, line in enumerate(before))

    old, new = (set(side.splitlines(keepends=True)) for side in diff_of("".join(before), after))

    kept = set(after.splitlines(keepends=True))
    assert set(before) - kept <= old - new
    assert kept - set(before) <= new - old


def test_the_hunks_of_a_shortened_diff_are_those_of_the_whole_file():
    old = "".join(LINES)
    new = "".join([*LINES[:10], "added\n", *LINES[10:30_000], *LINES[30_500:59_000], "other\n", *LINES[59_001:]])

    assert list(unified_diff(*diff_of(old, new))) == list(unified_diff(old, new))


def test_a_change_in_one_long_line_is_shown_with_whole_words_around_it():
    words = "sk-a-key-that-must-not-be-cut " * 50_000

    old, new = diff_of(f"{words}1 {words}", f"{words}2 {words}")

    assert new == old.replace("1", "2") != old
    assert set(old.replace("[...]", " ").split()) == {"sk-a-key-that-must-not-be-cut", "1"}
    assert len(old) < 1100


def test_a_large_text_that_changes_all_over_is_shown_by_its_start_and_its_size():
    old, new = "first = 1\n" * 200_000, "other = 1\n" * 200_000

    shown = around_changes(old, new, *common_ends(old, new))

    assert [side[:10] for side in shown] == ["first = 1\n", "other = 1\n"]
    assert all(len(side) < 70_000 and side.endswith(" more characters]\n") for side in shown)


def test_a_large_text_that_goes_is_shown_by_its_start_and_its_size():
    text = "".join(LINES)

    start, note = opening(text).rstrip("\n").rsplit("\n", 1)

    assert text.startswith(start)
    assert note == f"[... and {len(text) - len(start):,} more characters]"


def test_lines_of_about_the_width_of_a_page_are_cut_only_beyond_it():
    rows = page("".join("a " * 999 + "b" * extra + "\n" for extra in (1, 2, 3)) + "end")[0].split("\n")

    assert [row[-5:] for row in rows] == ["a a b", " a bb", "ters]", "4|end"]
