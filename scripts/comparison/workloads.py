"""What is measured, and what pintle aims for."""

from dataclasses import dataclass
from typing import Literal

# The options of `pintle bench` that hold unless a workload says otherwise.
DEFAULTS = {"size": 1024, "queues": 16, "connections": 4, "window": 64, "consumers": 0}


@dataclass(frozen=True)
class Workload:
    name: str
    title: str
    # As a multiple of Apache's figure: the least for a rate, the most for a latency.
    target: float
    options: dict[str, int]
    figure: Literal["send rate", "send p99", "drain rate"] = "send rate"
    # Apache makes a file for each queue when its first message comes.
    extra_warm_up: float = 0


WORKLOADS = [
    Workload("base", "1 KiB", 10, {}),
    Workload("small", "128 B", 12, {"size": 128}),
    Workload("large", "64 KiB, 8 in flight each", 4, {"size": 64 << 10, "window": 8}),
    Workload("connections", "64 connections, one in flight each", 2, {"connections": 64, "window": 1}),
    Workload("lone", "One connection, one in flight", 1.3, {"connections": 1, "window": 1}),
    Workload("latency", "Send p99 at 25,000 a second", 0.1, {"rate": 25_000}, "send p99"),
    Workload(
        "drain", "Draining a cached backlog, 32 a pull", 2, {"drain": 1_000_000, "consumers": 1}, "drain rate"
    ),
    # Last, because one Apache serves all workloads, and these queues would burden the others.
    Workload("queues", "10,000 queues", 10, {"queues": 10_000}, extra_warm_up=8),
]
