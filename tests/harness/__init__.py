"""What the tests stand on: a scripted model server, and an editor that drives the real process."""

from harness.editor import Editor, Turn
from harness.model import Model, Raw, Reply, call

__all__ = ["Editor", "Model", "Raw", "Reply", "Turn", "call"]
