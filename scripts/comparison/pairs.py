"""Starts a master and its follower on hosts of their own. All but the master share the load's CPU."""

import json
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import remoting
from .network import Host, hosts
from .servers import APACHE, APACHE_SETTINGS, JAVA_HEAP, START_TIMEOUT, Failure, Rig, Server, scratch

NAME_SERVER_PORT, BROKER_PORT = 9876, 10911
TOPIC = "compare-pair"


@dataclass(frozen=True)
class Pair:
    master: Server
    follower: Server
    master_host: Host
    follower_host: Host


def pintle_on(rig: Rig, host: Host, cpu: int, data: Path, *flags: object) -> Server:
    command = [rig.binary, "serve", "--data-dir", data / host.address, "--bind", host.address]
    command += ["--cpus", cpu, "--flush", "sync", "--memory", "4GiB", "--allow-anonymous", *flags]
    ports = NAME_SERVER_PORT, BROKER_PORT
    return Server(command, cpu, "\nready\n", *ports, host=host.address, launcher=host.launcher)


@contextmanager
def pintle_alone(rig: Rig) -> Iterator[Server]:
    """Behind the same bridge as a pair, which costs more than loopback does."""
    with hosts(1) as [host], scratch() as data, pintle_on(rig, host, rig.broker_cpu, data) as server:
        yield server


@contextmanager
def pintle_pair(rig: Rig, is_synchronous: bool) -> Iterator[Pair]:
    with hosts(3) as (first, second, third), scratch() as data:
        (data / "key").write_text("the key of a private network")
        flags = ["--peers", f"{first.address},{second.address},{third.address}"]
        flags += ["--broker-name", "broker-a", "--cluster-key-file", str(data / "key")]
        following = [] if is_synchronous else ["--async-follower"]
        with (
            pintle_on(rig, first, rig.broker_cpu, data, *flags) as master,
            pintle_on(rig, second, rig.load_cpu, data, *flags, *following) as follower,
            pintle_on(rig, third, rig.load_cpu, data, *flags, "--witness"),
        ):
            patiently(lambda: make_master(rig, master, 2 if is_synchronous else 1))
            yield Pair(master, follower, first, second)


def make_master(rig: Rig, server: Server, copies: int) -> None:
    """Fails until it is the master, with so many replicas in sync."""

    def cluster(*arguments: str) -> str:
        command = [str(rig.binary), "cluster", *arguments, "-n", f"{server.host}:{NAME_SERVER_PORT}"]
        done = subprocess.run(command, capture_output=True, text=True, check=False, timeout=START_TIMEOUT)
        if not done.stdout:
            raise Failure(f"{' '.join(command)} said: {done.stderr}")
        return done.stdout

    status = cluster("status", "--json")
    for broker in json.loads(status)["brokers"]:
        replicas = [node for node in broker["nodes"] if node["role"] != "witness"]
        is_whole = len(replicas) == 2 and all(node["is_reachable"] for node in replicas)
        if broker["takes_sends"] and is_whole and sum(node["is_in_sync"] for node in replicas) >= copies:
            if broker["master"].startswith(f"{server.host}:"):
                return
            cluster("hand-over", server.host)
    raise Failure(f"{server.host} did not become the master of a pair:\n{status}")


@contextmanager
def apache_pair(rig: Rig) -> Iterator[Pair]:
    with hosts(2) as (first, second), scratch() as data, ExitStack() as running:

        def start(host: Host, cpu: int, heap: str, *arguments: object) -> Server:
            command = [APACHE, *arguments, f"bindAddress={host.address}"]
            server = Server(command, cpu, "boot success", NAME_SERVER_PORT, BROKER_PORT, host=host.address)
            server.environment, server.launcher = {"JAVA_OPTS": heap}, host.launcher
            return running.enter_context(server)

        def broker(host: Host, cpu: int, *role: str) -> Server:
            settings = [f"namesrvAddr={first.address}:{NAME_SERVER_PORT}", *APACHE_SETTINGS, *role]
            settings += [f"brokerIP1={host.address}", f"brokerIP2={host.address}"]
            # Unless it is told that two are in sync, a SYNC_MASTER waits for no slave.
            settings += ["totalReplicas=2", "inSyncReplicas=2"]
            # By default it ships 32 KiB at a time.
            settings += [f"haTransferBatchSize={1 << 20}"]
            return start(host, cpu, JAVA_HEAP, "broker", data / host.address, *settings)

        start(first, rig.load_cpu, "-Xmx256m", "namesrv", data / "names")
        master = broker(first, rig.broker_cpu, "brokerRole=SYNC_MASTER")
        slave = broker(second, rig.load_cpu, "brokerRole=SLAVE", "brokerId=1")
        # It refuses sends until the slave has connected.
        patiently(lambda: remoting.send(master, TOPIC))
        yield Pair(master, slave, first, second)


def patiently(attempt: Callable[[], object]) -> None:
    deadline = time.monotonic() + START_TIMEOUT
    while True:
        try:
            attempt()
            return
        except Failure:
            if time.monotonic() > deadline:
                raise
        time.sleep(0.2)
