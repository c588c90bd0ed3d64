"""The tools that read files, edit them and run commands."""

from octomind_acp.context import FeatureContext
from octomind_acp.core.feature import Feature
from octomind_acp.tools.shell.tool import SERVERS
from octomind_acp.tools.text_editor import TextEditor
from octomind_acp.tools.view import View


def build(ctx: FeatureContext) -> Feature:
    return Feature([View(ctx.workspace, ctx.env), TextEditor(ctx.workspace, ctx.redact), ctx.shell], servers=SERVERS)
