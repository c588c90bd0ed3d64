"""Recognises a command line that only reads. This decides whether to verify, and never whether to run."""

import re

from octomind_acp.host.shell_syntax import Words, plain_commands

_READERS = re.compile(
    "ls|dir|pwd|cd|cat|head|tail|wc|[ef]?grep|rg|find|tree|stat|file|du|df|which|type|echo|printf|whoami|uname|ps"
    "|diff|cmp|nl|cut|tr|sort|jq|basename|dirname|realpath|readlink|true|test|sleep|get-(childitem|content|location)"
)
_GIT_READERS = re.compile("status|log|diff|show|blame|grep|ls-files|ls-tree|rev-parse|rev-list|describe|shortlog")
_GIT_LISTS = re.compile(r"(branch|tag|remote|stash list)( (-[avr]+|--(list|all|show-current)))*")
_ADDRESS = r"(?:\d+|\$|/[^/\\]*/)"
_SED_PRINTS = re.compile(rf"(?:\s*(?:{_ADDRESS}(?:,\+?{_ADDRESS})?)?[pq=](?:;|$))+")
_AWK_ACTS = re.compile(r"system|getline|@|(?<!\|)\|(?!\|)|print.*>", re.DOTALL)
_WRITES = re.compile(r"-(delete|exec|execdir|ok|okdir|fls|fprint\w*)|--(output|pre)(=.*)?")
# The parser takes neither of these, and neither makes a command write.
_DISCARDS, _WILDCARDS = re.compile(r"\s2>&1|\s[12&]?>\s?/dev/null"), re.compile(r"[*?~]")


def only_reads(line: str) -> bool:
    """Say whether every command of a line is known to change nothing."""
    commands = plain_commands(_WILDCARDS.sub("x", _DISCARDS.sub("", line)))
    return commands is not None and all(map(_command_only_reads, commands))


def _command_only_reads(words: Words) -> bool:
    program, *rest = words
    if any(map(_WRITES.fullmatch, rest)) or (program in ("sort", "tree") and "-o" in rest):
        return False
    if program in ("sed", "awk"):
        return _only_prints(program, rest)
    if program != "git":
        return bool(_READERS.fullmatch(program.lower()))
    while rest and rest[0] in ("--no-pager", "-C"):
        rest = rest[2 if rest[0] == "-C" else 1 :]
    return bool(rest and (_GIT_READERS.fullmatch(rest[0]) or _GIT_LISTS.fullmatch(" ".join(rest))))


def _only_prints(program: str, words: list[str]) -> bool:
    """Say whether sed or awk runs one script that only prints, with no option to load another or edit a file."""
    while words and re.fullmatch("-[nEr]+|-e" if program == "sed" else "-F.*", words[0]):
        words = words[2 if words[0] == "-F" else 1 :]
    if not words or any(word.startswith("-") for word in words):
        return False
    return bool(_SED_PRINTS.fullmatch(words[0])) if program == "sed" else not _AWK_ACTS.search(words[0])
