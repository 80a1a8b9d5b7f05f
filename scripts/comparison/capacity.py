"""Whether memory and start-up stay the same with very many messages, connections and queues."""

import time

from . import remoting
from .figures import Figures
from .generator import Options, bench, shortfalls
from .scenario import BUDGET, GIGABYTES, MIB, RATE, SECONDS, Row, Scenario, within_budget
from .servers import Failure, Rig
from .workloads import FILL

FEWER, MORE = 10_000_000, 100_000_000
CONNECTIONS = 5000
IDLE_QUEUES = 1_000_000
# Resident memory includes the cache, which should be a small part of what idle queues are charged with.
IDLE_BUDGET = "64MiB"
SETTLE_SECONDS = 1
TOPIC, QUEUES = "compare-capacity", 16
SMALL: Options = {"size": 32, "topic": TOPIC, "queues": QUEUES}


def measure_messages(rig: Rig) -> Figures:
    figures, reports, stored = {}, [], 0
    with rig.pintle(BUDGET) as server:
        for figure, total in [("fewer", FEWER), ("more", MORE)]:
            fill: Options = {"count": rig.scaled(total) - stored, "consumers": 0}
            reports.append(bench(rig, server, FILL | SMALL | fill))
            stored += reports[-1]["send"]["messages"]
            figures[figure] = server.peak_resident_bytes() / MIB
        figures["restart"] = server.crash_and_restart()
        if (found := remoting.count_messages(server, TOPIC, QUEUES)) != stored:
            raise Failure(f"{stored} messages were acknowledged, and {found} are there after the restart")
        figures["stored"] = server.stored_bytes() / 1e9
        figures["restarted"] = server.peak_resident_bytes() / MIB
    return figures | shortfalls(*reports)


def measure_connections(rig: Rig) -> Figures:
    crowd: Options = {"connections": rig.scaled(CONNECTIONS), "window": 4, "consumers": 1}
    with rig.pintle(BUDGET) as server:
        # Four times the budget passes through, so the cache is as full as it gets.
        report = bench(rig, server, crowd | {"count": rig.scaled(1_000_000)})
        peak = server.peak_resident_bytes() / MIB
    return shortfalls(report) | {"peak": peak, "rate": report["send"]["messages_per_second"]}


def measure_idle_queues(rig: Rig) -> Figures:
    queues = rig.scaled(IDLE_QUEUES)
    with rig.pintle(IDLE_BUDGET) as server:

        def settled_megabytes() -> float:
            time.sleep(SETTLE_SECONDS)
            return server.resident_bytes() / 1e6

        remoting.create_topic(server, TOPIC, queues)
        figures = {"empty": settled_megabytes()}
        report = bench(rig, server, SMALL | {"queues": queues, "count": queues})
        figures["used"] = settled_megabytes()
        figures["restart"] = server.crash_and_restart()
        figures["restarted"] = settled_megabytes()
    return figures | shortfalls(report)


def idle(figure: str, title: str) -> Row:
    return Row(figure, title, "{:,.0f} MB", most=200)


SCENARIOS = [
    Scenario(
        "capacity",
        measure_messages,
        [
            within_budget("fewer", "10 million messages of 32 B: peak memory"),
            within_budget("more", "100 million: peak memory"),
            Row("stored", "… on disk", GIGABYTES, least=20),
            Row("restart", "… ready after kill -9", SECONDS, most=1),
            within_budget("restarted", "… peak memory of that start"),
        ],
    ),
    Scenario(
        "crowd",
        measure_connections,
        [
            within_budget("peak", "5,000 connections of 4 in flight: peak memory"),
            Row("rate", "… sends", RATE),
        ],
    ),
    Scenario(
        "idle-queues",
        measure_idle_queues,
        [
            idle("empty", "A million idle queues: memory"),
            idle("used", "… after a message each"),
            idle("restarted", "… and after kill -9"),
            Row("restart", "… ready after that", SECONDS),
        ],
    ),
]
