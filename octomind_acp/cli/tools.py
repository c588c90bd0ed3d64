"""`octomind tools`."""


def run() -> int:
    return 1
