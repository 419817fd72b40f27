"""Which of this machine's addresses another machine can reach."""

import socket
from collections.abc import Iterable
from contextlib import suppress

MOST_TRIED = 5
OTHER_LOOPBACK = "127.0.0.2"  # Ray would replace 127.0.0.1 with an address on the network


def towards(host: str) -> str:
    """Return the address from which this machine talks to a host. Nothing is sent. Raises `OSError` without a route."""
    found = socket.getaddrinfo(host.strip("[]"), 1, type=socket.SOCK_DGRAM)
    family, kind, _, _, target = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    with socket.socket(family, kind) as probe:
        probe.connect(target)
        own: str = probe.getsockname()[0]
    return OTHER_LOOPBACK if own in ("127.0.0.1", "::1") else own


def towards_any(hosts: Iterable[str]) -> str | None:
    """Return the address from which this machine talks to some of the hosts, or None if it has no route to any.

    A loopback address is the last choice, since one of the hosts may be this machine itself.
    """
    found = []
    for host in list(dict.fromkeys(hosts))[:MOST_TRIED]:
        with suppress(OSError):
            found.append(towards(host))
    return min(found, key=lambda address: address.startswith("127."), default=None)
