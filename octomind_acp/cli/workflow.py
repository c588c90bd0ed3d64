"""`octomind workflow`."""

from argparse import Namespace


def run(options: Namespace) -> int:
    raise NotImplementedError
