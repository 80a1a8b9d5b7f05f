"""What pintle costs when it has little to do."""

import struct
import time
from collections.abc import Iterator

from . import remoting
from .figures import Figures, medians
from .generator import Options, bench
from .scenario import SECONDS, Row, Scenario
from .servers import Rig, Server

SETTLE_SECONDS = 1
LONE_SENDS = 1000
TOPIC = "compare-footprint"
# A record's size, its offset in the queue and its position in the log.
RECORD = struct.Struct(">i16xqq")


def measure(rig: Rig) -> Figures:
    return medians(measure_once(rig) for _ in range(rig.runs))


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
        while body:
            size, found_at, position = RECORD.unpack_from(body)
            yield size, position
            body, offset = body[size:], found_at + 1


def pull(server: Server, offset: int) -> bytes:
    fields = {"consumerGroup": "compare", "topic": TOPIC, "queueId": 0, "queueOffset": offset}
    fields |= {"maxMsgNums": 32, "sysFlag": 4, "subscription": "*", "expressionType": "TAG", "subVersion": 0}
    fields |= {"commitOffset": 0, "suspendTimeoutMillis": 0}
    return remoting.call(server, remoting.PULL, fields).body


SCENARIO = Scenario(
    "footprint",
    measure,
    [
        Row("idle_megabytes", "Resident memory when idle", "{:.1f} MB", most=30),
        Row("seconds_to_ready", "Time to ready", SECONDS, most=0.5),
        Row(
            "log_overhead", "Log bytes for a lone 200-byte send, over its record's size", "{:.2f}", most=1.25
        ),
    ],
)
