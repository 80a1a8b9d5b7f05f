"""Mixed load for a long time with retention running, to see whether anything creeps up."""

import time
from contextlib import ExitStack
from functools import partial

from .figures import Figures, medians
from .generator import Options, Report, p99_ms, shortfalls, started
from .scenario import BUDGET, GIGABYTES, MEBIBYTES, MIB, MILLIS, TIMES, Row, Scenario
from .servers import Rig, Server, note

NAME = "soak"
ROUND_SECONDS = 60.0
# A short soak has shorter rounds, so that retention has settled within its first third.
LEAST_ROUNDS = 12
RETAINED_ROUNDS = 2
LOADS: dict[str, Options] = {
    "plain": {"rate": 5000},
    "pop": {"rate": 2000, "pop": True},
    "timers": {"rate": 2000, "delay": 0.5, "spread": 0.5},
    "transactions": {"rate": 2000, "transactions": True},
}
# What is sampled, with its title, its format and the most that it may grow by.
GAUGES = {
    "memory": ("Soak: memory", MEBIBYTES, 1.05),
    "descriptors": ("Soak: descriptors", "{:.0f}", 1.1),
    "disk": ("Soak: disk use", GIGABYTES, 1.2),
    "p99": ("Soak: send p99 of the slowest load", MILLIS, 1.5),
}
# For the broker to close the connections of a round.
SETTLE_SECONDS = 0.2


def play_round(rig: Rig, server: Server, seconds: float) -> list[Report]:
    """Each round has new connections, and checks every message that it sent."""
    common: Options = {"warm-up": 0.0, "duration": seconds, "consumers": 1}
    with ExitStack() as stack:
        runs = [
            started(rig, server, common | load | {"topic": f"soak-{name}"}) for name, load in LOADS.items()
        ]
        return [generator.report() for generator in list(map(stack.enter_context, runs))]


def sample(server: Server, reports: list[Report]) -> Figures:
    time.sleep(SETTLE_SECONDS)
    return {
        "memory": server.resident_bytes() / MIB,
        "descriptors": server.descriptors(),
        "disk": server.stored_bytes() / 1e9,
        "p99": max(p99_ms(report["send"]) for report in reports),
    }


def measure(minutes: float, rig: Rig) -> Figures:
    rounds = max(LEAST_ROUNDS, round(minutes * 60 / ROUND_SECONDS))
    seconds = minutes * 60 / rounds
    samples, reports = [], []
    with rig.pintle(BUDGET, "--retention", f"{RETAINED_ROUNDS * seconds * 1000:.0f}ms") as server:
        for number in range(1, rounds + 1):
            reports += play_round(rig, server, seconds)
            samples.append(sample(server, reports[-len(LOADS) :]))
            shown = (f"{name} {form.format(samples[-1][name])}" for name, (_, form, _) in GAUGES.items())
            note(f"pintle soak, round {number} of {rounds}: {', '.join(shown)}")
    third = rounds // 3
    middle, last = medians(samples[third:-third]), medians(samples[-third:])
    return shortfalls(*reports) | last | {f"{name}_growth": last[name] / middle[name] for name in GAUGES}


def scenario(minutes: float) -> Scenario:
    rows = []
    for name, (title, form, most) in GAUGES.items():
        rows.append(Row(name, f"{title}, in the last third", form))
        rows.append(Row(f"{name}_growth", "… over that in the middle third", TIMES, most=most))
    return Scenario(NAME, partial(measure, minutes), rows)
