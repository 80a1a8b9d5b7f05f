"""What pintle costs when it has little to do."""

import json
import socket
import struct
import time
from collections.abc import Iterator

from .load import Figures, bench, medians
from .servers import HOST, Failure, Rig, Server
from .workloads import Options

SETTLE_SECONDS = 1
LONE_SENDS = 1000
TOPIC = "compare-footprint"
PULL = 11
# A record's size, its offset in the queue and its position in the log.
RECORD = struct.Struct(">i16xqq")


def measure(rig: Rig, runs: int) -> Figures:
    return medians(measure_once(rig) for _ in range(runs))


def measure_once(rig: Rig) -> Figures:
    with rig.pintle() as server:
        time.sleep(SETTLE_SECONDS)
        idle = server.resident_bytes()
        lone: Options = {"count": LONE_SENDS, "size": 200, "queues": 1, "connections": 1, "window": 1}
        bench(rig, server, lone | {"topic": TOPIC})
        sizes, positions = zip(*records(server), strict=True)
        return {
            "idle_megabytes": idle / 1e6,
            "seconds_to_ready": server.seconds_to_ready,
            "log_overhead": (positions[-1] - positions[0]) / sum(sizes[:-1]),
        }


def records(server: Server) -> Iterator[tuple[int, int]]:
    """The size and the log position of each lone send."""
    offset = 0
    while offset < LONE_SENDS:
        body = pull(server, offset)
        if not body:
            raise Failure(f"a pull at offset {offset} of {TOPIC} returned nothing")
        while body:
            size, found_at, position = RECORD.unpack_from(body)
            yield size, position
            body, offset = body[size:], found_at + 1


def pull(server: Server, offset: int) -> bytes:
    fields = {"consumerGroup": "compare", "topic": TOPIC, "queueId": 0, "queueOffset": offset}
    fields |= {"maxMsgNums": 32, "sysFlag": 4, "subscription": "*", "expressionType": "TAG", "subVersion": 0}
    fields |= {"commitOffset": 0, "suspendTimeoutMillis": 0}
    header = json.dumps(
        {"code": PULL, "extFields": {name: str(value) for name, value in fields.items()}}
    ).encode()
    with socket.create_connection((HOST, server.broker_port), timeout=10) as connection:
        connection.sendall(struct.pack(">ii", 4 + len(header), len(header)) + header)
        with connection.makefile("rb") as replies:
            frame = replies.read(int.from_bytes(replies.read(4)))
    return frame[4 + int.from_bytes(frame[1:4]) :]
