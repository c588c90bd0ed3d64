"""Copies what release 0.1.0 stored into a test's folders, as if it had been written there.

The naming rules here are a frozen copy of that release's. They must not follow the product when it changes.
"""

import hashlib
import json
import re
import shutil
import sqlite3
import zlib
from contextlib import closing

from harness.paths import REPOSITORY

RELEASED = REPOSITORY / "fixtures" / "released" / "0.1.0"
HOME = "/home/me"
_SQLITE = b"SQLite format 3\0"


def install(run, project, data, replacements=None):
    """Copy one folder of the fixtures: `app` to `project`, `data` to `data`, and the rest to beside the project.

    `replacements` maps further texts in the stored files to those that stand for them in this test.
    """
    source, home = RELEASED / run, project.parent
    table = {f"{HOME}/.local/share/octomind": str(data), f"{HOME}/app": str(project), HOME: str(home)}
    for old, new in ((f"{HOME}/app", project), (f"{HOME}/notes", home / "notes")):
        table |= zip(_derived_names(old), _derived_names(str(new)), strict=True)
    replace = _replacer(table | (replacements or {}))
    # The time of `alive` says when the agent last lived, which was after all else that it wrote.
    for path in sorted(source.rglob("*"), key=lambda path: (path.name == "alive", path)):
        if path.is_file():
            top, *rest = path.relative_to(source).parts
            target = {"app": project, "data": data}.get(top, home / top).joinpath(*map(replace, rest))
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
            target.chmod(0o600 if top == "data" else 0o755 if path.read_bytes().startswith(b"#!") else 0o644)
            if top == "data":
                _rewrite(target, replace)


def token_key(server):
    """The name under which the keystore holds the tokens for an MCP server's URL."""
    user, entry = (_sha256(json.dumps(values)) for values in (["local"], ["", "local", server, None]))
    return f"{user[:32]}/tokens/{entry}"


def stamp(path):
    """The text by which the word index tells that a file has not changed."""
    status = path.stat()
    return f"{status.st_mtime_ns}:{status.st_ctime_ns}:{status.st_size}:{status.st_ino}:{status.st_mode}"


def _sha256(text):
    return hashlib.sha256(text.encode()).hexdigest()


def _derived_names(folder):
    digest = _sha256(folder)
    return [
        digest[:32],  # permissions and sandbox notes
        digest[:24],  # the word index
        digest[:16],  # evolved candidates
        f"{folder.rpartition('/')[2]}@{digest[:12]}",  # the memories of a project with no origin
        f"{zlib.crc32(folder.encode()):08x}",  # list entries and pending learning
    ]


def _replacer(table):
    """Give a function that makes all the replacements in one pass, the longest first."""
    pattern = re.compile("|".join(map(re.escape, sorted(table, key=len, reverse=True))))
    return lambda text: pattern.sub(lambda found: table[found[0]], text)


def _rewrite(path, replace):
    content = path.read_bytes()
    if content.startswith(_SQLITE):
        _rewrite_database(path, replace)
    elif not path.name.startswith("index-"):  # a copy of git's index, which has only relative paths
        path.write_bytes(replace(content.decode()).encode())
    if path.parents[1].name == "permissions":
        grant = json.loads(path.read_bytes())
        name = f"{grant['scope']} {grant['target']}" + (f"\0{grant['folder']}" if grant["folder"] else "")
        path.rename(path.with_stem(_sha256(name)[:32]))


def _rewrite_database(path, replace):
    columns = {
        "undo.db": [("turns", "record"), ("watches", "record")],
        "keystore.sqlite3": [("entries", "server"), ("entries", "name"), ("entries", "value")],
    }
    with closing(sqlite3.connect(path)) as database, database:
        database.create_function("relocated", 1, replace)
        for table, column in columns.get(path.name, []):
            database.execute(f"UPDATE {table} SET {column} = relocated({column})")
