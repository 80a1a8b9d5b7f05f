"""What is measured, and what pintle aims for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from .generator import Options

Figure = Literal[
    "send rate",
    "send p99",
    "drain rate",
    "firing rate",
    "commit rate",
    "lateness p99",
    "query p99",
    "idle CPU",
]

# Stores a backlog quickly, where only reading it is timed.
FILL: Options = {"batch": 100, "window": 4, "consumers": 1}


@dataclass(frozen=True, eq=False)
class Apache:
    """One start of Apache, which serves all the workloads that name it."""

    # On one core, its compiler needs 45 to 70 s of load, by the machine, to reach its real rate.
    warm_up: Sequence[Options] = ()
    settings: Sequence[str] = ()
    # In the broker's process, which is the faster of its two modes.
    has_proxy: bool = False


SHARED = Apache([{"duration": 15.0, "consumers": 1}, {"drain": 300_000, "consumers": 1}, {"duration": 50.0}])
FOR_DEFERRED = Apache(
    [
        {"duration": 20.0, "transactions": True, "topic": "warm-transactions"},
        {"duration": 25.0, "delay": 0.5, "consumers": 1, "topic": "warm-timers"},
    ],
    [
        # Its finest. By default a timer is up to a second late.
        "timerPrecisionMs=100",
        # By default it drops the commits that it is behind with, and delivers twice those it checks back.
        "waitTimeMillsInTransactionQueue=120000",
        "endTransactionPoolQueueCapacity=1000000",
        "transactionTimeOut=120000",
    ],
)
GRPC: Options = {"protocol": "grpc"}
WITH_PROXY = Apache(
    [GRPC | {"count": 30_000, "consumers": 4}, GRPC | {"duration": 120.0}],
    # By default one thread for each core takes the acks, and waits for a flush after each.
    ["appendAckAsync=true", "appendCkAsync=true", "grpcConsumerThreadPoolNums=16"],
    has_proxy=True,
)


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    # As a multiple of Apache's figure: the least for a rate, the most for a latency.
    # For idle CPU and lateness it is a ceiling: a share of a core, or microseconds.
    target: float | None
    options: Options
    figure: Figure = "send rate"
    # Holds pintle against its own figure in this workload, instead of against Apache.
    baseline: str | None = None
    # Seconds for Apache to compile a new path, or to make a file for each queue.
    extra_warm_up: float = 0
    # Changes to the options for an untimed first run on Apache, since a drain has no warm-up.
    rehearsal: Options | None = None
    # A workload has its own if what it leaves behind would burden others, and none if it is pintle's alone.
    apache: Apache | None = SHARED
    # As much as Apache's heap, unless Apache also keeps gigabytes of the workload in the page cache.
    pintle_memory: str = "4GiB"

    @property
    def is_latency(self) -> bool:
        return self.figure in ("send p99", "lateness p99", "query p99")

    @property
    def has_ceiling(self) -> bool:
        return self.figure in ("idle CPU", "lateness p99")

    @property
    def is_deduplicated(self) -> bool:
        return "dedup.window" in str(self.options.get("attributes"))

    @property
    def topic(self) -> str:
        return f"compare-{self.name}"

    @property
    def has_limit(self) -> bool:
        """Whether the reply-only server can answer it."""
        return self.apache is SHARED and not self.options.keys() & {"filter", "idle"}

    def show(self, value: float) -> str:
        if self.figure == "idle CPU":
            return f"{value:.2%}"
        return f"{value / 1000:.2f} ms" if self.is_latency else f"{value:,.0f}"


def filtered(kind: str, title: str) -> Workload:
    options: Options = FILL | {"drain": 2_000_000, "size": 128, "filter": kind}
    # One match a pull makes many pulls of a small backlog.
    return Workload(kind, title, 3, options, "drain rate", rehearsal={"drain": 1_000_000, "pull-batch": 1})


WORKLOADS = [
    Workload("base", "1 KiB", 10, {}),
    Workload("keys", "1 KiB with a key each", 0.85, {"keys": True}, baseline="base", extra_warm_up=3),
    Workload("small", "128 B", 12, {"size": 128}),
    Workload("large", "64 KiB, 8 in flight each", 4, {"size": 64 << 10, "window": 8}),
    Workload("connections", "64 connections, one in flight each", 2, {"connections": 64, "window": 1}),
    Workload("lone", "One connection, one in flight", 1.3, {"connections": 1, "window": 1}),
    Workload("latency", "Send p99 at 25,000 a second", 0.1, {"rate": 25_000}, "send p99"),
    Workload(
        "drain", "Draining a cached backlog, 32 a pull", 2, {"drain": 1_000_000, "consumers": 1}, "drain rate"
    ),
    filtered("tag", "Tag filter that matches 1%, 128 B"),
    filtered("sql", "SQL filter that matches 1%, 128 B"),
    Workload(
        "pop",
        "Draining by pop, with an ack each",
        5,
        FILL | {"drain": 200_000, "pop": True},
        "drain rate",
        rehearsal={"drain": 300_000},
        apache=Apache(),
    ),
    Workload(
        "query",
        "Key query p99, 10 million of 128 B",
        1,
        FILL | {"query": 10_000_000, "size": 128, "consumers": None},
        "query p99",
        extra_warm_up=15,
        apache=Apache(),
        pintle_memory="8GiB",
    ),
    Workload(
        "idle",
        "CPU with 10,000 waiting pulls",
        0.01,
        {"idle": True, "queues": 10_000, "consumers": 4},
        "idle CPU",
    ),
    # Last, because one Apache serves most workloads, and these queues would burden the others.
    Workload("queues", "10,000 queues", 10, {"queues": 10_000}, extra_warm_up=8),
    Workload("many-queues", "100,000 queues", 0.8, {"queues": 100_000}, baseline="base", apache=None),
    Workload(
        "dedup",
        "1 KiB, de-duplicated",
        None,
        {"attributes": "+dedup.window=10m"},
        baseline="base",
        apache=None,
    ),
    Workload(
        "transactions",
        "Committed transactions",
        5,
        {"transactions": True, "drain": 300_000, "consumers": 1},
        "commit rate",
        apache=FOR_DEFERRED,
    ),
    Workload(
        "firing",
        "Firing timers that are due together",
        5,
        {"drain": 300_000, "consumers": 1},
        "firing rate",
        apache=FOR_DEFERRED,
    ),
    Workload(
        "lateness",
        "Timer lateness p99 at 10,000 a second",
        10_000,
        {"rate": 10_000, "delay": 1.0, "spread": 1.0, "consumers": 1},
        "lateness p99",
        apache=FOR_DEFERRED,
    ),
    # After the other timers, because Apache goes on sorting these long after it has acknowledged them.
    Workload("scheduling", "Scheduling timers", 5, {"delay": "1h", "spread": "1h"}, apache=FOR_DEFERRED),
    Workload("grpc", "1 KiB over gRPC", 10, GRPC, apache=WITH_PROXY),
    Workload(
        "grpc-latency",
        "gRPC send p99 at 2,000 a second",
        0.2,
        GRPC | {"rate": 2000},
        "send p99",
        apache=WITH_PROXY,
    ),
    Workload(
        "grpc-receive",
        "Draining over gRPC on 4 connections, with an ack each",
        10,
        GRPC | {"drain": 150_000, "consumers": 4},
        "drain rate",
        rehearsal={"drain": 200_000},
        apache=WITH_PROXY,
    ),
]
