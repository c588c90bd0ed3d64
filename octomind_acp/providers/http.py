"""The process's HTTP connections, to providers and to the web. No other module touches httpx."""

from __future__ import annotations

import math
import re
import sys
from collections.abc import AsyncIterable, AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING, NamedTuple, cast

import anyio

from octomind_acp.core.errors import ConfigError
from octomind_acp.core.version import VERSION
from octomind_acp.host.network import is_loopback
from octomind_acp.providers.failures import Failure

if TYPE_CHECKING:
    import httpx

LARGEST_ERROR = 64 * 2**10
_LARGEST_FETCH = 16 * 2**20
_FETCH_SECONDS = 20.0
_CONNECT_SECONDS = 30.0
_IDLE_SECONDS = 120.0  # httpx's own 5 s would put a new TLS handshake after every approval or test run
_DRAIN_SECONDS = 0.25
_USER_AGENT = f"octomind-acp/{VERSION}"
_HEADERS = {
    "content-type": "application/json",
    "accept": "text/event-stream",
    "accept-encoding": "identity",
    "user-agent": _USER_AGENT,
}
_WEB_HEADERS = {
    "accept": "text/markdown, text/html;q=0.9, */*;q=0.8",
    "accept-encoding": "gzip",
    "user-agent": _USER_AGENT,
}

Consumer = Callable[[bytes], bool]  # takes a chunk of the body, and says whether the reply is now whole


class Address(NamedTuple):
    """A web URL in ASCII, exactly as it is requested."""

    url: str
    secure: bool
    host: str
    port: int


class Download(NamedTuple):
    """A web server's answer, whatever its status."""

    status: int
    location: str = ""  # of a redirect
    content_type: str = ""
    encoding: str = ""
    body: bytes = b""  # as it was sent, since httpx would decompress without a limit


def web_address(url: str, base: str = "") -> Address:
    """Read by the parser that sends it, so that the host asked about is the host reached. Raises ValueError."""
    _trim_httpx()
    import httpx

    try:
        target = httpx.URL(base).join(url) if base else httpx.URL(url)
        target = target.copy_with(fragment=None)
    except httpx.InvalidURL as error:
        raise ValueError(f"it is not valid ({error})") from None
    if target.scheme not in ("http", "https"):
        raise ValueError("it does not start with http:// or https://")
    if target.userinfo:
        raise ValueError("it holds a user name or password")
    host, secure = target.raw_host.decode().lower(), target.scheme == "https"
    port = (443 if secure else 80) if target.port is None else target.port
    if not re.fullmatch(r"[a-z0-9._:-]+", host) or not 0 < port < 2**16:
        raise ValueError("its host or port is not valid")
    return Address(str(target), secure, f"[{host}]" if ":" in host else host, port)


class Connections:
    """Keeps connections alive between requests, for all sessions. Holds no key."""

    def __init__(self) -> None:
        self._clients: dict[tuple[bool, bool], httpx.AsyncClient] = {}
        self._routes: dict[str, tuple[httpx.AsyncClient, httpx.URL]] = {}

    def prepare(self, url: str) -> tuple[httpx.AsyncClient, httpx.URL]:
        """Load and build what a request to `url` needs, without touching the network."""
        if url not in self._routes:
            _trim_httpx()
            import httpx

            try:
                target = httpx.URL(url)
            except (httpx.InvalidURL, ValueError):
                raise ConfigError("The host name in the provider's *_API_URL is not valid.") from None
            self._routes[url] = self._client_for(target), target
        return self._routes[url]

    def _client_for(self, target: httpx.URL) -> httpx.AsyncClient:
        kind = (target.scheme == "https", is_loopback(target.raw_host.decode()))
        if kind not in self._clients:
            self._clients[kind] = _new_client(*kind)
        return self._clients[kind]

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

    async def download(self, address: Address, largest: int, seconds: float) -> Download:
        """One anonymous GET, with no redirect followed. Raises Failure."""
        import httpx  # loaded by `web_address`

        request = httpx.Request("GET", address.url, headers=_WEB_HEADERS)
        request.extensions["timeout"] = httpx.Timeout(None).as_dict()
        client, body = await anyio.to_thread.run_sync(self._client_for, request.url), bytearray()  # it may read the CAs
        with anyio.move_on_after(seconds):
            try:
                async with _answer(client, request, seconds) as response:
                    status, headers = response.status_code, response.headers
                    if response.has_redirect_location:
                        return Download(status, headers["location"])
                    async for chunk in response.aiter_raw():
                        body.extend(chunk)
                        if len(body) > largest:
                            raise Failure(f"sent more than {largest >> 20} MiB")
            except (httpx.InvalidURL, UnicodeError):  # httpx reads a Location even when it is not to follow it
                raise Failure("named an address that is not valid") from None
            kind, encoding = headers.get("content-type", ""), headers.get("content-encoding", "")
            return Download(status, "", kind, encoding, bytes(body))
        raise Failure(f"did not finish its answer within {seconds:g} s")

    async def _send(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes, silence: float, consume: Consumer
    ) -> None:
        client, target = self.prepare(url)
        import httpx  # loaded by `prepare`

        timeout = httpx.Timeout(silence or None, connect=min(silence or math.inf, _CONNECT_SECONDS))
        headers = {**_HEADERS, **headers}
        request = httpx.Request(
            method, target, headers=headers, content=body, extensions={"timeout": timeout.as_dict()}
        )
        async with _answer(client, request, silence) as response:
            if not response.is_success:
                raise await _refusal(response)
            await _read(response, consume)

    async def aclose(self) -> None:
        self._routes.clear()
        while self._clients:
            await self._clients.popitem()[1].aclose()


def _trim_httpx() -> None:
    """Before the first `import httpx`, which takes 50 ms that opening a session need not wait for."""
    # Otherwise httpx loads its own command line, with rich and click: 40-55 ms.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]


@asynccontextmanager
async def _answer(client: httpx.AsyncClient, request: httpx.Request, silence: float) -> AsyncIterator[httpx.Response]:
    """The response, still to be read. A fault of the connection, then or while reading, becomes a Failure."""
    import httpx

    try:
        response = await client.send(request, stream=True)
        try:
            yield response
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


def _new_client(secure: bool, loopback: bool) -> httpx.AsyncClient:
    import ssl

    import httpx

    try:
        # Plain HTTP gets a context that trusts nobody, which saves reading the CA store.
        context = httpx.create_ssl_context() if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    except OSError as error:
        raise ConfigError(f"The certificates in SSL_CERT_FILE or SSL_CERT_DIR cannot be loaded: {error}") from None
    limits = httpx.Limits(max_connections=None, max_keepalive_connections=32, keepalive_expiry=_IDLE_SECONDS)

    class NoCookies(httpx.Cookies):
        def extract_cookies(self, response: httpx.Response) -> None:
            """None is ever sent back, and looking for them delays each reply by 0.1 ms."""

    class Client(httpx.AsyncClient):
        cookies = NoCookies()  # type: ignore[override]

    try:
        return Client(verify=context, trust_env=not loopback, limits=limits, follow_redirects=False)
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
