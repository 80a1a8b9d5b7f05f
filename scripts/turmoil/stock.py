"""Runs the stock Java clients of tests/interop/chaos, and adds what they print to the history."""

import asyncio
import hashlib
import shutil
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from comparison.servers import ROOT, Failure, note

from .history import Acked, Delivered, History, Place, Sent
from .messages import id_of
from .node import GRPC_PORT, NAME_SERVER_PORT, TIED, Node
from .topics import STOCK_GRPC, STOCK_REMOTING
from .waiting import NotYet, until

SOURCES = sorted((ROOT / "tests/interop/chaos").glob("*.java"))
# It names both clients.
POM = ROOT / "tests/interop/grpc/java/pom.xml"
HOME = ROOT / "target/chaos/clients"
# Each is the name of a topic, its group, its producer and its consumer.
NAMES = STOCK_REMOTING, STOCK_GRPC


def install() -> None:
    stamp = HOME / "installed"
    wanted = hashlib.sha256(b"".join(path.read_bytes() for path in [POM, *SOURCES])).hexdigest()
    if stamp.exists() and stamp.read_text() == wanted:
        return
    note(f"installing the stock clients in {HOME}")
    shutil.rmtree(HOME, ignore_errors=True)
    maven = ["mvn", "--batch-mode", "--quiet", "--file", str(POM), "-DincludeScope=runtime"]
    maven += ["org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies"]
    subprocess.run([*maven, f"-DoutputDirectory={HOME}/lib"], check=True)
    javac = ["javac", "-proc:none", "-Xlint:all,-path", "-Werror", "-cp", f"{HOME}/lib/*"]
    subprocess.run([*javac, "-d", HOME / "classes", *SOURCES], check=True)
    stamp.write_text(wanted)


class StockClients:
    def __init__(self, process: asyncio.subprocess.Process, history: History, log: Path) -> None:
        self._process, self._history, self._log = process, history, log
        self._has_stopped = False
        self.reading = asyncio.create_task(self._read())

    async def flowing(self) -> None:
        """Waits until each producer has had a send acknowledged, and each consumer has got a message."""
        since = len(self._history.events)

        async def all_have() -> None:
            self._ensure_alive()
            producers = {sent.producer for sent in self._history.of(Sent, since) if not sent.failure}
            consumers = {got.consumer for got in self._history.of(Delivered, since)}
            if stuck := set(NAMES) - (producers & consumers):
                raise NotYet(f"no message gets through {', '.join(stuck)}; see {self._log}")

        await until(all_have)

    async def stop_sending(self) -> None:
        async def has_stopped() -> None:
            self._ensure_alive()
            if not self._has_stopped:
                raise NotYet("the stock producers have not stopped")

        assert self._process.stdin
        self._process.stdin.write(b"\n")
        await until(has_stopped)

    def _ensure_alive(self) -> None:
        if self.reading.done():
            self.reading.result()
            causes = [line for line in self._log.read_text().splitlines() if not line.startswith("\t")]
            raise Failure("\n".join(["the stock clients have ended:", *causes[-5:]]))

    async def _read(self) -> None:
        assert self._process.stdout
        async for line in self._process.stdout:
            match line.decode(errors="replace").rstrip("\n").split("\t"):
                case ["sent", name, id, began, ended, failure, *where]:
                    times, place = (int(began) / 1000, int(ended) / 1000), place_of(name, where)
                    self._history.add(
                        Sent(id, name, *times, failure or None, place, "resent", is_consumed=True)
                    )
                case ["got", name, body, at, *where]:
                    id = id_of(body.encode())
                    self._history.add(Delivered(id, name, int(at) / 1000, place_of(name, where)))
                    self._history.add(Acked(id, int(at) / 1000, is_certain=False))
                case ["stopped"]:
                    self._has_stopped = True


def place_of(topic: str, words: list[str]) -> Place | None:
    return Place(words[0], topic, int(words[1]), int(words[2])) if words else None


@asynccontextmanager
async def attached(nodes: list[Node], history: History, run: Path) -> AsyncIterator[StockClients]:
    java = ["java", "-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", f"-Duser.home={run}"]
    java += ["-Djava.net.preferIPv4Stack=true", "-cp", f"{HOME}/classes:{HOME}/lib/*", "StockClients"]
    java += [";".join(f"{node}:{port}" for node in nodes) for port in (NAME_SERVER_PORT, GRPC_PORT)]
    pipe, log = asyncio.subprocess.PIPE, run / "stock-clients.log"
    with log.open("w") as errors:
        process = await asyncio.create_subprocess_exec(*TIED, *java, stdin=pipe, stdout=pipe, stderr=errors)
    clients = StockClients(process, history, log)
    try:
        yield clients
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()
        await clients.reading
