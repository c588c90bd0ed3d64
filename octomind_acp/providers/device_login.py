"""Octohub's device flow: the user confirms a code in a browser, and the account server hands over a key."""

from collections.abc import Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import replace

import anyio
from pydantic import BaseModel, Field, ValidationError

from octomind_acp.core.codec import Json, decode, encode, explain
from octomind_acp.core.errors import ProviderError
from octomind_acp.core.version import VERSION
from octomind_acp.providers.endpoint import Endpoint, parse_url
from octomind_acp.providers.failures import Failure
from octomind_acp.providers.http import Connections
from octomind_acp.providers.table import Service

_ACCOUNTS = Service("octomind", "The account server", "https://api.octomind.run", url_is_base=True)
_LONGEST_LOGIN = 15 * 60
_SHORTEST_PAUSE, _LONGEST_PAUSE = 1.0, 30.0
_FAILURES_IN_A_ROW = 3


class DeviceCode(BaseModel):
    """The code that the server wants the user to confirm, and where."""

    device_code: str = Field(repr=False)
    user_code: str
    verification_url_complete: str
    interval: float = 5


class _Grant(BaseModel):
    api_key: str = Field(pattern=r"^[!-~]+$", repr=False)


async def obtain_key(env: Mapping[str, str], device_id: str, show_code: Callable[[DeviceCode], None]) -> str:
    """Run the login and return the key. Raises ProviderError, or ConfigError for a bad OCTOMIND_API_URL."""
    parts = parse_url(env.get(_ACCOUNTS.url_variable, "").strip() or _ACCOUNTS.base, _ACCOUNTS)
    root = parts.path.rstrip("/").removesuffix("/api/v1") + "/api/v1/auth/cli"
    start, token = (
        Endpoint(_ACCOUNTS, "chat", parts._replace(path=path).geturl(), "", "") for path in (root, f"{root}/token")
    )
    async with aclosing(Connections()) as connections:
        try:
            error, data = await _call(connections, start, {"client": f"octomind-acp/{VERSION}", "device_id": device_id})
            if error:
                raise Failure("refused to start a login", error)
            code = DeviceCode.model_validate(data)
            show_code(code)
            start = replace(start, key=code.device_code)  # so that it is redacted
            with anyio.move_on_after(_LONGEST_LOGIN):
                return await _poll(connections, token, code)
        except Failure as failure:
            raise ProviderError(f"{failure.describe(start)}.") from None
        except ValidationError as error:
            raise ProviderError(f"{_ACCOUNTS.title} sent an answer that cannot be used: {explain(error)}.") from None
    raise ProviderError(f"The code was not confirmed in {_LONGEST_LOGIN // 60} minutes. Run `octomind login` again.")


async def _poll(connections: Connections, token: Endpoint, code: DeviceCode) -> str:
    failures = 0
    while True:
        await anyio.sleep(min(max(_SHORTEST_PAUSE, code.interval), _LONGEST_PAUSE))
        try:
            error, data = await _call(connections, token, {"device_code": code.device_code})
        except Failure as failure:
            failures += 1
            if not failure.worth_retrying or failures >= _FAILURES_IN_A_ROW:
                raise
            continue
        failures = 0
        if not error:
            return _Grant.model_validate(data).api_key
        if error == "expired":
            raise ProviderError("The code has expired. Run `octomind login` again.")
        if error != "pending":
            raise Failure("refused the login", error)


async def _call(connections: Connections, endpoint: Endpoint, body: Json) -> tuple[str | None, object]:
    """Post to the account server, and return the `[error, data]` that it answers under any HTTP status."""
    try:
        answer: bytes | str = await connections.fetch(endpoint.url, {}, encode(body))
        unreadable = Failure("sent an answer that cannot be used; check {variable}")
    except Failure as failure:
        if not failure.status or failure.worth_retrying:
            raise
        answer, unreadable = failure.body, failure
    with suppress(ValueError):
        match decode(answer):
            case [str() | None as error, data]:
                return error, data
    raise unreadable
