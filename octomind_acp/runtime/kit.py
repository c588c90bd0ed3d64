"""Wires one session's tools, model gateway and prompt from the config as it stands."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from octomind_acp.config.loading import Config
from octomind_acp.core.hooks import Hooks
from octomind_acp.core.redaction import Redactor
from octomind_acp.core.seams import Frontend, State
from octomind_acp.core.tool import Tool
from octomind_acp.host.environment import child_environment, secret_values
from octomind_acp.host.workspace import Workspace
from octomind_acp.providers.gateway import Gateway
from octomind_acp.providers.http import Connections
from octomind_acp.providers.table import KEY_NAMES
from octomind_acp.tools.shell import Shell
from octomind_acp.tools.text_editor import TextEditor
from octomind_acp.tools.view import View

CHARACTERS_PER_TOKEN = 4


@dataclass(frozen=True)
class Kit:
    """All that depends on the config. A session gets a new one when the config changes."""

    config: Config
    redact: Redactor
    child_env: dict[str, str]
    gateway: Gateway
    workspace: Workspace
    shell: Shell
    tools: Sequence[Tool]
    hooks: Sequence[Hooks] = ()

    @property
    def result_limit(self) -> int:
        """Characters allowed to one tool result, and to the attachments of one prompt; 0 is no limit."""
        return self.config.settings.mcp_response_tokens_threshold * CHARACTERS_PER_TOKEN


def build_kit(config: Config, cwd: Path, frontend: Frontend, state: State, connections: Connections) -> Kit:
    settings = config.settings
    env = child_environment(config.env, config.file_env, KEY_NAMES, settings.shell.pass_env)
    workspace = Workspace(cwd, (), (config.data_dir, config.config_dir), frontend.files(settings.editor.files), state)
    shell = Shell(lambda: workspace.cwd, env, settings.shell.timeout_seconds, workspace.note_command_ran)
    redact = Redactor(secret_values(config.env, config.file_env, KEY_NAMES))
    return Kit(
        config,
        redact,
        env,
        Gateway(config.env, str(config.env_file), connections),
        workspace,
        shell,
        (View(workspace, env), TextEditor(workspace, redact), shell),
    )
