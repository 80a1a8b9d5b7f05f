"""Loads that run in a JVM: RocketMQ's stock client, and Kafka's own tools."""

import json
import select
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .figures import Figures
from .meter import Meter
from .servers import APACHE, KAFKA, Failure, Rig, Server, class_path, scratch

SOURCES = Path(__file__).parent
PEERS = {"StockLoad": APACHE, "KafkaLoad": KAFKA}


class Driver:
    """One JVM serves every run, so that its compiled code is kept. It takes a line, and answers with one."""

    def __init__(self, process: subprocess.Popen[str], log: Path) -> None:
        self.process, self.log = process, log

    def run(self, server: Server, *words: object) -> Figures:
        output, meter = self.process.stdout, Meter(server)
        assert output
        print(f"{server.host}:{server.name_server_port}", *words, file=self.process.stdin, flush=True)
        meter.watch(lambda: bool(select.select([output], [], [], 0)[0]))
        if not (line := output.readline()):
            raise Failure(f"the Java load failed:\n{self.log.read_text()[-3000:]}")
        report = json.loads(line)
        if not (messages := report["messages"]):
            raise Failure(f"the Java load handled no message in {words}")
        start, seconds = report["started_at_ms"] / 1000, report["millis"] / 1000
        return {"value": messages / seconds} | meter.costs(start, seconds, messages)


@contextmanager
def driver(rig: Rig, name: str) -> Iterator[Driver]:
    with scratch() as home, (home / "log").open("w") as log:
        jars = class_path(PEERS[name])
        lint = ["-proc:none", "-Xlint:all,-path", "-Werror"]
        subprocess.run(["javac", *lint, "-cp", jars, "-d", home, SOURCES / f"{name}.java"], check=True)
        command = ["taskset", "--cpu-list", str(rig.load_cpu), "java", "-Xms2g", "-Xmx2g", "-XX:+UseSerialGC"]
        command += [f"-Duser.home={home}", "-cp", f"{home}:{jars}", name]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
        ) as process:
            try:
                yield Driver(process, home / "log")
            finally:
                process.kill()
