"""Shorthand for the tests of the file tools: one call a turn."""

from dataclasses import dataclass

from harness import call


@dataclass
class Outcome:
    text: str  # what the model was told
    card: dict
    asked: bool

    @property
    def failed(self):
        return self.card["status"] == "failed"

    @property
    def diff(self):
        (diff,) = self.card["diffs"]
        return diff.get("oldText"), diff["newText"]


class Files:
    """Has the model call a tool, in the editor's session."""

    def __init__(self, editor, model):
        self.editor, self.model = editor, model

    async def call(self, tool, /, **arguments):
        self.model.script(call(tool, **arguments), "Done.")
        turn = await self.editor.prompt("Go")
        return Outcome(self.model.requests[-1].tool_results[-1], turn.calls[0], bool(turn.permissions))

    async def view(self, path=".", **arguments):
        return await self.call("view", path=path, **arguments)

    async def replace(self, path, old, new, **more):
        return await self.call("text_editor", command="str_replace", path=path, old_text=old, new_text=new, **more)

    async def create(self, path, content):
        return await self.call("text_editor", command="create", path=path, content=content)

    async def delete(self, path):
        return await self.call("text_editor", command="delete", path=path)

    def while_asking(self, act):
        """Do something each time approval is pending, then give it."""

        def answer(_):
            act()
            return "allow_once"

        self.editor.answer = answer


def lay_out(folder, contents):
    for name, content in contents.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
