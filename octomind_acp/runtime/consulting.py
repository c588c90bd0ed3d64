"""Questions to a model that are no part of the conversation."""

from collections.abc import Callable

from octomind_acp.config.profiles import side_profile
from octomind_acp.core.messages import Text, UserMessage
from octomind_acp.core.model import Profile, Provider, Purpose, Request
from octomind_acp.core.record import record
from octomind_acp.runtime.kit import Kit


class Unheard:
    """A StreamSink that shows nothing."""

    def text(self, piece: str) -> None:
        pass

    def thought(self, piece: str) -> None:
        pass

    def retrying(self, why: str) -> None:
        pass


@record
class Consultant:
    """A session's Consult. `main` gives the profile of the conversation itself."""

    kit: Callable[[], Kit]
    main: Callable[[Kit], Profile]
    metered: Callable[[Kit, Purpose], Provider]

    async def __call__(self, purpose: Purpose, system: str, question: str) -> str:
        kit = self.kit()
        profile = side_profile(kit.config.settings, purpose, self.main(kit).name)
        return await put_question(self.metered(kit, purpose), profile, kit.redact, purpose, system, question)


async def put_question(
    provider: Provider, profile: Profile, redact: Callable[[str], str], purpose: Purpose, system: str, question: str
) -> str:
    request = Request(profile, system, [UserMessage((Text(redact(question)),), purpose)])
    return redact((await provider.stream(request, Unheard())).message.text)
