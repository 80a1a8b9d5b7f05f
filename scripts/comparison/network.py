"""Hosts on a private bridge, which this process and its children are on too."""

import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from .namespaces import Namespace, leave_the_machines_network

SUBNET = "10.77.0"
OWN_ADDRESS = f"{SUBNET}.254"


def ip(*commands: str) -> None:
    leave_the_machines_network()
    subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)


class Host(Namespace):
    def __init__(self, number: int) -> None:
        super().__init__()
        self.address, self.mac = f"{SUBNET}.{number}", f"02:00:00:00:00:{number:02x}"
        # The bridge's end of its cable.
        self.port = f"port{number}"
        ip(
            f"link add name {self.port} type veth peer name eth0 address {self.mac} netns {self.path}",
            f"link set {self.port} master hub up",
        )
        self.ip(f"address add {self.address}/24 dev eth0", "link set eth0 up")

    def close(self) -> None:
        # The kernel takes its time over a namespace, and the next host may want the name.
        ip(f"link delete {self.port}")
        super().close()


@contextmanager
def hosts(count: int) -> Iterator[list[Host]]:
    with ExitStack() as made:
        # Without an address of its own, a bridge borrows one from its ports as they come.
        ip("link add name hub address 02:00:00:00:00:fe type bridge")
        made.callback(ip, "link delete hub")
        ip(f"address add {OWN_ADDRESS}/24 dev hub", "link set hub up")
        all_hosts = []
        for number in range(1, count + 1):
            all_hosts.append(Host(number))
            made.callback(all_hosts[-1].close)
        yield all_hosts
