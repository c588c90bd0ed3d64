"""`/prompt`, which sends one of the user's saved prompts."""

from octomind_acp.context import FeatureContext
from octomind_acp.core.errors import UserError
from octomind_acp.core.feature import Command, CommandResult, Feature
from octomind_acp.core.markdown import bullets, code


def build(ctx: FeatureContext) -> Feature:
    prompts = ctx.settings.prompts
    listing = bullets(f"{code(saved.name)} {saved.description}".rstrip() for saved in prompts)
    listing = listing or "There are no saved prompts. Add `[[prompts]]` with a `name` and a `prompt` to your config."

    async def send(text: str) -> CommandResult:
        if not text:
            return CommandResult(listing)
        for saved in sorted(prompts, key=lambda saved: -len(saved.name)):  # a name may hold spaces
            name, rest = text[: len(saved.name)], text[len(saved.name) :]
            if name.lower() == saved.name.lower() and not rest[:1].strip():
                prompt = f"{saved.prompt}\n\n{rest.strip()}" if rest else saved.prompt
                return CommandResult(prompt=prompt, expanded=True)
        raise UserError(f"There is no saved prompt {code(text.split()[0])}.\n\n{listing}")

    return Feature(commands=[Command("prompt", "List your saved prompts, or send one", send, "[name] [more text]")])
