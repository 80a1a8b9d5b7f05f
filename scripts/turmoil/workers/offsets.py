"""A group that commits an offset, and reads it back a while later."""

import time

from ..history import Committed, OffsetRead
from ..topics import PLAIN
from ..wire import Ask, Code
from .worker import Worker


async def commit(worker: Worker) -> None:
    group = worker.name.replace(".", "-")
    fields = {"consumerGroup": group, "topic": PLAIN, "queueId": 0}
    async for _ in worker.turns(0.15):
        stored = await worker.client.call(Ask.QUERY_OFFSET, fields)
        if stored.code not in (Code.SUCCESS, Code.NOT_FOUND):
            # The next commit would hide what a new master has made of the last one.
            continue
        offset = None if stored.failure else int(stored.fields["offset"])
        worker.history.add(OffsetRead(group, offset, time.time()))
        end = await worker.client.call(Ask.MAX_OFFSET, fields)
        if not end.failure:
            offset = int(end.fields["offset"])
            reply = await worker.client.call(Ask.COMMIT_OFFSET, fields | {"commitOffset": offset})
            worker.history.add(Committed(group, offset, is_certain=not reply.failure))
