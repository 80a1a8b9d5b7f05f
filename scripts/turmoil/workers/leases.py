"""A POP consumer that leaves some messages unacknowledged, so that leases are open at any moment."""

import asyncio
import time

from ..history import Acked, Delivered, Leased, Place
from ..messages import id_of
from ..topics import LEASES
from ..wire import Ask, Code, Record, Reply, records
from .worker import Worker

INVISIBLE_MS = 2000
SHARE_ACKNOWLEDGED = 0.8


async def pop(worker: Worker) -> None:
    async for _ in worker.turns(0.05):
        await pop_once(worker, SHARE_ACKNOWLEDGED)


async def pop_once(worker: Worker, share_acknowledged: float) -> None:
    began = time.time()
    fields = {"consumerGroup": LEASES, "topic": LEASES, "queueId": -1, "maxMsgNums": 32, "initMode": 0}
    fields |= {"invisibleTime": INVISIBLE_MS, "pollTime": 200, "bornTime": round(began * 1000)}
    reply = await worker.client.call(Ask.POP, fields | {"expType": "TAG", "exp": "*", "order": "false"})
    ended, done = time.time(), []
    for record in [] if reply.failure else records(reply.body):
        id, place = id_of(record.body), Place(worker.client.node.broker, LEASES, record.queue, record.offset)
        worker.history.add(Delivered(id, worker.name, ended, place))
        worker.history.add(Leased(id, began, ended, INVISIBLE_MS / 1000))
        if worker.random.random() < share_acknowledged:
            done.append(record)
    await asyncio.gather(*(acknowledge(worker, reply, record) for record in done))


async def acknowledge(worker: Worker, popped: Reply, record: Record) -> None:
    lease = [popped.fields[name] for name in ("popTime", "invisibleTime", "reviveQid")]
    handle = [record.offset, *lease, 0, worker.client.node.broker, record.queue, record.offset]
    fields = {"consumerGroup": LEASES, "topic": LEASES, "queueId": record.queue, "offset": record.offset}
    reply = await worker.client.call(Ask.ACK, fields | {"extraInfo": " ".join(map(str, handle))})
    if reply.code != Code.NO_LEASE:
        worker.history.add(Acked(id_of(record.body), time.time(), is_certain=not reply.failure))
