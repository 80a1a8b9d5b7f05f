"""Orderly consumers, one at each node, that contend for the same queues."""

import json
import math
import time

from ..history import Locked, Unlocked
from ..topics import PLAIN
from ..wire import Ask, Reply
from .worker import Worker

LONGEST_HOLD = 2.0


async def keep(worker: Worker) -> None:
    """Never lets go, so the lock is held through every fault."""
    await contend(worker, 0, math.inf)


async def take_turns(worker: Worker) -> None:
    while not worker.stop.is_set():
        await contend(worker, 1, worker.random.uniform(0, LONGEST_HOLD))


async def contend(worker: Worker, queue: int, seconds: float) -> None:
    # Under an old name, an unlock that was held up somewhere could free a lock that was taken since.
    client, broker = f"{worker.name}-{time.time_ns()}", worker.client.node.broker
    lock, let_go_at = f"{broker}/{queue}", math.inf

    async def call(ask: Ask) -> Reply:
        queues = [{"topic": PLAIN, "brokerName": broker, "queueId": queue}]
        body = {"consumerGroup": "locks", "clientId": client, "mqSet": queues}
        return await worker.client.call(ask, {}, json.dumps(body).encode())

    async for _ in worker.turns(0.15):
        began = time.time()
        if began > let_go_at:
            break
        reply = await call(Ask.LOCK)
        if not reply.failure and json.loads(reply.body)["lockOKMQSet"]:
            worker.history.add(Locked(lock, client, began, time.time()))
            let_go_at = min(let_go_at, began + seconds)
    worker.history.add(Unlocked(lock, client, time.time()))
    async for _ in worker.turns(0.05):
        if not (await call(Ask.UNLOCK)).failure:
            break
