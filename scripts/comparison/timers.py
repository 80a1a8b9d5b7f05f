"""Timers in bulk: very many pending, and very many due at once."""

import math
import time
from datetime import UTC, datetime

from . import probe, remoting
from .figures import Figures
from .generator import Options, Report, bench, shortfalls, started
from .scenario import BUDGET, GIGABYTES, MIB, MILLIS, RATE, SECONDS, Row, Scenario, within_budget
from .servers import Failure, Rig, Server

PENDING = 20_000_000
STORM = 1_000_000
SMALL: Options = {"size": 128}
# The seconds that a generator may take to connect. The first stall of a storm must not be missed.
GENERATOR_START = 0.05


def moment_after_scheduling(rig: Rig, server: Server, options: Options, count: int) -> float:
    """A time by which this broker will have taken `count` timers, and put them in order."""
    trial = {"delay": "1h", "drain": None, "consumers": 0, "warm-up": 0.5, "duration": 1.0}
    rate = bench(rig, server, options | trial | {"topic": "compare-trial"})["send"]["messages_per_second"]
    if not rate:
        raise Failure("the broker took no scheduled message")
    # Apache would round any other time up, and be charged for the wait.
    return float(math.ceil(time.time() + 2 * count / rate + 2))


def due_at(moment: float) -> Options:
    return {"deliver-at": datetime.fromtimestamp(moment, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")}


def ensure_all_were_pending(report: Report) -> None:
    if report["scheduled_too_late"]:
        raise Failure("the timers came due before all were scheduled")


def measure_pending(rig: Rig) -> Figures:
    topic, queues = "compare-pending", 16
    far: Options = {"count": rig.scaled(PENDING), "delay": "1h", "spread": "24h"}
    with rig.pintle(BUDGET) as server:
        report = bench(rig, server, SMALL | far | {"topic": topic, "queues": queues})
        peak = server.peak_resident_bytes()
        restart = server.crash_and_restart()
        # Among all those, near ones must still fire, and no other may have.
        bench(rig, server, SMALL | {"count": 1000, "delay": 0.2, "consumers": 1})
        if fired := remoting.count_messages(server, topic, queues):
            raise Failure(f"{fired} timers fired early")
        return shortfalls(report) | {
            "rate": report["send"]["messages_per_second"],
            "stored": server.stored_bytes() / 1e9,
            "peak": max(peak, server.peak_resident_bytes()) / MIB,
            "restart": restart,
        }


def measure_storm(rig: Rig) -> Figures:
    count = rig.scaled(STORM)
    with rig.pintle(BUDGET) as server:
        moment = moment_after_scheduling(rig, server, SMALL, count) + rig.duration
        quiet = probe.quiet(rig, server)
        options = SMALL | due_at(moment) | {"drain": count, "consumers": 1, "pause": True}
        with started(rig, server, options, yielding=True) as timers:
            time.sleep(max(0, moment - time.time() - 1))
            starts_in = max(0.0, moment - time.time() - GENERATOR_START)
            busy = probe.beside(rig, server, timers.await_backlog, starts_in)
            timers.drain()
            report = timers.report()
    ensure_all_were_pending(report)
    return probe.figures(quiet, busy) | {"seconds": report["visible"]["seconds"]}


SCENARIOS = [
    Scenario(
        "pending",
        measure_pending,
        [
            Row("rate", "20 million pending timers: scheduling them", RATE),
            Row("stored", "… on disk", GIGABYTES),
            within_budget("peak", "… peak memory"),
            Row("restart", "… ready after kill -9", SECONDS, most=2),
        ],
    ),
    Scenario(
        "storm",
        measure_storm,
        [
            Row("seconds", "A million timers due at once: time to fire", SECONDS),
            Row("busy_p99", "… send p99 meanwhile", MILLIS, most=10),
            Row("quiet_p99", "… send p99 when quiet", MILLIS),
        ],
    ),
]
