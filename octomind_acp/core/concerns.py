"""Why a path deserves a second look, in the words that every front end uses when it asks."""

from octomind_acp.core.tool import Zone

CONCERNS: dict[Zone, str] = {
    "outside": "This path is outside the workspace",
    "secret": "This path may hold secrets",
    "guarded": "This path can make git, an editor or an agent run code",
}
