"""A producer that keeps several transactions open, and repeats each verdict until it is taken."""

import asyncio
import time

from ..history import Decided, VerdictRefused
from ..messages import GROUP, Message, unique_key
from ..topics import TRANSACTIONS
from ..wire import Ask, Code, Reply
from .worker import Worker

LONGEST_OPEN = 3.0
COMMIT, ROLLBACK = 8, 12
HALF = {"TRAN_MSG": "true", "PGROUP": GROUP}


async def transact(worker: Worker) -> None:
    async with asyncio.TaskGroup() as open_ones:
        async for turn in worker.turns(0.12):
            message = worker.message(turn, TRANSACTIONS)._replace(queue=0, deferral=HALF)
            sent, reply = await message.send(worker.client)
            worker.history.add(sent)
            if sent.failure:
                # If it was stored it stays open, which must look the same as a rollback.
                worker.history.add(Decided(message.id, False, time.time()))
            else:
                open_ones.create_task(decide(worker, message, reply))


async def decide(worker: Worker, message: Message, half: Reply) -> None:
    await asyncio.sleep(worker.random.uniform(0, LONGEST_OPEN))
    commits, key = worker.random.random() < 0.6, unique_key(message.id)
    worker.history.add(Decided(message.id, commits, time.time()))
    fields = {
        "producerGroup": GROUP,
        "topic": TRANSACTIONS,
        "commitOrRollback": COMMIT if commits else ROLLBACK,
    }
    fields |= {"msgId": key, "transactionId": key, "fromTransactionCheck": "false"}
    fields |= {"tranStateTableOffset": half.fields["queueOffset"]}
    fields |= {"commitLogOffset": int(half.fields["msgId"][-16:], 16)}
    while (reply := await worker.client.call(Ask.END_TRANSACTION, fields)).failure:
        if reply.code == Code.ILLEGAL:
            worker.history.add(VerdictRefused(message.id, reply.remark))
            return
        await asyncio.sleep(0.3)
