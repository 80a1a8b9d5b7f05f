"""Faults of the network between nodes. Clients still reach every node."""

import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from .node import Node

NOBODY = "02:00:00:00:ff:ff"
# The sender, and the node that it no longer reaches.
Way = tuple[Node, Node]


@contextmanager
def cut(ways: list[Way]) -> Iterator[None]:
    """Packets go to an address that nobody has, so that the sender sees no error."""
    readdress((source, target, NOBODY) for source, target in ways)
    yield
    readdress((source, target, target.host.mac) for source, target in ways)


def readdress(entries: Iterable[tuple[Node, Node, str]]) -> None:
    for source, target, mac in entries:
        source.host.ip(f"neighbour replace {target.address} lladdr {mac} dev eth0 nud permanent")


@contextmanager
def throttled(node: Node, bytes_per_second: int) -> Iterator[None]:
    """Slows what it receives."""
    where = ["dev", node.host.port, "root"]
    limit = ["tbf", "rate", f"{bytes_per_second}bps", "burst", "128kb", "latency", "50ms"]
    subprocess.run(["tc", "qdisc", "add", *where, *limit], check=True)
    yield
    subprocess.run(["tc", "qdisc", "delete", *where], check=True)
