"""Replacing one of our own files."""

import os

from octomind_acp.host.files import write_private


def test_a_passing_reader_does_not_fail_the_write(tmp_path, monkeypatch):
    """Windows refuses to replace a file that is open. The reader goes once the first attempt is over."""
    (path := tmp_path / "state.json").write_bytes(b"old")
    replace = os.replace

    with path.open("rb") as reader:

        def replace_then_leave(*paths):
            try:
                replace(*paths)
            finally:
                reader.close()

        monkeypatch.setattr(os, "replace", replace_then_leave)
        write_private(path, b"new")

    assert (path.read_bytes(), os.listdir(tmp_path)) == (b"new", ["state.json"])
