"""Trusts a project, and reads what the agent asked about it."""

from harness.processes import run_octomind


def trust(env, project, *flags):
    return run_octomind("trust", *flags, cwd=project, env=env, capture_output=True, check=True).stdout


def asked(turn):
    return [question["toolCall"] for question in turn.permissions if question["toolCall"]["kind"] == "other"]
