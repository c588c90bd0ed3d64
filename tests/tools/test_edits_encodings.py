"""Files that are not UTF-8 are read, searched and edited in their own encoding."""

import os
import shutil

import pytest
from acp import RequestError

from harness.editor import ZED
from harness.file_calls import Files, lay_out

CODE = "int add(int a, int b) { return a + b; }\r\n" * 40
# The encoding, a comment in it, and new text that it can hold.
SAMPLES = [
    ("cp1252", "Fenêtre à côté", "Détails à 5 €"),
    ("cp932", "設定ファイルを表示する", "ソースを開く"),
    ("gbk", "读取配置文件", "你好世界"),
    ("cp1251", "Загрузка настроек", "Привет"),
    ("utf-16-le", "Grüße", "😀"),
    ("utf-16-be", "Köln", "日本"),
]


def saved(encoding, comment, word="HELP"):
    return ("\ufeff" * encoding.startswith("utf") + f"{CODE}// {comment}\r\n// {word}\r\n").encode(encoding)


@pytest.fixture
def files(editor, model):
    return Files(editor, model)


async def test_a_file_keeps_its_encoding(files, project):
    for encoding, comment, new in SAMPLES:
        (path := project / encoding).write_bytes(saved(encoding, comment))
        read = (await files.view(encoding)).text
        assert f"41|// {comment}" in read and f"Read as {encoding}" in read

        await files.replace(encoding, "HELP", new)
        assert path.read_bytes() == saved(encoding, comment, new)

        await files.create(encoding, f"{CODE}// {new}\n// {comment}\n".replace("\r", ""))
        assert path.read_bytes() == saved(encoding, new, comment)


async def test_a_character_that_the_encoding_lacks_is_refused(files, project):
    for encoding, comment, _ in SAMPLES[:4]:
        (path := project / encoding).write_bytes(saved(encoding, comment))

        for outcome in await files.replace(encoding, "HELP", "😀"), await files.create(encoding, "😀"):
            assert outcome.failed and encoding in outcome.text and "U+1F600" in outcome.text
        assert path.read_bytes() == saved(encoding, comment)


async def test_only_ascii_is_added_where_the_encoding_is_unclear(files, project):
    mixed = "Grüße\n".encode() + "Schöne Grüße aus Köln\n".encode("cp1252")
    # Python writes this name with other bytes than Windows does.
    respelled = "設定ファイルを表示する".encode("cp932") + b"\xfb\xfc\xee\xe0\n"
    for number, data in enumerate([mixed, respelled, b"x = '\xa35'\n"]):
        (path := project / f"f{number}").write_bytes(data + b"HELP\n")

        assert "encoding could not be determined" in (await files.view(path.name)).text
        assert "only ASCII" in (await files.replace(path.name, "HELP", "é")).text
        await files.replace(path.name, "HELP", "help")
        assert path.read_bytes() == data + b"help\n"


async def test_an_ascii_file_takes_the_encoding_that_it_declares(files, project):
    samples = [
        ("#!/usr/bin/python\n# -*- coding: latin-1 -*-\n", "latin-1", "é"),
        ('<?xml version="1.0" encoding="Shift_JIS"?>\r\n', "shift_jis", "表示"),
        ('<!DOCTYPE html>\n<meta charset="windows-1251">\n', "cp1251", "Да"),
        ('page = "<html><meta charset=latin-1>"\n', "utf-8", "é"),
        ('<?xml version="1.0" encoding="UTF-16"?>\n', "utf-8", "é"),
        ("# Transfer-Encoding: base64\n", "utf-8", "é"),
    ]
    for number, (header, encoding, new) in enumerate(samples):
        (path := project / f"f{number}").write_bytes(f"{header}HELP".encode())
        if encoding != "utf-8":
            assert "U+1F600" in (await files.replace(path.name, "HELP", "😀")).text

        await files.replace(path.name, "HELP", new)

        assert path.read_bytes() == f"{header}{new}".encode(encoding)
        assert new in (await files.view(path.name)).text


async def test_a_declared_encoding_may_be_its_windows_form(files, project):
    for name, encoding, text in ("shift_jis", "cp932", "①表"), ("iso-8859-1", "cp1252", "“5 €”"):
        (project / name).write_bytes(f"# coding: {name}\n# {text}\n".encode(encoding))

        assert text in (await files.view(name)).text


async def test_a_declared_encoding_counts(files, project):
    (path := project / "a.py").write_bytes(b"# coding: latin-1\nname = 'Jos\xe9'\n")

    assert "cannot hold" in (await files.replace("a.py", "name", "€")).text
    await files.replace("a.py", "José", "Zoë")
    assert path.read_bytes() == b"# coding: latin-1\nname = 'Zo\xeb'\n"


@pytest.mark.parametrize("program", ["rg", "git"])
async def test_searches_decode_each_file(spawn, model, project, tmp_path, program):
    if not (found := shutil.which(program)):
        pytest.skip(f"{program} is not on PATH")
    (folder := tmp_path / "bin").mkdir()
    (folder / os.path.basename(found)).symlink_to(found)
    files = Files(await spawn(env={"PATH": str(folder)}), model)
    lay_out(project, {f"src/{encoding}": saved(encoding, comment) for encoding, comment, _ in SAMPLES})
    lay_out(project, {"src/plain": "// HELP é\n"})

    everything = (await files.view(content="HELP", context=1)).text
    for encoding, comment, _ in SAMPLES:
        assert comment in everything
        assert (await files.view(content=comment)).text == f"src/{encoding}\n41|// {comment}"
        assert f"41|// {comment}" in (await files.view(f"src/{encoding}", content=comment)).text
    assert "1|// HELP é" in everything
    assert "Fenêtre" in (await files.view(content="Fen.tre", regex=True)).text


async def test_a_mention_is_decoded(editor, model, project):
    (path := project / "a.c").write_bytes(saved("cp932", "設定ファイルを表示する"))
    model.script("Done.")

    await editor.prompt({"type": "resource_link", "uri": path.as_uri(), "name": "a.c"})

    assert "設定ファイルを表示する" in model.requests[-1].last_text


async def test_the_editor_never_saves_such_a_file(spawn, model, project):
    files = Files(await spawn(hello=ZED), model)
    (path := project / "a.c").write_bytes(data := saved("cp932", comment := "設定ファイルを表示する"))

    def cannot(_):
        raise RequestError(-32603, "stream did not contain valid UTF-8")

    files.editor.buffers[path] = data.decode("cp932") + "// typed\n"
    files.editor.handlers["fs/read_text_file"] = lambda _: {"content": files.editor.buffers[path]}
    assert "// typed" in (await files.view("a.c")).text
    assert "save the file" in (await files.replace("a.c", "HELP", "one")).text

    files.editor.buffers[path] = data.decode("latin-1")
    await files.replace("a.c", "HELP", "one")
    files.editor.handlers["fs/read_text_file"] = cannot
    assert not (await files.view("a.c")).asked
    await files.replace("a.c", "one", "開く")

    assert path.read_bytes() == saved("cp932", comment, "開く")
    assert files.editor.heard("fs/write_text_file") == []
