"""The streamable HTTP and SSE transports. The SDK follows a redirect only within the server's origin."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio.to_thread
import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from octomind_acp.core.version import VERSION
from octomind_acp.features.mcp.child import LARGEST_MESSAGE, TransportStreams
from octomind_acp.features.mcp.launch import Launch
from octomind_acp.host.network import is_loopback

_TIMEOUT = httpx2.Timeout(30, read=None)  # an idle stream may stay silent, and each call has a limit of its own


class Web:
    """One connection to a server's URL."""

    def __init__(self, launch: Launch, auth: httpx2.Auth | None) -> None:
        self._launch, self._auth = launch, auth
        self._refusal = ""

    def trouble(self) -> str:
        """The status of the latest refused request, which the SDK's errors leave out."""
        return self._refusal

    @asynccontextmanager
    async def open(self) -> AsyncIterator[TransportStreams]:
        url, limit = self._launch.url, LARGEST_MESSAGE
        client = await anyio.to_thread.run_sync(self._client)  # reading the CA store takes 20 ms
        if self._launch.transport == "sse":
            async with sse_client(
                url, httpx_client_factory=lambda *_, **__: client, max_sse_event_size=limit
            ) as streams:
                yield streams
            return
        async with (
            client,
            streamable_http_client(url, http_client=client, max_sse_event_size=limit) as streams,
        ):
            yield streams

    def _client(self) -> httpx2.AsyncClient:
        headers = httpx2.Headers({"user-agent": f"octomind-acp/{VERSION}"})
        headers.update(dict(self._launch.headers))
        return httpx2.AsyncClient(
            headers=headers,
            auth=self._auth,
            timeout=_TIMEOUT,
            trust_env=not is_loopback(httpx2.URL(self._launch.url).host),
            event_hooks={"response": [self._note]},
        )

    async def _note(self, response: httpx2.Response) -> None:
        # A streamable server may refuse the optional GET, and the DELETE at the end.
        if response.request.method == "POST" or self._launch.transport == "sse":
            self._refusal = "" if response.is_success else f"HTTP {response.status_code} {response.reason_phrase}"
