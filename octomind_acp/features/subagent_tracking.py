"""Records what subagents do, and keeps them from overwriting each other's work."""

from functools import partial

from octomind_acp.context import FeatureContext
from octomind_acp.core.feature import Feature
from octomind_acp.services.subagents.activity import record_calls
from octomind_acp.services.subagents.write_tracker import Writer


def build_activity(ctx: FeatureContext) -> Feature:
    """Note a subagent's commands in its own activity and in that of each subagent above it."""
    activities = [link.activity for link in ctx.ancestors]
    return Feature(wrap_tool=partial(record_calls, activities) if activities else None)


def build_write_conflicts(ctx: FeatureContext) -> Feature:
    """Refuse an edit of a file that another agent has changed and this one has not seen."""
    writer = Writer(ctx.session_id, ctx.workspace.seen, [link.activity for link in ctx.ancestors])
    return Feature(wrap_tool=partial(ctx.pool.writes.watch, writer))
