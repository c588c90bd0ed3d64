"""Which values of a config are secret."""

from octomind_acp.config.loading import Config
from octomind_acp.core.redaction import Redactor
from octomind_acp.host.environment import secret_values, url_passwords
from octomind_acp.providers.table import KEY_NAMES


def redactor(config: Config) -> Redactor:
    return Redactor(secrets_of(config))


def secrets_of(config: Config) -> set[str]:
    """The user's secrets, also those that a project's `.env` lies over, and the project's own."""
    from_files = {**config.file_env, **config.project_env}
    return (
        secret_values(config.env, from_files, KEY_NAMES)
        | secret_values(config.own_env, config.file_env, KEY_NAMES)
        | url_passwords(from_files)
    )
