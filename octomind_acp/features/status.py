"""`/status`: the specialists, jobs and monitors of a session."""

import time

from octomind_acp.context import FeatureContext
from octomind_acp.core.errors import UserError
from octomind_acp.core.events import JobChanged
from octomind_acp.core.feature import Command, CommandResult, Feature
from octomind_acp.core.markdown import bullets, code
from octomind_acp.core.sizing import duration
from octomind_acp.services.jobs import Jobs

_VIEWS = ("agents", "jobs", "monitors")
_LISTED = 50


def build(ctx: FeatureContext) -> Feature:
    def details(job: JobChanged) -> dict[str, str]:
        elapsed = duration((job.ended or time.time()) - job.began)
        return {"State": job.state, "Time": elapsed} | {k: code(v) for k, v in ctx.jobs.details(job.id).items() if v}

    def line(job: JobChanged) -> str:
        summary = ", ".join(f"{label.lower()} {value}" for label, value in details(job).items())
        return f"{code(job.id)} {code(' '.join(job.label.split())[:80])}: {summary}"

    async def status(text: str) -> CommandResult:
        view, _, job_id = (part.strip() for part in " ".join(text.split()).partition(" "))
        if view and view.lower() not in _VIEWS:
            raise UserError(f"/status takes one of {', '.join(_VIEWS)}, and then an id if you want just one.")
        jobs = [job for job in ctx.jobs.jobs.values() if not view or f"{job.kind}s" == view.lower()]
        if job_id:
            if not (job := next((each for each in jobs if each.id == job_id), None)):
                raise UserError(f"There is no {code(job_id[:100])}. `/status {view}` lists the ids.")
            lines = {job.kind.capitalize(): code(job.id), "Work": code(job.label)} | details(job)
            return CommandResult(bullets(f"{label}: {value}" for label, value in lines.items()))
        active = [job for job in jobs if job.state == "running"]
        ended = [job for job in jobs if job.state != "running"][-_LISTED:] if view else []
        more = "" if view else "\n\nEnded ones too: " + ", ".join(f"`/status {each}`" for each in _VIEWS)
        return CommandResult(f"{len(active)} active.\n\n{bullets(map(line, active + ended))}".rstrip() + more)

    hint = f"[{'|'.join(_VIEWS)}] [ID]"
    command = Command("status", "Show what runs in the background", status, hint, live=True)
    return Feature(commands=[command], pinned=lambda: _running(ctx.jobs))


def _running(jobs: Jobs) -> str:
    running = [job for job in jobs.jobs.values() if job.state == "running"]
    lines = bullets(f"{job.kind} {job.id}: {' '.join(job.label[:200].split())}" for job in running)
    return lines and f"Still running. Each result will come as a message:\n{lines}"
