"""`octomind pipe`."""

from argparse import Namespace


def run(options: Namespace) -> int:
    raise NotImplementedError
