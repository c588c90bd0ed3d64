"""`octomind send`: gives a message to a daemon."""

import os
import sys
from argparse import Namespace

from octomind_acp.cli.screen import Screen
from octomind_acp.config.paths import data_dir
from octomind_acp.core.errors import BadInputError
from octomind_acp.headless.address import send
from octomind_acp.headless.stdin import read_stdin, text_of


def run(options: Namespace) -> int:
    try:
        text = read_stdin() if options.message is None else text_of(os.fsencode(options.message), "The message")
        if not text:
            raise BadInputError("The message is empty. Give it as an argument, or on stdin.")
    except BadInputError as error:
        from octomind_acp.headless.exit_codes import Exit  # it brings the events, and with them pydantic

        Screen(sys.stderr).line(f"octomind: {error}")
        return Exit.USAGE
    send(data_dir(os.environ), options.name, text)
    return 0
