"""The process's HTTP connections to providers. No other module touches httpx."""

from __future__ import annotations

import math
import sys
from collections.abc import AsyncIterable, Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, cast
from urllib.parse import urlsplit

import anyio

from octomind_acp.core.errors import ConfigError
from octomind_acp.core.version import VERSION
from octomind_acp.providers.failures import Failure

if TYPE_CHECKING:
    import httpx

LARGEST_ERROR = 64 * 2**10
_LARGEST_FETCH = 16 * 2**20
_FETCH_SECONDS = 20.0
_CONNECT_SECONDS = 30.0
_IDLE_SECONDS = 120.0  # httpx's own 5 s would put a new TLS handshake after every approval or test run
_DRAIN_SECONDS = 0.25
_HEADERS = {
    "content-type": "application/json",
    "accept": "text/event-stream",
    "accept-encoding": "identity",
    "user-agent": f"octomind-acp/{VERSION}",
}

Consumer = Callable[[bytes], bool]  # takes a chunk of the body, and says whether the reply is now whole


class Connections:
    """Keeps connections alive between requests, for all sessions. Holds no key."""

    def __init__(self) -> None:
        self._clients: dict[tuple[bool, bool], httpx.AsyncClient] = {}
        self._routes: dict[str, tuple[httpx.AsyncClient, httpx.URL]] = {}

    def prepare(self, url: str) -> tuple[httpx.AsyncClient, httpx.URL]:
        """Load and build what a request to `url` needs, without touching the network."""
        if url not in self._routes:
            # Otherwise httpx loads its own command line, with rich and click: 40-55 ms.
            sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
            import httpx  # 50 ms that opening a session need not wait for

            try:
                target = httpx.URL(url)
            except (httpx.InvalidURL, ValueError):
                raise ConfigError("The host name in the provider's *_API_URL is not valid.") from None
            kind = (target.scheme == "https", _is_loopback(urlsplit(url).hostname or ""))
            if kind not in self._clients:
                self._clients[kind] = _new_client(*kind)
            self._routes[url] = self._clients[kind], target
        return self._routes[url]

    async def post(self, url: str, headers: Mapping[str, str], body: bytes, silence: float, consume: Consumer) -> None:
        """Hand the answer's body to `consume` as it arrives. Raises Failure. A `silence` of 0 waits for ever."""
        await self._send("POST", url, headers, body, silence, consume)

    async def fetch(self, url: str, headers: Mapping[str, str], body: bytes | None = None) -> bytes:
        """A short answer, whole: to a GET, or to a POST of `body`. Raises Failure."""
        answer = bytearray()

        def collect(chunk: bytes) -> bool:
            answer.extend(chunk)
            if len(answer) > _LARGEST_FETCH:
                raise Failure(f"sent more than {_LARGEST_FETCH >> 20} MiB")
            return False

        with anyio.move_on_after(_FETCH_SECONDS):
            method = "GET" if body is None else "POST"
            await self._send(method, url, {"accept": "application/json", **headers}, body or b"", 0, collect)
            return bytes(answer)
        raise Failure(f"did not answer at {{address}} within {_FETCH_SECONDS:g} s", passing=True)

    async def _send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes, silence: float, consume: Consumer
    ) -> None:
        client, target = self.prepare(url)
        import httpx  # loaded by `prepare`

        timeout = httpx.Timeout(silence or None, connect=min(silence or math.inf, _CONNECT_SECONDS))
        request = httpx.Request(
            method, target, headers={**_HEADERS, **headers}, content=body, extensions={"timeout": timeout.as_dict()}
        )
        try:
            response = await client.send(request, stream=True)
            try:
                if not response.is_success:
                    raise await _refusal(response)
                await _read(response, consume)
            finally:
                with anyio.CancelScope(shield=True):
                    await response.aclose()
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                what = "has a certificate that is not trusted (SSL_CERT_FILE can name your own CA)"
                raise Failure(what, str(error)) from None
            raise Failure("could not be reached at {address}", str(error) or "timed out", passing=True) from None
        except httpx.TimeoutException:
            raise Failure(f"sent nothing for {silence:g} s (request_timeout_seconds)", passing=True) from None
        except (httpx.RequestError, OSError) as error:  # httpcore lets a TLS error in mid-stream through
            raise Failure("dropped the connection", str(error), passing=True) from None

    async def aclose(self) -> None:
        self._routes.clear()
        while self._clients:
            await self._clients.popitem()[1].aclose()


def _is_loopback(host: str) -> bool:
    from ipaddress import ip_address  # 1 ms; httpx has loaded it by now

    try:
        return ip_address(host).is_loopback or ip_address(host).is_unspecified
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def _new_client(secure: bool, loopback: bool) -> httpx.AsyncClient:
    import ssl

    import httpx

    try:
        # Plain HTTP gets a context that trusts nobody, which saves reading the CA store.
        context = httpx.create_ssl_context() if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    except OSError as error:
        raise ConfigError(f"The certificates in SSL_CERT_FILE or SSL_CERT_DIR cannot be loaded: {error}") from None
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=_IDLE_SECONDS)
    try:
        return httpx.AsyncClient(verify=context, trust_env=not loopback, limits=limits, follow_redirects=False)
    except (ImportError, ValueError, httpx.InvalidURL):  # their text may quote the proxy's password
        raise ConfigError(
            "HTTPS_PROXY, HTTP_PROXY, ALL_PROXY or NO_PROXY holds a value that cannot be used. "
            "A proxy is an http or https URL; socks5 also needs `pip install socksio`."
        ) from None


async def _read(response: httpx.Response, consume: Consumer) -> None:
    import httpx

    # The bare stream skips two generators and a buffer for each chunk.
    encoded = "content-encoding" in response.headers
    chunks = aiter(response.aiter_bytes() if encoded else cast(AsyncIterable[bytes], response.stream))
    async for chunk in chunks:
        if consume(chunk):
            break
    # Only a body read to its end leaves the connection fit for reuse, but a whole reply must not hang on that.
    with anyio.move_on_after(_DRAIN_SECONDS), suppress(httpx.RequestError, OSError):
        async for _ in chunks:
            pass


async def _refusal(response: httpx.Response) -> Failure:
    import httpx

    body = bytearray()

    def collect(chunk: bytes) -> bool:
        body.extend(chunk[: LARGEST_ERROR - len(body)])
        return len(body) >= LARGEST_ERROR

    with suppress(httpx.RequestError, OSError):  # the status still stands when its explanation is cut
        await _read(response, collect)
    status = response.status_code
    text = body.decode(errors="replace").strip() or response.reason_phrase
    return Failure(f"answered {status}", text, status, dict(response.headers))
