"""Starts the servers on loopback, and stops them and deletes their data afterwards."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
APACHE = ROOT / "scripts/apache"
APACHE_HEAP = "-Xms4g -Xmx4g -XX:+AlwaysPreTouch"
HOST = "127.0.0.1"
START_TIMEOUT = 120
SETTLE_SECONDS = 4


class Failure(Exception):
    """Something that spoils the comparison, said for the user."""


@dataclass(frozen=True)
class Server:
    pid: int
    name_server_port: int
    broker_port: int
    seconds_to_ready: float

    def cpu_seconds(self) -> float:
        after_name = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        user, system = after_name[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def resident_bytes(self) -> int:
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@contextmanager
def scratch() -> Iterator[Path]:
    """A directory on the disk of the checkout: the usual one for temporary files may be in memory."""
    (ROOT / "target").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="compare-", dir=ROOT / "target") as directory:
        yield Path(directory)
    # The next measurement should not pay for the deletion, or for a virtual machine handing memory back.
    os.sync()
    time.sleep(SETTLE_SECONDS)


def free_ports() -> tuple[int, int]:
    with socket.create_server((HOST, 0)) as first, socket.create_server((HOST, 0)) as second:
        return first.getsockname()[1], second.getsockname()[1]


@contextmanager
def running(
    command: Sequence[object], cpu: int, ready: str, environment: dict[str, str] | None = None
) -> Iterator[tuple[int, float]]:
    """Runs a server until the block ends. Gives its id, and the seconds until it printed `ready`."""
    with tempfile.NamedTemporaryFile() as log:
        started = time.monotonic()
        pinned = ["taskset", "--cpu-list", str(cpu), *map(str, command)]
        with subprocess.Popen(
            pinned, stdout=log, stderr=log, env=os.environ | (environment or {})
        ) as process:
            try:
                while ready not in (output := Path(log.name).read_text(errors="replace")):
                    if process.poll() is not None or time.monotonic() > started + START_TIMEOUT:
                        raise Failure(f"{command[0]} {command[1]} did not start:\n{output}")
                    time.sleep(0.002)
                yield process.pid, time.monotonic() - started
            finally:
                # The data is about to be deleted, so a clean stop would only take time.
                process.kill()


@dataclass(frozen=True)
class Rig:
    binary: Path
    broker_cpu: int
    load_cpu: int

    @contextmanager
    def pintle(self, memory: str = "4GiB") -> Iterator[Server]:
        names, broker = free_ports()
        with scratch() as data:
            command = [self.binary, "serve", "--data-dir", data, "--cpus", self.broker_cpu, "--flush", "sync"]
            command += ["--name-server-port", names, "--broker-port", broker, "--memory", memory]
            with running(command, self.broker_cpu, "\nready\n") as (pid, seconds):
                yield Server(pid, names, broker, seconds)

    @contextmanager
    def reply_only(self) -> Iterator[Server]:
        port, _ = free_ports()
        command = [self.binary, "bench", "--reply-only", f"{HOST}:{port}"]
        with running(command, self.broker_cpu, "\nready\n") as (pid, seconds):
            yield Server(pid, port, port, seconds)

    @contextmanager
    def apache(self) -> Iterator[Server]:
        # This installs it, which may take longer than a start is allowed to.
        subprocess.run([APACHE, "classpath"], check=True, stdout=subprocess.DEVNULL)
        names, broker = free_ports()
        with ExitStack() as stack:
            data = stack.enter_context(scratch())
            command = [APACHE, "namesrv", data / "names", f"listenPort={names}"]
            stack.enter_context(running(command, self.load_cpu, "boot success"))
            command = [
                APACHE,
                "broker",
                data / "broker",
                f"listenPort={broker}",
                f"namesrvAddr={HOST}:{names}",
            ]
            # With the default wait, it refuses bursts as "broker busy".
            command += ["flushDiskType=SYNC_FLUSH", "waitTimeMillsInSendQueue=5000"]
            launch = running(command, self.broker_cpu, "boot success", {"JAVA_OPTS": APACHE_HEAP})
            pid, seconds = stack.enter_context(launch)
            yield Server(pid, names, broker, seconds)
