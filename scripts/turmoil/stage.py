"""What a scenario acts on, and the steps that scenarios share."""

import asyncio
import time
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from random import Random

from . import topics
from .client import Client
from .cluster import Cluster
from .history import Sent
from .load import Load
from .messages import Message
from .node import Node
from .waiting import NotYet, until

BULK_SIZE = 64 << 10
NUMBERS = count()


@dataclass
class Stage:
    cluster: Cluster
    load: Load
    random: Random
    master: Node
    # For how long a fault lasts after the broker has got over it.
    hold: float
    # Whether a node that is stopping may take its time over the clients that stay.
    lets_drain: bool
    # The seconds from each fault to the next acknowledged send.
    outages: list[float] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    @property
    def followers(self) -> list[Node]:
        return [node for node in self.cluster.replicas(self.master.broker) if node is not self.master]

    @property
    def others(self) -> list[Node]:
        return [node for node in self.cluster.nodes if node is not self.master]

    async def kill(self, *nodes: Node) -> float:
        """Gives the time of the fault."""
        now = time.time()
        for node in nodes:
            node.ensure_alive()
            node.kill()
        for node in nodes:
            await node.ended()
        return now

    async def start(self, *nodes: Node) -> None:
        await asyncio.gather(*(node.start() for node in nodes))

    async def failover(self, since: float) -> None:
        """Waits for another node to be the master and acknowledge a send."""
        self.outages.append(await self.next_send(self.others) - since)
        await asyncio.sleep(self.hold)

    async def recovery(self, since: float) -> None:
        """As `failover`, but the master may stay the same."""
        self.outages.append(await self.next_send(self.cluster.nodes) - since)
        await asyncio.sleep(self.hold)

    async def next_send(self, among: list[Node]) -> float:
        """Does as a client that asks for its route without pause. Nodes may differ, so each is asked."""
        clients = {node: Client(self.load.doors[node]) for node in among}

        async def attempt(asked: Node) -> float:
            master = await self.cluster.routed_master(asked, self.master.broker, topics.PLAIN)
            if master not in clients:
                raise NotYet(f"no send is acknowledged: {asked} routes {self.master.broker} to {master}")
            message = self._message("probe", topics.PLAIN)
            # It is recorded first, because it is cut short when another gets through.
            self.load.history.add(Sent(message.id, message.producer, time.time(), time.time(), "not awaited"))
            sent, _ = await message.send(clients[master], seconds=0.5)
            if sent.failure:
                raise NotYet(f"no send is acknowledged: {master} answers {sent.failure}")
            self.load.history.add(sent)
            return sent.ended

        askable = [node for node in among if self.load.doors[node].is_open.is_set()]
        attempts = [asyncio.create_task(until(partial(attempt, node), every=0.02)) for node in askable]
        try:
            return await next(asyncio.as_completed(attempts))
        finally:
            for each in attempts:
                each.cancel()
            await asyncio.gather(*attempts, return_exceptions=True)
            for client in clients.values():
                client.close()

    async def store_bulk(self, size: int) -> None:
        client = Client(self.load.doors[self.master])
        messages = [
            self._message("bulk", topics.BULK)._replace(size=BULK_SIZE) for _ in range(size // BULK_SIZE)
        ]
        for sent, _ in await asyncio.gather(*(message.send(client) for message in messages)):
            self.load.history.add(sent)
        client.close()

    def _message(self, kind: str, topic: str) -> Message:
        """Each has a producer of its own, since they race."""
        number = next(NUMBERS)
        return Message(f"{kind}-{number}", 0, topic, number % topics.QUEUES)
