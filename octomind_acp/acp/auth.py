"""ACP's sign-in methods: `authenticate`, `auth/status` with its updates, and `logout`."""

from contextlib import suppress
from dataclasses import asdict

import anyio

from octomind_acp.acp.handshake import PLAIN_METHOD, TERMINAL_METHOD
from octomind_acp.acp.params import Params
from octomind_acp.acp.rpc import Connection
from octomind_acp.core.codec import Json
from octomind_acp.core.errors import BadInputError, UserError
from octomind_acp.providers.endpoint import Endpoint
from octomind_acp.services.accounts import AuthStatus, auth_status, endpoint_of, forget_keys, model_in_use
from octomind_acp.services.engine import Engine
from octomind_acp.services.options import SessionOptions

_WATCH_SECONDS = 2.0


class Authenticate(Params):
    method_id: str


class AuthMethods:
    """Handles the sign-in methods. Keys live on disk and in the environment, so there is no login to hold."""

    def __init__(self, engine: Engine, connection: Connection) -> None:
        self._engine, self._connection = engine, connection
        self._refused: set[Endpoint] = set()
        self._reported: AuthStatus | None = None  # set once the client has asked, which shows that it knows the update

    async def authenticate(self, raw: object) -> Json:
        """Check that a key is set. The provider is not asked: some editors call this at every start."""
        if Authenticate.model_validate(raw).method_id not in (PLAIN_METHOD, TERMINAL_METHOD):
            raise BadInputError("There is no such sign-in method. Use the one that `initialize` lists.")
        self._endpoint()
        self._refused.clear()
        self._publish()
        return {}

    async def status(self, raw: object) -> Json:
        Params.model_validate(raw)
        if self._reported is None:
            self._engine.later(0, self._watch)
        self._reported = self._status()
        return asdict(self._reported)

    async def logout(self, raw: object) -> Json:
        Params.model_validate(raw)
        removed = forget_keys(self._engine.environ)
        self._publish()
        try:
            endpoint = self._endpoint()
        except UserError:
            return {}
        if endpoint and (variable := endpoint.service.key_variable(self._engine.environ)) and endpoint.key:
            done = f"Removed {', '.join(removed)} from .env, but" if removed else "No key is stored, but"
            raise UserError(
                f"{done} you are still signed in: {variable} is in the environment that started Octomind. "
                "Unset it in your shell or your editor's settings, and restart the agent."
            )
        return {}

    def note_refusal(self, options: SessionOptions) -> None:
        """Count the session's key as invalid until it is changed or `authenticate` is called."""
        with suppress(UserError):
            config = options.config()
            if endpoint := endpoint_of(options.profile(config, options.agent(config)).name, config):
                self._refused.add(endpoint)
        self._publish()

    async def _watch(self) -> None:
        """Poll for a sign-in, which happens in another process and leaves only a file."""
        while not self._connection.ended.is_set():
            await anyio.sleep(_WATCH_SECONDS)
            self._publish()

    def _publish(self) -> None:
        if self._reported is not None and (now := self._status()) != self._reported:
            self._reported = now
            self._connection.notify("auth/status_update", asdict(now))

    def _status(self) -> AuthStatus:
        return auth_status(self._engine.environ, self._engine.cli, self._refused)

    def _endpoint(self) -> Endpoint | None:
        config = self._engine.configs.current()
        return endpoint_of(model_in_use(config, self._engine.cli), config)
