"""Recognises the host names of this machine."""

from ipaddress import ip_address


def is_loopback(host: str) -> bool:
    """Say whether a host is this machine, whose traffic must never go through a proxy."""
    try:
        return (address := ip_address(host)).is_loopback or address.is_unspecified
    except ValueError:
        return host.rpartition(".")[2] == "localhost"
