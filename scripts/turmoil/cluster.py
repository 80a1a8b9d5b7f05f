"""The nodes together, and what they say of one another."""

import asyncio
import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from comparison.network import hosts
from comparison.servers import Failure

from .layouts import Seat
from .node import NAME_SERVER_PORT, Node
from .waiting import NotYet, until
from .wire import Ask, call_once


class Cluster:
    def __init__(self, binary: Path, nodes: list[Node]) -> None:
        self.binary, self.nodes = binary, nodes
        self.brokers = sorted({node.broker for node in nodes})

    def replicas(self, broker: str) -> list[Node]:
        return [node for node in self.nodes if node.broker == broker and not node.is_witness]

    def at(self, address: str) -> Node:
        return next(node for node in self.nodes if node.address == address.partition(":")[0])

    async def whole(self) -> dict[str, Node]:
        """Waits until all nodes agree that every replica is in sync, and gives each broker's master."""

        async def masters() -> dict[str, Node]:
            first, *others = [await self._masters_if_whole(node) for node in self.nodes]
            if any(other != first for other in others):
                raise NotYet("the nodes disagree on the masters")
            return first

        return await until(masters)

    async def _masters_if_whole(self, asked: Node) -> dict[str, Node]:
        for node in self.nodes:
            node.ensure_alive()
        reply = await call_once(asked.address, NAME_SERVER_PORT, Ask.CLUSTER_STATUS, {}, 1)
        if reply.failure:
            raise NotYet(f"{asked} gives no status: {reply.failure}")
        masters = {}
        for broker in json.loads(reply.body)["brokers"]:
            sound = (each for each in broker["nodes"] if each["is_in_sync"] and each["is_reachable"])
            in_sync = {self.at(each["address"]) for each in sound}
            if broker["master"] and broker["takes_sends"] and in_sync >= set(self.replicas(broker["name"])):
                masters[broker["name"]] = self.at(broker["master"])
        if sorted(masters) != self.brokers:
            raise NotYet(f"the cluster is not whole; {asked} says {reply.body.decode()}")
        return masters

    async def routed_master(self, asked: Node, broker: str, topic: str) -> Node | None:
        reply = await call_once(asked.address, NAME_SERVER_PORT, Ask.ROUTE, {"topic": topic}, 0.3)
        for each in [] if reply.failure else json.loads(reply.body)["brokerDatas"]:
            if each["brokerName"] == broker and "0" in each["brokerAddrs"]:
                return self.at(each["brokerAddrs"]["0"])
        return None

    async def hand_over(self, heir: Node, asked: Node) -> None:
        arguments = ["cluster", "hand-over", heir.address, "-n", f"{asked.address}:{NAME_SERVER_PORT}"]
        pipe = asyncio.subprocess.PIPE
        command = await asyncio.create_subprocess_exec(self.binary, *arguments, stdout=pipe, stderr=pipe)
        _, said = await command.communicate()
        if command.returncode != 0:
            raise Failure(f"pintle {' '.join(arguments)} failed: {said.decode()}")


@asynccontextmanager
async def running(binary: Path, layout: list[Seat], run: Path) -> AsyncIterator[Cluster]:
    (run / "key").write_text(os.urandom(16).hex())
    cpus = [str(cpu) for cpu in sorted(os.sched_getaffinity(0))]
    with hosts(len(layout)) as all_hosts:
        serve = [str(binary), "serve", "--memory", "256MiB", "--cluster-key-file", str(run / "key")]
        serve += ["--peers", ",".join(host.address for host in all_hosts)]
        # The first has two cores and the others one, since replicas need not be alike.
        shares = [",".join(cpus[:2]), *(cpus[index % len(cpus)] for index in range(1, len(layout)))]
        nodes = [
            Node(host, seat, run, [*serve, "--cpus", share])
            for host, seat, share in zip(all_hosts, layout, shares, strict=True)
        ]
        try:
            await asyncio.gather(*(node.start() for node in nodes))
            yield Cluster(binary, nodes)
        finally:
            left = [node for node in nodes if node.is_running]
            for node in left:
                node.kill()
            for node in left:
                await node.ended()
