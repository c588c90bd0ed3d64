"""Recognises text that holds a credential."""

import re

from octomind_acp.core.redaction import MARKER, Redactor

_VARIABLE = r"\$(?:[{(]|[A-Z_][A-Z0-9_]*\b|[a-z_]+\d?\b)"
_STAND_IN = rf"(?:{_VARIABLE}|[<{{*%]|[A-Z0-9]+_[A-Z0-9_]+\b)"
_NAME = (
    r"(?i:password|passwd|passphrase|(?<=[_.-])(?:pass|pwd)|secret|token|api[ _-]?key"
    r"|(?:access|secret|private|signing|encryption|master)[ _-]?key(?:_base)?)"
)
_SHAPES = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY"
    r"|\b(?:sk|rk|pk_live|xai|gsk|hf|npm|pypi|glpat|gh[pousr]|github_pat|xox[a-z]|whsec|dop_v1)[-_]"
    r"(?=[\w-]{0,200}(?:\d|[a-z][A-Z]))(?=[\w-]{0,60}[A-Za-z0-9]{12})[\w-]{16}"
    r"|\b(?:AKIA|ASIA)[0-9A-Z]{16}\b|\bAIza[\w-]{30}|\beyJ[\w-]{8,2000}\.eyJ|hooks\.slack\.com/services/\w+/"
    r"|://[^\s/:@]{0,100}:(?![$<{*])[^\s/@]{3,200}@"
    r"|\b(?i:bearer|basic) (?=[\w.+/=-]{0,200}\d)[\w.+/=-]{16}"
    rf"|\b(?:mysql|mariadb)\w{{0,9}} (?:[^\n]{{0,200}} )?-p[\"']?(?!{_STAND_IN})[^\s\"'`]{{4}}"
    rf"|\bcurl (?:[^\n]{{0,300}} )?(?:-u ?|--user[ =])[\"']?[^\s:]{{1,100}}:(?!{_STAND_IN})[^\s\"'`]{{4}}"
    # A value counts when it has letters and digits, and is neither a variable's name, a path nor code.
    rf"|(?:--(?:\w{{1,20}}-)?{_NAME} "
    rf"|{_NAME}(?:_(?!FILE|PATH|URL|NAME)[A-Z0-9_]{{1,30}})?[\"'`]?"
    r"(?:[ \t]{0,9}[:=][ \t]{0,9}|(?: (?:for|of|on|to)(?: \S{1,40}){1,3})?(?: is:?|:) ))[\"'`]?"
    rf"(?!{_STAND_IN}|[/~.]|[\w.]{{1,80}}[(\[]|\w+-\w+\b[ ,.])"
    r"(?=\S{0,200}\d)(?=\S{0,200}[A-Za-z])[^\s\"'`]{7}"
)


def holds_secret(text: str, redact: Redactor) -> bool:
    """Say whether a text holds a credential, or had one masked, since what is left is about that credential."""
    return MARKER in redact(text) or bool(_SHAPES.search(text))
