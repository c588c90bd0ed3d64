"""The `octomind` command. For `acp` it answers `initialize` first, and only then loads the rest."""

import os
import sys

from octomind_acp.acp.stdio import Stdio

# Any other option may mean that no editor is there: --help, or a typing error.
_SERVING_OPTIONS = ("-m", "--model", "-n", "--name", "-r", "--resume", "--resume-recent", "--sandbox")


def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    stdio = None
    if arguments[:1] == ["acp"] and _only_serves(arguments) and not os.isatty(0):
        stdio = Stdio()
        stdio.greet()
    from octomind_acp.cli.commands import run  # only after the answer to `initialize`, which it would delay

    return run(arguments, stdio)


def main_acp() -> int:
    return main(["acp", *sys.argv[1:]])


def _only_serves(arguments: list[str]) -> bool:
    return all(not word.startswith("-") or word.partition("=")[0] in _SERVING_OPTIONS for word in arguments)


if __name__ == "__main__":
    sys.exit(main())
