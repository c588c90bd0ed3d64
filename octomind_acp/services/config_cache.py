"""Keeps the user's config at hand, so that a prompt pays for a few `stat` calls and not for reading it."""

from collections.abc import Mapping
from pathlib import Path

from octomind_acp.config.loading import Config, load_config, toml_files
from octomind_acp.config.paths import config_dir, env_path, named_config
from octomind_acp.host.signatures import FileSignature, any_changed, settled, stamp


class ConfigCache:
    """One for each process."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._config: Config | None = None
        self._stamps: dict[str, FileSignature] = {}

    def current(self) -> Config:
        """The same object until a file changes. Raises ConfigError."""
        if self._config is None or any_changed(self._stamps):
            environ, self._config = self._environ, None
            # Each stamp is taken before what it covers is read, so that a save in between shows next time.
            self._stamps = _stamps_of(config_dir(environ), env_path(environ), named_config(environ))
            self._stamps |= _stamps_of(*toml_files(environ))
            self._config = load_config(environ)
        return self._config


def _stamps_of(*paths: Path | None) -> dict[str, FileSignature]:
    return {str(path): settled(stamp(str(path))) for path in paths if path}
