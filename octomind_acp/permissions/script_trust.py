"""Describes a project's code files for the trust question: a digest of them, and the text that may be shown."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from octomind_acp.core.redaction import MARKER
from octomind_acp.core.trust import digest_of
from octomind_acp.host.scripts import read_start
from octomind_acp.host.secrets import is_secret
from octomind_acp.permissions.pinned_script import PinnedScript

_SHELL_SUFFIXES = (".sh", ".bash", ".zsh", ".ps1")
CODE_SUFFIXES = (*_SHELL_SUFFIXES, ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".lua", ".go", ".php")
_MOST_FILES = 200
_LARGEST_TEXT = 128 * 1024
_ASSIGNED_SECRET = re.compile(
    r"""(?i)((?:key|token|secret|passw(?:or)?d)["']? ?[=:] ?["']?|bearer |://[^/:@\s]{0,99}:)[\w+/.~=-]{8,}"""
)


def with_helpers(
    files: Iterable[PinnedScript], project: Path, counts: Callable[[Path], bool] = lambda _: True
) -> list[PinnedScript]:
    """Return the files, then the project's code that they name by a path or as a module, and what that names."""
    found = list(files)
    seen = {each.path for each in found}
    for file in found:
        if file.path.is_relative_to(project) and len(found) < _MOST_FILES:
            named = sorted(path for path in _named_by(file, project) - seen if counts(path))
            seen.update(named)
            found += map(PinnedScript.of, named)
    return found


def script_with_helpers(script: PinnedScript, project: Path) -> list[PinnedScript]:
    """List a script, the code that it names in `.agents/` or beside itself, and the other scripts that it names.

    The rest of the project's source is what such a script checks, so an edit to it must cause no question.
    """
    folders = {project / ".agents", script.path.parent} - {project}

    def counts(path: Path) -> bool:
        return path.suffix in ("", *_SHELL_SUFFIXES) or any(map(path.is_relative_to, folders))

    return with_helpers([script], project, counts)


def has_shebang(path: Path) -> bool:
    with suppress(OSError):
        return os.path.isfile(path) and read_start(path, 2) == b"#!"
    return False


def digest_of_files(files: Sequence[PinnedScript], *more: str) -> str:
    return digest_of(*more, *(f"{each.path.name} {each.digest}" for each in files))


def text_of_files(files: Sequence[PinnedScript], project: Path) -> str:
    """Return the text of the project's own source files. What a link leads to elsewhere must not be shown."""
    root, texts = os.path.realpath(project), []
    for file in files:
        real = Path(os.path.realpath(file.path))
        is_source = file.data.startswith(b"#!") or real.suffix in CODE_SUFFIXES or real.name == "package.json"
        if is_source and real.is_relative_to(root) and not is_secret(real) and len(file.data) <= _LARGEST_TEXT:
            text = _ASSIGNED_SECRET.sub(rf"\1{MARKER}", file.data.decode(errors="replace"))
            texts.append(f"[{file.path.name}]\n{text.rstrip()}")
        elif file.data:
            texts.append(f"[{file.path.name}: {len(file.data):,} bytes, digest {file.digest[:8]}]")
    return "\n".join(texts)


def _named_by(file: PinnedScript, project: Path) -> set[Path]:
    text, folder = file.data[:_LARGEST_TEXT].decode(errors="replace"), file.path.parent
    words = set(re.findall(r"[\w./-]+", text))
    names = {word.lstrip("/") for word in words if "/" in word or word.endswith(CODE_SUFFIXES)}
    names |= {name.partition("/")[2] for name in names}  # the first part may be a variable that holds the folder
    modules = re.findall(r"(?m)^[ \t]*(?:from|import) +\.?([\w.]+)", text)
    modules += re.findall(r"""["']([\w.]+):\w+["']""", text)  # an entry point, as in pyproject.toml
    for package, members in re.findall(r"(?m)^[ \t]*from +\.?([\w.]*) +import +(.*)", text):
        modules += [f"{package}.{member}".lstrip(".") for member in re.findall(r"\w+", members)]
    for module in modules:
        names |= {module.replace(".", "/").lstrip("/") + ending for ending in (".py", "/__init__.py")}
    for module in re.findall(r"""["'](\.\.?/[\w./-]+)["']""", text):
        names |= {module + ending for ending in (".js", ".ts", "/index.js")}
    paths: set[Path] = set()
    bases = (folder, project, project / "src", project / ".agents")
    with suppress(ValueError):
        paths = {Path(os.path.normpath(base / name)) for name in names for base in bases}
    inside = (path for path in paths if path.is_relative_to(project))
    return {path for path in inside if (os.path.isfile(path) if path.suffix in CODE_SUFFIXES else has_shebang(path))}
