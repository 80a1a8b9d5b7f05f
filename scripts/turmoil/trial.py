"""One run: a cluster under load, round after round of faults, and the audit."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from random import Random

from comparison.servers import Failure, note

from . import audit, stock, topics
from .cluster import Cluster, running
from .history import History, Round
from .layouts import LAYOUTS
from .load import Load
from .node import Node
from .replicas import Replicas
from .scenarios import SCENARIOS
from .stage import Stage
from .waiting import NotYet, until
from .workers.worker import OWN


@dataclass
class Trial:
    binary: Path
    directory: Path
    layout: str
    scenarios: list[str]
    failovers: int
    seed: int
    hold: float
    has_stock_clients: bool
    lets_drain: bool
    history: History = field(default_factory=History)
    outages: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    _replicas: Replicas = field(default_factory=Replicas)

    async def run(self) -> None:
        async with AsyncExitStack() as stack:
            cluster = await stack.enter_async_context(
                running(self.binary, LAYOUTS[self.layout], self.directory)
            )
            load = Load(cluster.nodes, self.history, self.seed)
            stack.push_async_callback(load.abandon)
            for master in (await cluster.whole()).values():
                await topics.create(load.worker("set-up", master).client)
            clients = None
            if self.has_stock_clients:
                clients = await stack.enter_async_context(
                    stock.attached(cluster.nodes, self.history, self.directory)
                )
                await clients.flowing()
            load.start()
            await load.flowing()
            for number, name in enumerate(islice(self._schedule(), self.failovers), start=1):
                if clients and self.lets_drain:
                    await clients.flowing()
                await self._round(number, name, cluster, load)
            if clients:
                await clients.flowing()
                await clients.stop_sending()
            await self._audit(cluster, load)

    def _schedule(self) -> Iterator[str]:
        """No scenario comes again before all have had their turn."""
        random = Random(self.seed)
        while True:
            yield from random.sample(self.scenarios, len(self.scenarios))

    async def _round(self, number: int, name: str, cluster: Cluster, load: Load) -> None:
        random, scenario = Random(f"{self.seed} {number}"), SCENARIOS[name]
        master = (await cluster.whole())[random.choice(cluster.brokers)]
        stage, began = Stage(cluster, load, random, master, self.hold, self.lets_drain), time.time()
        try:
            await asyncio.sleep(random.uniform(0, 0.3))
            await scenario.play(stage)
            await cluster.whole()
            await load.flowing()
            # This also waits for a damaged disk to be mended, before the next one is damaged.
            await self._replicas_agree(cluster, is_idle=False)
        finally:
            spares = () if not scenario.is_planned else (OWN, *stock.NAMES) if self.lets_drain else (OWN,)
            self.history.add(Round(name, began, time.time(), spares))
            self.outages[name] += stage.outages
            outages = [f"next send after {seconds:.2f} s" for seconds in stage.outages]
            said = [f"master {master}", *stage.remarks, *outages, f"{time.time() - began:.1f} s in all"]
            clock = time.strftime("%T", time.gmtime(began))
            note(f"{clock} {number}/{self.failovers} {name}: {', '.join(said)}")

    async def _audit(self, cluster: Cluster, load: Load) -> None:
        await load.finish()
        masters = list((await cluster.whole()).values())
        await audit.drain(load, masters)
        for master in masters:
            await audit.read_all(load.worker("audit", master))
        await self._replicas_agree(cluster, is_idle=True)
        for node in cluster.nodes:
            if panics := node.panics():
                raise Failure(f"{node} {panics[0]}")

    async def _replicas_agree(self, cluster: Cluster, is_idle: bool) -> None:
        async def compare(master: Node) -> None:
            followers = [node.data for node in cluster.replicas(master.broker) if node is not master]
            if found := await asyncio.to_thread(self._replicas.difference, master.data, followers, is_idle):
                raise NotYet(f"the replicas differ: {found}")

        async def compare_all() -> None:
            for master in (await cluster.whole()).values():
                await compare(master)

        await until(compare_all, every=0.1)
