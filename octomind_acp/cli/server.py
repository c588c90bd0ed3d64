"""`octomind server`."""

from argparse import Namespace


def run(options: Namespace) -> int:
    raise NotImplementedError
