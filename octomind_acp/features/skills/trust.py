"""Describes the `validate` scripts of skills for the trust question."""

from pathlib import Path

from octomind_acp.core.trust import TrustItem, digest_of
from octomind_acp.permissions.pinned_script import PinnedScript
from octomind_acp.permissions.script_trust import digest_of_files, script_with_helpers, text_of_files

# Those scripts are the user's own or a tap's, so what is trusted is that they may run in this project.
OTHER_VALIDATORS = TrustItem(
    "validators", "whatever the validate scripts of your skills run here, such as its build", digest_of("validators")
)


def validator_item(script: Path, project: Path) -> TrustItem:
    """Describe the script of one of the project's skills, as it is now."""
    files = script_with_helpers(PinnedScript.of(script), project)
    name = script.relative_to(project).as_posix()
    return TrustItem(name, name, digest_of_files(files), text_of_files(files, project))
