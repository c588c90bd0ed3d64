"""Finds the agent manifests of taps, reading no more of each than its header."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from octomind_acp.agents.taps import Tap
from octomind_acp.config.tags import canonical, domain_of, former_lead
from octomind_acp.core.errors import ConfigError
from octomind_acp.core.text import plain

EVERY_CHIEF = "*"
MAX_HEADER_BYTES = 8192
_NAME = r"\w[\w.-]{0,99}"
_TAG = re.compile(rf"{_NAME}(:{_NAME})?")
_FILE = re.compile(rf"({_NAME})\.toml")
_COMMENTS = re.compile(r"(?:\s*+#.*)*+")
_FIELD = re.compile(r"^[# \t]*(title|description|uses)[ \t]*:(.*)", re.IGNORECASE | re.MULTILINE)


class Header(NamedTuple):
    """A manifest, as the comments before its first line of TOML describe it."""

    tag: str
    tap: Tap
    file: str  # a string, since making a Path costs as much as reading the header
    title: str = ""
    description: str = ""
    uses: tuple[str, ...] = ()
    alias_of: str = ""  # the tag of the sibling that it links to

    @property
    def path(self) -> Path:
        return Path(self.file)


def list_manifests(tap: Tap) -> list[Header]:
    """List a tap's manifests in the order of their file names, including aliases and broken ones."""
    return [
        _header(tap, domain, found[1])
        for domain in domains_in(tap)
        for name in _names(agents_folder(tap, domain))
        if (found := _FILE.fullmatch(name))
    ]


def domains_in(tap: Tap) -> list[str]:
    return [name for name in _names(agents_folder(tap)) if re.fullmatch(_NAME, name)]


def agents_folder(tap: Tap, domain: str = "") -> str:
    return f"{tap.folder}{os.sep}agents{os.sep}{domain}"


def find_manifest(tag: str, taps: Sequence[Tap]) -> Header | None:
    """Find a manifest in the first tap that has it, following an alias, a bare domain or a chief's old name."""
    if not _TAG.fullmatch(tag):
        return None
    domain, _, name = tag.partition(":")
    stems = [name] if name else ["default", "chief"]
    places = [(tap, stem) for tap in taps for stem in stems]
    if canonical(tag) == f"{domain}:chief":
        stems = ["chief", "default", *(former.partition(":")[2] for former in former_lead(domain))]
        places += [(tap, stem) for stem in stems for tap in taps]
    # Listing, unlike opening, tells letter cases apart on every system.
    present = {tap: _names(agents_folder(tap, domain)) for tap in taps if domain in _names(agents_folder(tap))}
    for tap, stem in places:
        if f"{stem}.toml" in present.get(tap, ()):
            header = _header(tap, domain, stem)
            if header.alias_of:
                target = _header(tap, domain, header.alias_of.partition(":")[2] or "default")
                earlier = find_manifest(target.tag, taps[: taps.index(tap)])
                return earlier if earlier and earlier.tag == target.tag else target
            return header
    return None


def used_tags(header: Header, taps: Sequence[Tap]) -> list[str]:
    """Resolve the entries of `# Uses:` to tags, leaving `*` as it is. Raises ConfigError."""
    return [entry if entry == EVERY_CHIEF else _used_tag(entry, header, taps) for entry in header.uses]


def _used_tag(entry: str, header: Header, taps: Sequence[Tap]) -> str:
    if not entry:
        raise ConfigError(f"{header.file}: # Uses: has an empty entry")
    if domain_of(entry) == domain_of(header.tag):
        raise ConfigError(f"{header.file}: # Uses: {entry[:200]!r} is in its own domain, which it reaches anyway")
    if not (target := find_manifest(entry, taps)):
        raise ConfigError(f"{header.file}: # Uses: there is no agent {entry[:200]!r}")
    return target.tag


def _names(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []


def _tag(domain: str, stem: str) -> str:
    return domain if stem == "default" else f"{domain}:{stem}"


def _header(tap: Tap, domain: str, stem: str) -> Header:
    folder = agents_folder(tap, domain)
    tag, file = _tag(domain, stem), f"{folder}{os.sep}{stem}.toml"
    text = _read_start(file)
    # Where there are no links, git checks one out as a file that holds its target's name.
    target = os.path.realpath(file) if os.path.islink(file) else text.strip()
    sibling = _FILE.fullmatch(target) or (
        os.path.isabs(target)
        and os.path.dirname(target) == os.path.realpath(folder)
        and _FILE.fullmatch(os.path.basename(target))
    )
    if sibling:
        return Header(tag, tap, file, alias_of=_tag(domain, sibling[1]))
    comments = _COMMENTS.match(text)
    assert comments
    fields = {key.lower(): value.strip() for key, value in reversed(_FIELD.findall(comments[0]))}
    uses = tuple(entry.strip() for entry in fields["uses"].split(",")) if "uses" in fields else ()
    return Header(tag, tap, file, fields.get("title") or tag, fields.get("description", ""), uses)


def _read_start(file: str) -> str:
    """Return the start of a file, or "" if it cannot be read. Loading the manifest reports that error."""
    if not os.path.isfile(file):  # opening a pipe waits for a writer
        return ""
    try:
        with open(file, "rb", buffering=0) as stream:
            return plain(stream.read(MAX_HEADER_BYTES).decode(errors="replace"))
    except OSError:
        return ""
