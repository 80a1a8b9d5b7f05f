"""Producers."""

import asyncio
import time
from itertools import count

from .. import topics
from .worker import Worker

LONGEST_BURST = 8
LONGEST_DELAY = 3.0


async def plain(worker: Worker) -> None:
    """Several at a time on one connection, which must keep their order."""
    numbers = count()
    async for _ in worker.turns(0.03):
        size = worker.random.randint(1, LONGEST_BURST)
        burst = [worker.message(next(numbers), topics.PLAIN) for _ in range(size)]
        for sent, _reply in await asyncio.gather(*(message.send(worker.client) for message in burst)):
            worker.history.add(sent)


async def deduplicated(worker: Worker) -> None:
    """Each new message is followed by an old one, which may have gone to an earlier master."""
    async for turn in worker.turns(0.1):
        for number in (turn, worker.random.randint(max(0, turn - 30), turn)):
            sent, _ = await worker.message(number, topics.DEDUPLICATED).send(worker.client)
            sent.kind = "unordered"
            worker.history.add(sent)


async def timers(worker: Worker) -> None:
    async for turn in worker.turns(0.1):
        due_ms = round((time.time() + worker.random.uniform(0.05, LONGEST_DELAY)) * 1000)
        message = worker.message(turn, topics.TIMERS)._replace(queue=0, deferral={"TIMER_DELIVER_MS": due_ms})
        sent, _ = await message.send(worker.client)
        sent.due = due_ms / 1000
        worker.history.add(sent)


async def leasable(worker: Worker) -> None:
    async for turn in worker.turns(0.07):
        sent, _ = await worker.message(turn, topics.LEASES).send(worker.client)
        sent.is_consumed = True
        worker.history.add(sent)
