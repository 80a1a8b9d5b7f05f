"""Runs `pintle bench` against a server, and turns its reports into figures."""

import json
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from itertools import pairwise
from statistics import median
from typing import Any

from .servers import HOST, Failure, Rig, Server
from .workloads import DEFAULTS, Options, Workload

Figures = dict[str, float]
Report = dict[str, Any]
# The wall clock and a server's CPU time, both in seconds.
Samples = list[tuple[float, float]]

SAMPLE_EVERY = 0.02
WARM_UP = 2
LIMIT_DURATION = 2
# Each waiting pull is renewed once in this period: after 15 s, or up to 5 s later by Apache.
IDLE_WARM_UP, IDLE_DURATION = 6, 15
# The part of a report that each kind of figure comes from.
FLOWS = {
    "send rate": "send",
    "send p99": "send",
    "drain rate": "delivery",
    "query p99": "query",
    "idle CPU": "wait",
}
# Fills pintle's cache once, so that its memory has been touched as Apache's heap has.
TOUCH_CACHE: Options = {"count": 2_000_000, "topic": "touch"}
# On one core, Apache's compiler needs 45 to 70 s of load, by the machine, to reach its real rate.
JIT_WARM_UP: list[Options] = [
    {"duration": "15s", "consumers": 1},
    {"drain": 300_000, "consumers": 1},
    {"duration": "50s"},
]


def bench(rig: Rig, server: Server, options: Options) -> tuple[Report, Samples]:
    command = [str(rig.binary), "bench", "--json", f"--cpus={rig.load_cpu}"]
    command += [f"--name-server={HOST}:{server.name_server_port}"]
    given = ((name, value) for name, value in (DEFAULTS | options).items() if value is not None)
    command += [f"--{name}" if value is True else f"--{name}={value}" for name, value in given]
    samples = [(time.time(), server.cpu_seconds())]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            while process.poll() is None:
                time.sleep(SAMPLE_EVERY)
                samples.append((time.time(), server.cpu_seconds()))
            output, _ = process.communicate()
        finally:
            process.kill()
    if process.returncode != 0:
        raise Failure(f"{' '.join(command)} failed\n{output}".strip())
    return json.loads(output), samples


def cpu_seconds_between(samples: Samples, start: float, end: float) -> float:
    """Counts the intervals at either end in proportion."""
    return sum(
        (cpu_after - cpu_before) * max(0, min(after, end) - max(before, start)) / (after - before)
        for (before, cpu_before), (after, cpu_after) in pairwise(samples)
    )


def medians(runs: Iterable[Figures]) -> Figures:
    runs = list(runs)
    return {name: median(run[name] for run in runs) for name in runs[0]}


def note(text: str) -> None:
    print(text, file=sys.stderr)


def timing(workload: Workload, warm_up: float, duration: float) -> Options:
    if workload.figure == "drain rate":
        return {}
    if workload.figure == "idle CPU":
        warm_up, duration = IDLE_WARM_UP, IDLE_DURATION
    return {"warm-up": f"{warm_up * 1000:.0f}ms", "duration": f"{duration * 1000:.0f}ms"}


def figures_of(workload: Workload, report: Report, samples: Samples) -> Figures:
    flow = report[FLOWS[workload.figure]]
    start = flow["started_at_ms"] / 1000
    cpu_seconds = cpu_seconds_between(samples, start, start + flow["seconds"])
    figures = {
        "refused": sum(refusals["requests"] for refusals in report["refusals"].values()),
        "unsent": report["unsent"],
        "false_hits": report["false_hits"],
    }
    if workload.figure == "idle CPU":
        return figures | {"value": cpu_seconds / flow["seconds"]}
    if not flow["messages"]:
        raise Failure(f"no message was handled while {workload.name} was measured")
    value = flow["latency_us"]["p99"] if workload.is_latency else flow["messages_per_second"]
    return figures | {"value": value, "cpu_us": cpu_seconds * 1e6 / flow["messages"]}


class Load:
    def __init__(self, rig: Rig, duration: float, runs: int) -> None:
        self.rig, self.duration, self.runs = rig, duration, runs

    def on_pintle(self, workload: Workload) -> Figures:
        # A new data directory for each workload, or the disk would fill.
        with self.rig.pintle(workload.pintle_memory) as server:
            if workload.figure not in ("query p99", "idle CPU"):
                bench(self.rig, server, TOUCH_CACHE)
            durations = self._durations(workload)
            return medians(self._run("pintle", server, workload, WARM_UP, each) for each in durations)

    def on_apache(self, workloads: list[Workload]) -> Iterator[tuple[str, Figures]]:
        if sharing := [workload for workload in workloads if not workload.own_apache]:
            note("apache: starting and warming up, which takes over a minute")
            with self.rig.apache() as server:
                for options in JIT_WARM_UP:
                    bench(self.rig, server, options)
                for workload in sharing:
                    yield workload.name, self._on_apache(server, workload)
        for workload in workloads:
            if workload.own_apache:
                note(f"apache: starting afresh for {workload.name}")
                with self.rig.apache() as server:
                    yield workload.name, self._on_apache(server, workload)

    def on_reply_only(self, workload: Workload) -> Figures:
        with self.rig.reply_only() as server:
            return self._run("reply-only", server, workload, 0.2, min(self.duration, LIMIT_DURATION))

    def _on_apache(self, server: Server, workload: Workload) -> Figures:
        if workload.rehearsal:
            bench(
                self.rig,
                server,
                workload.options | workload.rehearsal | {"topic": f"rehearse-{workload.name}"},
            )
        warm_up = WARM_UP + workload.extra_warm_up
        return medians(
            self._run("apache", server, workload, warm_up, each) for each in self._durations(workload)
        )

    def _durations(self, workload: Workload) -> list[float]:
        """One for each run. The store for queries is slow to fill, so they have one run as long as all."""
        return [self.duration * self.runs] if workload.figure == "query p99" else [self.duration] * self.runs

    def _run(self, side: str, server: Server, workload: Workload, warm_up: float, duration: float) -> Figures:
        options = (
            timing(workload, warm_up, duration) | workload.options | {"topic": f"compare-{workload.name}"}
        )
        figures = figures_of(workload, *bench(self.rig, server, options))
        cost = f", {figures['cpu_us']:.2f} µs of CPU a message" if "cpu_us" in figures else ""
        note(f"{side} {workload.name}: {workload.show(figures['value'])}{cost}")
        return figures
