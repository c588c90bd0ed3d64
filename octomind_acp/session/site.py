"""What the features of one kit share."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import field

from octomind_acp.config.loading import Config
from octomind_acp.core.feature import Feature
from octomind_acp.core.interfaces import State
from octomind_acp.core.record import record
from octomind_acp.core.redaction import Redactor
from octomind_acp.host.workspace import Workspace
from octomind_acp.sandbox.policy import Sandbox
from octomind_acp.semantic.embedder import Embedder


@record
class Site:
    """What the features of one kit work with."""

    config: Config
    workspace: Workspace
    redact: Redactor
    own_env: dict[str, str] = field(repr=False)  # the user's, less the keys, for every child process
    sandbox: Sandbox
    embedder: Embedder
    workdir: Workspace  # that of the file tools and the shell, which for a child may begin in a folder of `workspace`
    undo: Feature  # these three are shared with children
    following: Callable[[], AbstractAsyncContextManager[None]]  # see `Undo.following`
    rules: State
    child: bool = False
