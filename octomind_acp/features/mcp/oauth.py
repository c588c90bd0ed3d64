"""Signs in to a protected MCP server. The SDK runs the protocol; the keystore and the callback server are ours."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import anyio
import anyio.to_thread
import httpx2
from mcp.client.oauth import Challenge, OAuthApp, OAuthError, StoredTokens, StoreKey, UserAuth
from pydantic import ValidationError

from octomind_acp.core.errors import UserError
from octomind_acp.core.interfaces import ShowUrl
from octomind_acp.core.tasks import plain_task_group
from octomind_acp.features.mcp.callback_server import CallbackServer, listen_for
from octomind_acp.features.mcp.keystore import Keystore, KeystoreError

_WAIT_MINUTES = 5
# Loopback requests bypass any proxy, which could read the tokens in plain http.
_NO_PROXY = dict.fromkeys(("all://127.0.0.1", "all://[::1]", "all://localhost", "all://*.localhost"))
# The SDK's messages for these errors are written for programmers.
_CAUSES = {
    "access_denied": "access was denied",
    "registration_not_supported": "the authorization server does not let clients register themselves",
    "pkce_not_advertised": "the authorization server does not offer PKCE with S256",
}


class SignInFailed(UserError, OAuthError):
    """A sign-in has failed. This is an OAuthError too, since the SDK hides the message of any other exception."""


class SignInNeeded(SignInFailed):
    """The server wants a sign-in, and the user was not sent to one."""


def oauth_for(url: str, data_dir: Path, show_url: ShowUrl, on_secret: Callable[[str], None]) -> httpx2.Auth:
    """Return an auth flow that sends the stored token and refreshes it, in place of any Authorization header.

    When only a sign-in will do, `show_url` is given a link and says whether the user is going to open it. `on_secret`
    is given each token before it is used.
    """
    store = _Store(Keystore(data_dir, url), on_secret)
    sign_in, client = partial(_sign_in, store, show_url), partial(httpx2.AsyncClient, mounts=_NO_PROXY)
    app = OAuthApp("Octomind", store=store, authorization_handler=sign_in, http_client_factory=client)
    return app.auth(url, user_id="local")


async def _sign_in(store: "_Store", show_url: ShowUrl, auth: UserAuth, challenge: Challenge | None) -> None:
    if store.failure:
        raise SignInFailed(store.failure)
    try:
        with anyio.fail_after(_WAIT_MINUTES * 60):
            callback = await _authorize_in_browser(show_url, auth, challenge)
        await auth.finish_authorization(callback)
    except TimeoutError:
        raise SignInFailed(f"The sign-in was not finished within {_WAIT_MINUTES} minutes.") from None
    except SignInFailed:
        raise
    except (OAuthError, OSError) as error:
        cause = _CAUSES.get(getattr(error, "reason", ""), str(error).rstrip("."))
        raise SignInFailed(f"The sign-in failed: {cause}.") from None


async def _authorize_in_browser(show_url: ShowUrl, auth: UserAuth, challenge: Challenge | None) -> str:
    """Send the user to the authorization server, and return the URL at which the browser comes back.

    The SDK has refused any destination that is not http(s).
    """

    async def offer(server: CallbackServer) -> None:
        if not await show_url(server.link):
            raise SignInNeeded("The server needs you to sign in.")
        server.wanted.set()

    async with await listen_for(auth.server_url) as listener, plain_task_group() as tasks:
        server = CallbackServer(listener)
        tasks.start_soon(server.serve)
        tasks.start_soon(offer, server)  # an editor may not answer until the browser is done
        await server.wanted.wait()
        redirect = server.origin + "/{issuer_hash}/callback"
        request = await auth.start_authorization(challenge, redirect_uri=redirect)
        callback = await server.round_trip(request.url, request.state)
        tasks.cancel_scope.cancel()
    return callback


class _Store:
    """Adapts the keystore to the SDK's OAuthStore. Every token passes through here before it is sent."""

    def __init__(self, keystore: Keystore, on_secret: Callable[[str], None]) -> None:
        self._keystore, self._on_secret = keystore, on_secret
        self._reported: set[str] = set()
        self.failure = ""  # why the last read found nothing, if the file was at fault

    async def get(self, key: StoreKey, /) -> str | None:
        self.failure = ""
        try:
            value = await anyio.to_thread.run_sync(self._keystore.get, str(key))
        except KeystoreError as error:
            if self._reported:
                raise SignInFailed(str(error)) from None
            self.failure = str(error)  # a server that wants no token must work all the same
            return None
        self._report_secrets(key, value)
        return value

    async def compare_and_set(self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /) -> bool:
        self._report_secrets(key, value)
        try:
            return await anyio.to_thread.run_sync(self._keystore.swap, str(key), expected, value, ttl)
        except KeystoreError as error:
            raise SignInFailed(str(error)) from None

    def _report_secrets(self, key: StoreKey, value: str | None) -> None:
        if key.kind == "tokens" and value:
            for secret in _secrets_in(value) - self._reported:
                self._reported.add(secret)
                self._on_secret(secret)


def _secrets_in(value: str) -> set[str]:
    with suppress(ValidationError):  # the SDK ignores such an entry too
        if tokens := StoredTokens.model_validate_json(value).tokens:
            client_secret = tokens.client and tokens.client.client_secret
            found = (tokens.access_token, tokens.refresh_token, tokens.extra.get("id_token"), client_secret)
            return {secret for secret in found if secret and isinstance(secret, str)}
    return set()
