"""Single requests to a broker, for what the load generator does not ask."""

import json
import socket
import struct
from collections.abc import Mapping
from typing import NamedTuple

from .servers import Failure, Server

PULL, UPDATE_TOPIC, MAX_OFFSET, HEARTBEAT, SEND = 11, 17, 30, 34, 310


class Reply(NamedTuple):
    fields: dict[str, str]
    body: bytes


def call(server: Server, code: int, fields: Mapping[str, object], body: bytes = b"") -> Reply:
    texts = {name: str(value) for name, value in fields.items()}
    header = json.dumps({"code": code, "extFields": texts}).encode()
    with socket.create_connection((server.host, server.broker_port), timeout=10) as connection:
        connection.sendall(struct.pack(">ii", 4 + len(header) + len(body), len(header)) + header + body)
        with connection.makefile("rb") as replies:
            frame = replies.read(int.from_bytes(replies.read(4)))
    body_at = 4 + int.from_bytes(frame[1:4])
    reply = json.loads(frame[4:body_at])
    if reply["code"] != 0:
        raise Failure(f"request {code} was refused with code {reply['code']}: {reply.get('remark')}")
    return Reply(reply.get("extFields", {}), frame[body_at:])


def create_topic(server: Server, topic: str, queues: int) -> None:
    call(server, UPDATE_TOPIC, {"topic": topic, "readQueueNums": queues, "writeQueueNums": queues, "perm": 6})


def subscribe(server: Server, group: str, topic: str) -> None:
    consumer = {
        "groupName": group,
        "subscriptionDataSet": [{"topic": topic, "subString": "*", "subVersion": 1}],
    }
    call(server, HEARTBEAT, {}, json.dumps({"clientID": group, "consumerDataSet": [consumer]}).encode())


def count_messages(server: Server, topic: str, queues: int) -> int:
    replies = (call(server, MAX_OFFSET, {"topic": topic, "queueId": queue}) for queue in range(queues))
    return sum(int(reply.fields["offset"]) for reply in replies)


def send(server: Server, topic: str) -> Reply:
    """Always the same message, under the same unique key."""
    fields = {"a": "compare", "b": topic, "c": "TBW102", "d": 4, "e": 0, "f": 0, "g": 0, "h": 0}
    fields["i"] = f"UNIQ_KEY\x01{'F' * 32}\x02"
    return call(server, SEND, fields, b"resent")


def stores_a_resend_once(server: Server, topic: str) -> bool:
    first, second = (send(server, topic).fields["queueOffset"] for _ in range(2))
    return first == second
