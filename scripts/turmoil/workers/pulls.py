"""Consumers that follow the end of a queue, and so see what a master shows before it is safe."""

import time

from ..history import Delivered, OutOfRange, Place
from ..messages import id_of, pull_fields
from ..wire import Ask, Code, records
from .worker import Worker

WAIT_MS = 300


async def follow(topic: str, queue: int, worker: Worker) -> None:
    place = Place(worker.client.node.broker, topic, queue, 0)
    async for _ in worker.turns(0.02):
        reply = await worker.client.call(Ask.PULL, pull_fields(topic, queue, place.offset, WAIT_MS))
        now = time.time()
        if reply.code == Code.OFFSET_MOVED:
            worker.history.add(OutOfRange(place, now))
        elif reply.failure:
            continue
        for record in records(reply.body):
            found_at = place._replace(offset=record.offset)
            worker.history.add(Delivered(id_of(record.body), worker.name, now, found_at))
        place = place._replace(offset=int(reply.fields["nextBeginOffset"]))
