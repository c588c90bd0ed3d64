"""Decides from a variable's name and the shape of its value which parts of it are secret."""

import re
from typing import Literal
from urllib.parse import unquote

from octomind_acp.core.redaction import SHORTEST_KEY, Secret

# A "weak" secret could also be ordinary text, so it is masked only after its name. A "strong" one is masked anywhere.
Verdict = Literal["ordinary", "weak", "strong"]

_SHORTEST_WEAK, _SHORTEST_STRONG, _LONGEST_WEAK, _LONGEST = 4, 8, 512, 4096
_SHORTEST_UNNAMED = 24  # of a token that only its prefix gives away
_LONGEST_NAME = 128  # or placeholder

# The patterns are compiled when they are first used, since a start needs few of them.
# These three are matched against a name's words, in upper case and joined by "_".
_SECRET_NAME = (
    r"(?:PASSWORD|PASSWD|PASSPHRASE|SECRET|TOKEN|CREDENTIAL|(?:^|_)(?:PASS|PHRASE|MNEMONIC)|_PWD?"
    r"|(?:API|ACCESS|SECRET|PRIVATE|SIGNING|ENCRYPTION|MASTER|LICENSE|ACCOUNT|AUTH)_?KEY)S?"
    r"(?:_?\d++|_(?:BASE|PROD|PRODUCTION|STAGING|DEV|TEST|LIVE|OLD|NEW|VALUE))*$"
)
_POSSIBLY_SECRET_NAME = (
    r"(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIAL|(?:^|_)(?:PASS|AUTH|AUTHORIZATION|PAT|SALT|JWT|SIG|COOKIE)"
    r"|^(?:BW|OP)_SESSION)S?(?:_|$)"
)
_PUBLIC_NAME = (
    r"(?:_(?:FILE|PATH|DIR|NAME|ARN|SOCK|HOST|DOMAIN|VERSION|FINGERPRINT|ADDRESS)|(?<!SECRET)(?<!ACCESS_KEY)_ID"
    r"|_(?:ALG|ALGO|ALGORITHM|CURVE|CIPHER|ENCODING|TYPE|MODEL|EXPIRY|EXPIRES_IN|TTL|TIMEOUT|LIFETIME)"
    r"|(?:PUBLIC|PUBLISHABLE|SITE|GPG)_KEY)$"
)
_PLACEHOLDER = (
    r"(?i)(?:[a-z]{2,4}[-_])?(?:your|change[-_ ]?(?:me|this|it)|replace|insert|enter[-_ ]|placeholder|example|dummy"
    r"|todo|not[-_ ](?:needed|set|used|required|a[-_ ]))[a-z_ -]*"
    r"|[a-z_ -]*(?:[-_ ]here|placeholder|change[-_ ]?me)|change[-_]?me\d*!?"
    r"|(?:[a-z]+[-_])*(?:[x*.][-_]?){3,}|<.*>|\{\{.*\}\}|\[[a-z_ -]*\]|\$\{.*\}|\$\(.*\)|(?-i:\$[A-Z_]+)|%\w+%"
    r"|true|false|yes|no|on|off|none|null|include|omit|same-origin|required|optional|enabled|disabled|default|local"
    r"|(?:my|test)?[-_]?(?:password|pass|secret|token|key|api[-_]?key|secret[-_]?key)"
    r"|postgres(?:ql)?|mysql|mariadb|mongo|redis|root|admin|guest|user|minioadmin|test(?:ing)?|dev(?:elopment)?|\d{1,5}"
)
_PATH = (
    r"(?:~|\.\.?|[A-Za-z]:|\$\w+|\$\{\w+\})[/\\].*|/(?:[a-z_.-]{2,}|Users|Volumes|Library)(?:/[^+=]*)?"
    r"|[\w./\\ -]+\.(?:pem|key|crt|pub|p8|p12|pfx|jks|json|ya?ml|toml|txt|gpg)"
)
_URL = r"[A-Za-z][\w+.:-]{0,40}://"
_LOGIN = r"://([^\s/:@]*)(?::([^\s/]+))?@"
_GO_LOGIN = r"([\w.-]+:)(\S+)@(?:tcp|unix)\("  # the MySQL driver's address, which has no scheme
_BEARER = r"(?i)\b(?:bearer|basic)(?: |%20)([\w.+/=~-]{8,})"
_HEADER_OR_MEMBER = r'(?m)(?:^|")([\w-]{1,60})"?: ?"?([^"\n]+)'  # `Name: value`, or "name": "value" in JSON
_FIELD = r"(?:^|[?&;,\s])([\w-]{1,60})=([^&;\s]+)"
_ISSUED_TOKEN = (
    r"(?:gh[pousr]_|github_pat_|glpat-|sk-|[sr]k_(?:live|test)_|xox[a-z]-|whsec_|hf_|npm_|pypi-|AIza|SG\.|hvs\.)"
    r"[\w.-]{10,}"
)
_ASSIGNING = ("=", '="', "='", ": ", ': "', "': '", '": "')  # as shells, YAML, Python and JSON print a variable
_PIECE = r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+"
_CODE = r"(?s)[\w.]{3,}[(\[].*[)\]];?|.*\n.*|.*(?:; | \| | && |\$\().*"
_JSON_SYNTAX = r'"[,:}\]]|[,:{\[]"|^"|["\\]$'
# Sentences and statements have these words, and generated passphrases do not.
_COMMON_WORD = (
    r"(?i)\b(?:a|an|the|and|or|not|no|never|always|all|do|is|are|be|to|of|in|on|for|from|with|this|that|it|you|if|as"
    r"|import|return|def|class|const|function|public|private|static|async|await|new|rm|git|sudo|error)\b"
)


