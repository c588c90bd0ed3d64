"""Decides who may open a WebSocket."""

import hmac
from collections.abc import Collection
from dataclasses import field
from http import HTTPStatus
from urllib.parse import parse_qsl

from websockets.asyncio.server import ServerConnection
from websockets.http11 import Request, Response

from octomind_acp.core.record import record

PATH = "/acp"


@record
class Admission:
    """`origins` are in lower case. A request with no Origin is not from a web page."""

    token: str = field(repr=False)
    origins: Collection[str]

    def refusal(self, socket: ServerConnection, request: Request) -> Response | None:
        path, _, query = request.path.partition("?")
        if any(origin.lower() not in self.origins for origin in request.headers.get_all("Origin")):
            return socket.respond(HTTPStatus.FORBIDDEN, "This origin is not allowed. See --allow-origin.\n")
        if not any(hmac.compare_digest(each, self.token) for each in _tokens(request, query) if each.isascii()):
            advice = "Send the server's token as `Authorization: Bearer TOKEN`, or as `?token=TOKEN`.\n"
            response = socket.respond(HTTPStatus.UNAUTHORIZED, advice)
            response.headers["WWW-Authenticate"] = "Bearer"
            return response
        return None if path == PATH else socket.respond(HTTPStatus.NOT_FOUND, f"ACP is served at {PATH}.\n")


def _tokens(request: Request, query: str) -> list[str]:
    """A browser cannot set a header on a WebSocket, so the query counts too."""
    headers = (value.partition(" ") for value in request.headers.get_all("Authorization"))
    bearers = [token.strip() for scheme, _, token in headers if scheme.lower() == "bearer"]
    return bearers + [value for name, value in parse_qsl(query) if name == "token"]
