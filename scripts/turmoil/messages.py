"""The load's messages. A body is an id and what follows from it, so that damage shows."""

import hashlib
import time
from collections.abc import Mapping
from typing import NamedTuple

from .client import TIMEOUT, Client
from .history import Place, Sent
from .wire import Ask, Fields, Reply

GROUP = "chaos"
PREPARED = 4


def body_of(id: str, size: int) -> bytes:
    return (f"{id} " * (size // (len(id) + 1) + 1)).encode()


def id_of(body: bytes) -> str:
    id = body.partition(b" ")[0].decode(errors="replace")
    return id if body == body_of(id, len(body) - 1) else f"damaged:{body[:80]!r}"


def unique_key(id: str) -> str:
    return hashlib.blake2b(id.encode(), digest_size=16).hexdigest().upper()


def pull_fields(topic: str, queue: int, offset: int, wait_ms: int) -> Fields:
    fields = {"consumerGroup": GROUP, "topic": topic, "queueId": queue, "queueOffset": offset}
    fields |= {"maxMsgNums": 1024, "subscription": "*", "expressionType": "TAG", "subVersion": 0}
    return fields | {"sysFlag": 6 if wait_ms else 4, "commitOffset": 0, "suspendTimeoutMillis": wait_ms}


class Message(NamedTuple):
    producer: str
    number: int
    topic: str
    queue: int
    size: int = 100
    # Only for timers and transactions, whose place is not known when they are acknowledged.
    deferral: Mapping[str, object] | None = None

    @property
    def id(self) -> str:
        return f"{self.producer}#{self.number}"

    async def send(self, client: Client, seconds: float = TIMEOUT) -> tuple[Sent, Reply]:
        began, properties = time.time(), {"UNIQ_KEY": unique_key(self.id), **(self.deferral or {})}
        fields = {"a": GROUP, "b": self.topic, "c": "TBW102", "d": 4, "e": self.queue, "h": 0}
        fields |= {"f": PREPARED if "TRAN_MSG" in properties else 0, "g": round(began * 1000)}
        fields["i"] = "".join(f"{name}\x01{value}\x02" for name, value in properties.items())
        reply = await client.call(Ask.SEND, fields, body_of(self.id, self.size), seconds)
        sent = Sent(self.id, self.producer, began, time.time(), reply.failure)
        if self.deferral:
            sent.kind = "unordered"
        elif not reply.failure:
            queue, offset = int(reply.fields["queueId"]), int(reply.fields["queueOffset"])
            sent.place = Place(client.node.broker, self.topic, queue, offset)
        return sent, reply
