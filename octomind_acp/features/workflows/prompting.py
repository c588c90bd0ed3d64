"""Makes a step's prompt. What is put in is never searched for `{{names}}`, and only an output for `<context>`."""

import os
import re
from collections.abc import Collection, Mapping

from octomind_acp.core.errors import ToolError, UserError
from octomind_acp.core.quoting import tagged
from octomind_acp.features.workflows.facts import StepFacts
from octomind_acp.features.workflows.workflow import VARIABLE, Plain
from octomind_acp.host.threads import offload_if_large
from octomind_acp.host.workspace import ResolvedPath, Workspace
from octomind_acp.services.subagents.spec import SubagentSpec
from octomind_acp.tools.paging import page

LONGEST_PROMPT = 2_000_000  # characters
MOST_FILES, MOST_FILE_TEXT = 30, 200_000  # for one prompt
_MOST_LOOKUPS = 500
_CONTEXT = re.compile(r"<context>([^<]*)</context>")
_REFERENCE = re.compile(r"(.{1,500}?)(?::(\d{1,9})(?:[:-](\d{1,9}))?)?")


class Prompter:
    """For one prompt."""

    def __init__(self, workspace: Workspace, facts: StepFacts, brief: SubagentSpec, label: str) -> None:
        self._workspace, self._facts, self._brief, self._label = workspace, facts, brief, label
        self._lookups = self._files = self._file_text = self._length = 0

    async def fill(self, step: Plain, outputs: Mapping[str, str], typed: Collection[str]) -> str:
        values = {**await self._facts.values(step.prompt, self._brief), **outputs}
        from_steps = outputs.keys() - typed
        parts = []
        for number, piece in enumerate(_CONTEXT.split(step.prompt)):
            if number % 2 == 0:
                parts.append(await self._substitute(piece, values, from_steps))
            elif "<" in (body := await self._substitute(piece, values, ())):  # it frames text, and lists no files
                parts.append(f"<context>{await self._substitute(piece, values, from_steps)}</context>")
            else:
                parts.append(await self._context(body))
        return "".join(parts)

    async def relay(self, output: str) -> str:
        """A step's output, with the files that it points to."""
        pieces = _CONTEXT.split(output)
        return "".join([await self._context(piece) if number % 2 else piece for number, piece in enumerate(pieces)])

    async def _substitute(self, template: str, values: Mapping[str, str], from_steps: Collection[str]) -> str:
        parts, end = [], 0
        for found in VARIABLE.finditer(template):
            name = found["name"]
            value = values[name] if name else found[0][2:-2]
            self._length += len(value)
            if self._length > LONGEST_PROMPT:
                raise UserError(f"The prompt of step {self._label} is over {LONGEST_PROMPT:,} characters, the limit.")
            parts += [template[end : found.start()], await self.relay(value) if name in from_steps else value]
            end = found.end()
        return "".join([*parts, template[end:]])

    async def _context(self, body: str) -> str:
        lines = [await self._line(line) for line in body.split("\n")]
        return "<context>" + "\n".join(lines) + "</context>"

    async def _line(self, line: str) -> str:
        """A line that names no file stays as it is."""
        if self._lookups >= _MOST_LOOKUPS or not (found := _REFERENCE.fullmatch(line.strip())):
            return line
        self._lookups += 1
        name, start, end = found[1], int(found[2] or 0), int(found[3] or found[2] or 0)
        try:
            place = self._workspace.locate(os.path.join(self._brief.workdir, os.path.expanduser(name)))
            if place.zone != "workspace" or self._facts.guarded(name, place.real):
                raise ToolError("it may not be read without asking")
            if not os.path.isfile(place.real):
                return line
            return tagged("file", await self._read(place, start, end), path=name)
        except (ToolError, OSError) as cause:
            return f"{line} [not included: {cause}]"

    async def _read(self, place: ResolvedPath, start: int, end: int) -> str:
        if self._files >= MOST_FILES or self._file_text >= MOST_FILE_TEXT:
            raise ToolError("this prompt has no room for more files")
        self._files += 1
        text = (await self._workspace.snapshot(place)).require_text(place).text
        lines, _ = await offload_if_large(len(text), lambda: page(text, start, end))
        self._file_text += len(lines)
        return lines
