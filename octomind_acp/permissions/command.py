"""`/permissions`, which lists and revokes a project's grants."""

from collections.abc import Sequence

from octomind_acp.core.errors import UserError
from octomind_acp.core.markdown import bullets, code
from octomind_acp.permissions.grants import Grant
from octomind_acp.permissions.store import GrantStore

_USAGE = "To revoke: `/permissions revoke` with a number, `all`, or a part of the command or path."


def run_permissions(store: GrantStore, text: str) -> str:
    """Run `/permissions`, and return its answer in Markdown. Raises UserError."""
    match text.split(maxsplit=1):
        case [] | ["list"]:
            return _listing(store)
        case [verb, which] if verb.lower() == "revoke":
            chosen = _choose(store.read()[0], which)
            for grant in chosen:
                store.remove(grant)
            revoked = f"Revoked:\n\n{bullets(grant.describe() for grant in chosen)}\n\n" if chosen else ""
            return revoked + _listing(store)  # the numbers have moved
    raise UserError(f"`/permissions` lists what is always allowed. {_USAGE}")


def _listing(store: GrantStore) -> str:
    grants, faults = store.read()
    if not grants:
        return "\n\n".join(["Nothing is always allowed in this project.", *faults])
    aside = {each: " (only for sessions in that folder, so not this one)" for each in grants if each.scope == "trust"}
    aside.pop(store.trust, None)
    lines = "\n".join(f"{number}. {grant.describe()}{aside.get(grant, '')}" for number, grant in enumerate(grants, 1))
    return "\n\n".join([f"Always allowed in {code(str(store.project))}:", lines, _USAGE, *faults])


def _choose(grants: Sequence[Grant], which: str) -> Sequence[Grant]:
    if which.lower() == "all":
        return grants
    if which.isdecimal():
        found = [grant for number, grant in enumerate(grants, 1) if str(number) == which]
    else:
        text = which.strip("`") or which
        found = [each for each in grants if each.target == text] or [each for each in grants if text in each.target]
    if not found:
        raise UserError(f"No permission matches {code(which[:100])}. `/permissions` lists them.")
    return found
