"""Runs every kind of worker at every node."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from random import Random

from comparison.servers import Failure

from . import topics
from .client import Client, Door
from .history import History, Sent
from .node import Node
from .waiting import PATIENCE, NotYet, until
from .workers import leases, locks, offsets, pulls, sends, transactions
from .workers.worker import OWN, Worker

PRODUCERS: dict[str, Callable[[Worker], Coroutine[None, None, None]]] = {
    "plain": sends.plain,
    "deduplicated": sends.deduplicated,
    "timers": sends.timers,
    "leasable": sends.leasable,
    "transactions": transactions.transact,
}
CONSUMERS: dict[str, Callable[[Worker], Coroutine[None, None, None]]] = {
    # Neighbouring queues are on different shards.
    "pull-0": partial(pulls.follow, topics.PLAIN, 0),
    "pull-1": partial(pulls.follow, topics.PLAIN, 1),
    "pull-timers": partial(pulls.follow, topics.TIMERS, 0),
    "pull-transactions": partial(pulls.follow, topics.TRANSACTIONS, 0),
    "pop": leases.pop,
    "keep-lock": locks.keep,
    "share-lock": locks.take_turns,
    "offsets": offsets.commit,
}


def name_of(kind: str, node: Node) -> str:
    return f"{OWN}{kind}-{node}"


class Load:
    def __init__(self, nodes: list[Node], history: History, seed: int) -> None:
        self.history, self._seed = history, seed
        self.doors = {node: Door(node) for node in nodes}
        self._stop = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []

    def worker(self, kind: str, node: Node) -> Worker:
        name = name_of(kind, node)
        return Worker(name, Client(self.doors[node]), self.history, Random(f"{self._seed}{name}"), self._stop)

    def start(self) -> None:
        for node in self.doors:
            for kind, work in (PRODUCERS | CONSUMERS).items():
                self._tasks.append(
                    asyncio.create_task(work(self.worker(kind, node)), name=name_of(kind, node))
                )

    async def flowing(self) -> None:
        """Waits until every producer has had a send acknowledged, so also those whose node forwards."""
        since = len(self.history.events)

        async def all_have() -> None:
            for task in self._tasks:
                if task.done():
                    task.result()
            sends = self.history.of(Sent, since)
            stuck = {name_of(kind, node) for kind in PRODUCERS for node in self.doors}
            if stuck := stuck - {sent.producer for sent in sends if not sent.failure}:
                reasons = {sent.failure for sent in sends if sent.producer in stuck}
                raise NotYet(f"no send of {', '.join(sorted(stuck))} has been acknowledged: {reasons}")

        await until(all_have)

    async def finish(self) -> None:
        self._stop.set()
        done, stuck = await asyncio.wait(self._tasks, timeout=PATIENCE)
        for task in done:
            task.result()
        if stuck:
            raise Failure(f"{', '.join(task.get_name() for task in stuck)} could not finish")

    async def abandon(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for door in self.doors.values():
            await door.shut()
