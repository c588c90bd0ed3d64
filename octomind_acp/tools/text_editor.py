"""The `text_editor` tool: turns a call's arguments into a write, a replacement or a deletion."""

import os
from collections.abc import Sequence
from functools import partial
from typing import ClassVar, Literal

from octomind_acp.core.codec import Json
from octomind_acp.core.errors import ToolError
from octomind_acp.core.redaction import Redactor
from octomind_acp.core.tool import PreparedCall, ToolSpec
from octomind_acp.host.text import UTF_8, Document
from octomind_acp.host.workspace import Workspace
from octomind_acp.tools.arguments import Arguments
from octomind_acp.tools.replacing import replace

_REPLACEMENT: Json = {
    "old_text": {"type": "string"},
    "new_text": {"type": "string"},
    "replace_all": {"type": "boolean"},
}

SPEC = ToolSpec(
    name="text_editor",
    description=(
        "Change one file. str_replace swaps `old_text` for `new_text`; prefer it for existing files, and view them "
        "first. `old_text` must match exactly, indentation included and without the `N|` prefixes, and only once "
        "unless `replace_all`; keep it short. For several changes to a file pass `edits`: applied in order, all or "
        "none. create writes a whole file from `content`, making its folders. delete removes a file. Write \\n; the "
        "file's own line endings are kept."
    ),
    parameters={
        "type": "object",
        "properties": {
            "command": {"type": "string", "enum": ["str_replace", "create", "delete"]},
            "path": {"type": "string"},
            "content": {"type": "string"},
            **_REPLACEMENT,
            "edits": {
                "type": "array",
                "items": {"type": "object", "properties": _REPLACEMENT, "required": ["old_text", "new_text"]},
            },
        },
        "required": ["command", "path"],
    },
    kind="edit",
)


class Replacement(Arguments):
    """One item of `edits`."""

    old_text: str
    new_text: str
    replace_all: bool = False


class EditorArguments(Arguments):
    """The parameters of all three commands."""

    by_action: ClassVar = {
        "create": ("path", "content"),
        "str_replace": ("path", "old_text", "new_text", "replace_all", "edits"),
        "delete": ("path",),
    }

    command: Literal["create", "str_replace", "delete"]
    path: str
    content: str | None = None
    old_text: str | None = None
    new_text: str | None = None
    replace_all: bool = False
    edits: tuple[Replacement, ...] = ()

    def replacements(self) -> Sequence[Replacement]:
        if self.edits and (self.old_text or self.new_text or self.replace_all):
            raise ToolError("With `edits`, give `old_text`, `new_text` and `replace_all` inside each edit only.")
        if self.edits:
            return self.edits
        if self.old_text is None or self.new_text is None:
            raise ToolError("str_replace needs `old_text` and `new_text`, or `edits`.")
        return [Replacement(old_text=self.old_text, new_text=self.new_text, replace_all=self.replace_all)]


class TextEditor:
    """Plans changes to the files of one workspace."""

    spec = SPEC

    def __init__(self, workspace: Workspace, redact: Redactor) -> None:
        self._workspace = workspace
        self._redact = redact

    def plan(self, arguments: Json) -> PreparedCall:
        from octomind_acp.tools.changes import Deletion, Edit  # 4 ms off the start

        if arguments.get("command") == "undo_edit":
            raise ToolError("There is no undo_edit. Reverse the change with str_replace.")
        if arguments.get("check"):  # octofs runs this as a command after the edit
            raise ToolError("`check` is not supported, and nothing was changed. Edit without it, then use the shell.")
        given = EditorArguments.model_validate(arguments | {"check": None})
        if os.path.basename(given.path) in ("", ".", ".."):
            raise ToolError(f"{given.path!r} names a directory, not a file. To make one, create a file in it.")
        place = self._workspace.locate(given.path, follow=given.command != "delete")
        if given.command == "str_replace":
            return Edit(self._workspace, place, partial(_replace_each, given.replacements()), self._redact, whole=False)
        if given.command == "delete":
            return Deletion(self._workspace, place)
        if given.content is None:
            raise ToolError("create needs `content`.")
        return Edit(self._workspace, place, partial(_overwrite, given.content), self._redact, whole=True)


def _replace_each(replacements: Sequence[Replacement], document: Document) -> Document:
    for number, each in enumerate(replacements, 1):
        try:
            document = replace(document, each.old_text, each.new_text, each.replace_all)
        except ToolError as error:
            if len(replacements) == 1:
                raise
            raise ToolError(f"Edit {number} of {len(replacements)} failed, so none was made. {error}") from None
    return document


def _overwrite(content: str, document: Document) -> Document:
    given = Document.of(content)
    # A model that spells out CRLF wants it.
    body = given.body if "\r\n" in content else document.rewritten(given.body).body
    return Document(body, document.bom or (given.bom and document.encoding == UTF_8), document.encoding)
