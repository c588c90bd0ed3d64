"""`octomind server`: checks the options, takes the port, and says where to connect."""

import errno
import ipaddress
import os
import re
import secrets
import socket
import ssl
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import NoReturn
from urllib.parse import urlencode

import anyio

from octomind_acp.acp.listener import listen
from octomind_acp.acp.websocket import PATH, WebSocketAuth
from octomind_acp.cli.startup import prepare_process
from octomind_acp.core.errors import UserError

TOKEN_VARIABLE = "OCTOMIND_SERVER_TOKEN"
_SHORTEST_TOKEN = 16


def run(options: Namespace) -> int:
    cli_options = replace(prepare_process(options), listens=True)
    given = os.environ.get(TOKEN_VARIABLE)
    token = secrets.token_urlsafe(32) if given is None else _checked(given.strip())
    auth = WebSocketAuth(token, {_origin(each) for each in options.allow_origin})
    tls = _tls(options.cert, options.key)
    with _bind(options.host, options.port, tls is not None) as bound:
        host = f"[{options.host}]" if ":" in options.host else options.host
        url = f"{'wss' if tls else 'ws'}://{host}:{bound.getsockname()[1]}{PATH}"
        with_token = f"{url}?{urlencode({'token': token})}"
        os.environ[TOKEN_VARIABLE] = token  # so that the engine treats it as a key
        shown = with_token if given is None else f"{url} (the token is in {TOKEN_VARIABLE})"
        anyio.run(listen, bound, tls, auth, cli_options, lambda: print(f"Serving ACP at {shown}", flush=True))
    return 0


def _checked(token: str) -> str:
    if not re.fullmatch(f"[!-~]{{{_SHORTEST_TOKEN},}}", token):
        raise UserError(
            f"{TOKEN_VARIABLE} needs at least {_SHORTEST_TOKEN} ASCII characters, and no spaces. "
            "Unset it to get a random token."
        )
    return token


def _origin(text: str) -> str:
    """Check an origin, and return it as a browser would send it."""
    origin = text.lower().removesuffix("/")
    if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/?#*@\s]+", origin):
        raise UserError(f"--allow-origin takes one exact origin, such as http://localhost:3000, and not {text!r}.")
    return origin.removesuffix(":443" if origin.startswith("https:") else ":80" if origin.startswith("http:") else "")


def _tls(cert: Path | None, key: Path | None) -> ssl.SSLContext | None:
    def refuse_passphrase() -> NoReturn:
        raise UserError(f"The key in {key or cert} has a passphrase. Give one that has none.")

    if cert is None:
        if key:
            raise UserError("--key needs --cert.")
        return None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(cert, key, refuse_passphrase)
    except OSError as error:
        cause = "expected a certificate and its key, in PEM" if isinstance(error, ssl.SSLError) else error.strerror
        raise UserError(f"Cannot use {cert}{f' with {key}' if key else ''} for TLS: {cause}.") from None
    return context


def _bind(host: str, port: int, encrypted: bool) -> socket.socket:
    if not 0 <= port <= 65535:
        raise UserError(f"--port takes a number from 0 to 65535, and not {port}.")
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError):
        raise UserError(f"--host takes an address or a name of this machine, and {host!r} is neither.") from None
    if not (encrypted or ipaddress.ip_address(address[0]).is_loopback):
        raise UserError(
            f"On {host}, the token and your code would cross the network unencrypted. Give --cert and --key, "
            f"or leave out --host and use a tunnel: ssh -N -L {port}:127.0.0.1:{port} THIS-MACHINE"
        )
    try:
        return socket.create_server(address, family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise UserError(f"Port {port} is in use on {host}. Give another, or --port 0 for any free one.") from None
        raise UserError(f"Cannot listen on {host}, port {port}: {os.strerror(error.errno or 0)}.") from None
