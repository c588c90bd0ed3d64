"""The pack of memories that goes with each of the user's turns."""

from octomind_acp.core.events import Derived, Saved
from octomind_acp.core.messages import UserMessage
from octomind_acp.core.model import Provider, Request
from octomind_acp.features.memory.surroundings import Surroundings


class Packer:
    def __init__(self, around: Surroundings) -> None:
        self._around = around

    async def on_input(self, message: UserMessage) -> None:
        await self._around.store().refresh()

    async def before_request(self, request: Request) -> Request:
        return request

    def relay(self, provider: Provider) -> Provider:
        return provider

    def hears(self, event: Saved | Derived) -> None:
        pass

    def info(self) -> dict[str, str]:
        return {}

    async def close(self) -> None:
        pass
