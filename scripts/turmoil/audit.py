"""Completes a history once the faults are over, with what consumers still get and what the queues hold."""

import asyncio
import time

from . import topics
from .checker import unconsumed
from .history import Place, Sent, Stored
from .load import Load
from .messages import id_of, pull_fields
from .node import Node
from .waiting import PATIENCE
from .wire import Ask, Code, records
from .workers import leases
from .workers.worker import Worker

# What a timer may be late by.
LATENESS = 1.0


async def drain(load: Load, masters: list[Node]) -> None:
    """What has not come in the end is left to the checker."""
    poppers = [load.worker("drain", master) for master in masters]
    last_due = max((sent.due or 0 for sent in load.history.of(Sent)), default=0)
    # By then every lease has run out, so a message whose acknowledgement was forgotten has come back.
    earliest = max(last_due + LATENESS, time.time() + leases.INVISIBLE_MS / 1000 + 0.5)
    while time.time() < earliest or (time.time() < earliest + PATIENCE and unconsumed(load.history)):
        await asyncio.gather(asyncio.sleep(0.1), *(leases.pop_once(popper, 1) for popper in poppers))


async def read_all(reader: Worker) -> None:
    for topic in topics.TOPICS:
        for queue in range(topics.QUEUES):
            await read_queue(reader, topic, queue)


async def read_queue(reader: Worker, topic: str, queue: int) -> None:
    offset = 0
    while True:
        reply = await reader.client.insist(
            Ask.PULL, pull_fields(topic, queue, offset, 0), also=[Code.NOTHING_NEW]
        )
        if reply.code == Code.NOTHING_NEW:
            return
        for record in records(reply.body):
            place = Place(reader.client.node.broker, topic, queue, record.offset)
            reader.history.add(Stored(id_of(record.body), place))
        offset = int(reply.fields["nextBeginOffset"])
