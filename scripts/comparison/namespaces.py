"""Network namespaces that have no name, and so end with the processes that use them."""

import ctypes
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from .servers import Failure

NEW_USER, NEW_NETWORK = 0x10000000, 0x40000000
LIBC = ctypes.CDLL(None, use_errno=True)


def succeed(result: int) -> None:
    if result != 0:
        raise Failure(f"network namespaces cannot be used here: {os.strerror(ctypes.get_errno())}")


@cache
def leave_the_machines_network() -> None:
    """For good, and for all children. Without privileges, it works only before a thread is started."""
    user, group = os.geteuid(), os.getegid()
    if LIBC.unshare(NEW_NETWORK) != 0:
        succeed(LIBC.unshare(NEW_USER | NEW_NETWORK))
        for name, text in (("setgroups", "deny"), ("uid_map", f"0 {user} 1"), ("gid_map", f"0 {group} 1")):
            Path("/proc/self", name).write_text(text)
    # Debian keeps ip and tc off an ordinary user's path.
    os.environ["PATH"] += ":/usr/sbin:/sbin"
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def open_current() -> int:
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


class Namespace:
    def __init__(self) -> None:
        leave_the_machines_network()
        with self._returning():
            succeed(LIBC.unshare(NEW_NETWORK))
            self._descriptor = open_current()
        self.path = f"/proc/{os.getpid()}/fd/{self._descriptor}"
        self.launcher = ["nsenter", f"--net={self.path}"]
        self.ip("link set lo up")

    def close(self) -> None:
        os.close(self._descriptor)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """What this thread opens or starts meanwhile stays in the namespace."""
        with self._returning():
            succeed(LIBC.setns(self._descriptor, NEW_NETWORK))
            yield

    def ip(self, *commands: str) -> None:
        with self.entered():
            subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)

    @staticmethod
    @contextmanager
    def _returning() -> Iterator[None]:
        home = open_current()
        try:
            yield
        finally:
            succeed(LIBC.setns(home, NEW_NETWORK))
            os.close(home)
