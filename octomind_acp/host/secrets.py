"""Tells from its name whether a file is likely to hold credentials."""

from pathlib import Path

_FOLDERS = frozenset({".ssh", ".aws", ".azure", ".gnupg", ".kube", ".password-store"})
_NAMES = frozenset(
    {
        ".dev.vars",
        ".dockercfg",
        ".git-credentials",
        ".gitconfig",
        ".htpasswd",
        ".my.cnf",
        ".netrc",
        ".npmrc",
        ".pgpass",
        ".pypirc",
        ".s3cfg",
        ".secrets",
        ".vault-token",
        "_netrc",
        "application_default_credentials.json",
        ".credentials.json",
        "credentials.json",
        "credentials.toml",
        "credentials.tfrc.json",
        "kubeconfig",
        "secrets.json",
        "secrets.toml",
        "secrets.yaml",
        "secrets.yml",
    }
)
_NAMES_IN_FOLDER = frozenset(
    {(".docker", "config.json"), (".cargo", "credentials"), ("gh", "hosts.yml"), ("git", "config")}
)
_GIT_CONFIGS = ("config", "config.worktree")  # the URL of a remote, or an extra header, can hold a token
_STARTS = (".env.", ".env-", ".env_", ".envrc.", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519")
_ENDS = (".env", ".envrc", ".pem", ".key", ".p8", ".p12", ".pfx", ".ppk", ".jks", ".keystore", ".kdbx", ".tfstate")
_PUBLIC_ENDS = (".example", ".sample", ".template", ".dist", ".pub")


def is_secret(path: Path) -> bool:
    """Whether the path, in any letter case, names a secrets file or lies in a folder of them."""
    parts = [part.lower() for part in path.parts] or [""]
    if not _FOLDERS.isdisjoint(parts) or tuple(parts[-2:]) in _NAMES_IN_FOLDER:
        return True
    # An editor's backup holds the same text, and Windows opens ".env." and ".env::$DATA" as ".env".
    name = parts[-1].removesuffix("::$data").rstrip("~. ").removesuffix(".bak").removesuffix(".backup")
    if name in _GIT_CONFIGS and any(part.endswith(".git") for part in parts):
        return True
    return not name.endswith(_PUBLIC_ENDS) and (name in _NAMES or name.startswith(_STARTS) or name.endswith(_ENDS))
