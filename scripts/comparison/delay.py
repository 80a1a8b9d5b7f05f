"""Lengthens the round trip between two hosts, without the kernel's netem."""

import fcntl
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from . import pump
from .network import Host
from .servers import Server

SET_INTERFACE, BARE_PACKETS = 0x400454CA, 0x1001


@contextmanager
def tunnel(host: Host) -> Iterator[int]:
    with host.entered():
        device = Path("/dev/net/tun").open("r+b", buffering=0)  # noqa: SIM115
        fcntl.ioctl(device, SET_INTERFACE, struct.pack("16sH22x", b"slow", BARE_PACKETS))
        # Packets come in here, though their answers leave by the bridge.
        for interface in ("all", "slow", "eth0"):
            Path(f"/proc/sys/net/ipv4/conf/{interface}/rp_filter").write_text("0")
    with device:
        host.ip("link set slow up")
        yield device.fileno()


@contextmanager
def delayed(follower: Host, master: Host, seconds: float, cpu: int) -> Iterator[Server]:
    """All the delay is on the way to the master, so only acknowledgements are copied, and no messages."""
    with tunnel(follower) as source, tunnel(master) as sink:
        command = [sys.executable, pump.__file__, source, sink, seconds]
        with Server(command, cpu, "ready", 0, 0, inherited=(source, sink)) as server:
            follower.ip(f"route add {master.address} dev slow src {follower.address}")
            yield server
