"""The topics of the load, which every broker has. Those that a group consumes share its name."""

import json

from .client import Client
from .wire import Ask

PLAIN, DEDUPLICATED, TIMERS, TRANSACTIONS, LEASES = (
    "plain",
    "deduplicated",
    "timers",
    "transactions",
    "leases",
)
BULK, STOCK_REMOTING, STOCK_GRPC = "bulk", "stock-remoting", "stock-grpc"
TOPICS = [PLAIN, DEDUPLICATED, TIMERS, TRANSACTIONS, LEASES, BULK, STOCK_REMOTING, STOCK_GRPC]
# More than one for each shard.
QUEUES = 4


async def create(client: Client) -> None:
    for topic in TOPICS:
        fields = {"topic": topic, "readQueueNums": QUEUES, "writeQueueNums": QUEUES, "perm": 6}
        attributes = {"attributes": "+dedup.window=1h"} if topic == DEDUPLICATED else {}
        await client.insist(Ask.UPDATE_TOPIC, fields | attributes)
    for group in (LEASES, STOCK_GRPC):
        # However many replies are lost, no message becomes a dead letter.
        settings = {"groupName": group, "retryMaxTimes": 1000}
        await client.insist(Ask.UPDATE_GROUP, {}, json.dumps(settings).encode())