def judge(name: str, value: str, own: bool = True) -> Verdict:
    """Say whether a variable's whole value is a secret.

    `own` is true of the user's variables. Anyone may have written a project's, so they get less benefit of the doubt.
    """
    words = re.sub(r"[^A-Za-z0-9]+|(?<=[a-z])(?=[A-Z])", "_", name[-_LONGEST_NAME:]).upper().strip("_")
    named, issued = re.search(_SECRET_NAME, words), re.fullmatch(_ISSUED_TOKEN, value)
    suspect = named or re.search(_POSSIBLY_SECRET_NAME, words)
    if not (value and (suspect or issued)):  # true of most variables, which spares compiling the other patterns
        return "ordinary"
    if is_placeholder(value) or re.match(_URL, value) or re.fullmatch(_PATH, value):
        return "ordinary"
    if issued and (named or (len(value) >= _SHORTEST_UNNAMED and _looks_random(value))):
        return "strong"
    if re.search(_PUBLIC_NAME, words) or not suspect:
        return "ordinary"
    if _looks_random(value):
        return "strong" if own or not re.search(r"\s|^[a-z_.]{4,}\(.*\)", value) else "weak"
    if not named or (not own and re.fullmatch(_CODE, value)):
        return "ordinary"
    return "strong" if _looks_like_password(value, own) else "weak"


def is_placeholder(value: str) -> bool:
    """Say whether a value only stands for a secret, or is a default that everybody knows."""
    return len(value) <= _LONGEST_NAME and bool(re.fullmatch(_PLACEHOLDER, value))


def secrets_in(name: str, value: str, own: bool = True, written_after: str = "") -> set[Secret]:
    """List what to mask for a variable: its value, or the secret parts of a URL or a connection string.

    `written_after` is the text before the value in its file, such as `NAME = "`.
    """
    value = value.strip() if own else value.strip()[:_LONGEST]
    verdict = judge(name, value, own)
    found = _masked(verdict, value, {written_after or f"{name}=", *(name + sign for sign in _ASSIGNING)})
    if verdict != "ordinary" or ("WEBHOOK" in name.upper() and re.match(_URL, value)):
        # A key of several lines, or one in a list, is often shown apart from the rest.
        parts = re.findall(r"[\w+=-]{20,}" if re.match(_URL, value) else r"[\w+/=-]{20,}", value.replace("\\n", "\n"))
        found |= {Secret(part) for part in parts if _looks_random(part)}
    for user, password in re.findall(_LOGIN, value):
        for form in {password or user, unquote(password or user)}:
            login = judge("PASSWORD" if password else "KEY", form, own) if password != user else "ordinary"
            found |= _masked(login, form, {f"://{user}:"})
    if dsn := re.match(_GO_LOGIN, value):
        found |= _masked(judge("PASSWORD", dsn[2], own), dsn[2], {dsn[1]})
    found |= {Secret(token) for token in re.findall(_BEARER, value) if _looks_random(token)}
    for field, text in re.findall(_HEADER_OR_MEMBER, value):
        found |= {each for each in secrets_in(field, text, own) if not each.label} if ":" not in text else set()
    for field, text in re.findall(_FIELD, value):
        found |= _masked(judge(field, text, own), text, {f"{field}="})
    return found if own else {each for each in found if not re.search(_JSON_SYNTAX, each.label + each.value)}


def _masked(verdict: Verdict, value: str, labels: set[str]) -> set[Secret]:
    if verdict == "strong":
        return {Secret(value)}
    if verdict == "weak" and _SHORTEST_WEAK <= len(value) <= _LONGEST_WEAK:
        return {Secret(value, label) for label in (each[-_LONGEST_NAME:] for each in labels)}
    return set()


def _looks_random(value: str) -> bool:
    """Say whether a part of the value was made by a generator, and not from words."""
    if len(value) < _SHORTEST_STRONG or not re.search("[A-Za-z]", value):
        return False
    if re.search(r"\d{9}", value) or re.fullmatch(r"(?i)[\da-f-]{16,}", value):
        return True
    for run in re.findall(r"[A-Za-z\d]{8,}", value):
        pieces = len(re.findall(_PIECE, run))
        if (pieces >= 4 and len(run) <= 3 * pieces) or re.search(r"[b-df-hj-np-tv-xz]{7}|[B-DF-HJ-NP-TV-XZ]{9}", run):
            return True
        if len(run) >= 20 and re.search(r"\d.*\d.*\d", run):
            return True
    return False


def _looks_like_password(value: str, own: bool) -> bool:
    """Say whether a value that a person chose is unlikely to turn up as a word, a name or a sentence."""
    if not _SHORTEST_STRONG <= len(value) <= _LONGEST_WEAK or not re.search(r"[^\W\d]", value):
        return False
    if own:
        is_identifier = re.fullmatch(r"[a-z]+(?:_[a-z]+){1,2}", value)
        return not is_identifier and (len(value) >= SHORTEST_KEY or not value.isalpha())
    if len(value) >= 16 and re.fullmatch(r"[^\W_]+(?:(?:-[^\W_]+){2,}|(?: [^\W_]+){3,})|[a-z]{16,}", value):
        return not re.search(_COMMON_WORD, value)
    return " " not in value and bool(re.search(r"\d{4}|[!@#$%^&*].*\d|\w[!@#$%^&*]|^[\w-]{8,}[\d!]$", value))
