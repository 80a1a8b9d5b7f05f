"""Runs `pintle bench` against a server, and turns its reports into figures."""

import json
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise
from statistics import median
from typing import Any

from .servers import HOST, Failure, Rig, Server
from .workloads import DEFAULTS, Workload

Figures = dict[str, float]
Report = dict[str, Any]
# The wall clock and a server's CPU time, both in seconds.
Samples = list[tuple[float, float]]

SAMPLE_EVERY = 0.02
WARM_UP = 2
LIMIT_DURATION = 2
# On one core, Apache's compiler needs 45 s of load before it reaches its real rate.
JIT_WARM_UP: list[dict[str, object]] = [
    {"duration": "15s", "consumers": 1},
    {"drain": 300_000, "consumers": 1},
    {"duration": "20s"},
]


def bench(rig: Rig, server: Server, options: Mapping[str, object]) -> tuple[Report, Samples]:
    command = [str(rig.binary), "bench", "--json", f"--cpus={rig.load_cpu}"]
    command += [f"--name-server={HOST}:{server.name_server_port}"]
    command += [f"--{name}={value}" for name, value in {**DEFAULTS, **options}.items()]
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


class Load:
    def __init__(self, rig: Rig, duration: float, runs: int) -> None:
        self.rig, self.duration, self.runs = rig, duration, runs

    def on_pintle(self, workload: Workload) -> Figures:
        def run() -> Figures:
            # A new data directory each time, or the disk would fill.
            with self.rig.pintle() as server:
                return self._run("pintle", server, workload, WARM_UP, self.duration)

        return medians(run() for _ in range(self.runs))

    def on_apache(self, workloads: list[Workload]) -> Iterator[tuple[str, Figures]]:
        note("apache: starting and warming up, which takes a minute")
        with self.rig.apache() as server:
            for options in JIT_WARM_UP:
                bench(self.rig, server, options)
            for workload in workloads:
                times = WARM_UP + workload.extra_warm_up, self.duration
                yield (
                    workload.name,
                    medians(self._run("apache", server, workload, *times) for _ in range(self.runs)),
                )

    def on_reply_only(self, workload: Workload) -> Figures:
        with self.rig.reply_only() as server:
            return self._run("reply-only", server, workload, 0.2, min(self.duration, LIMIT_DURATION))

    def _run(self, side: str, server: Server, workload: Workload, warm_up: float, duration: float) -> Figures:
        is_drain = workload.figure == "drain rate"
        times = (
            {} if is_drain else {"warm-up": f"{warm_up * 1000:.0f}ms", "duration": f"{duration * 1000:.0f}ms"}
        )
        report, samples = bench(
            self.rig, server, {"topic": f"compare-{workload.name}", **times, **workload.options}
        )
        flow = report["delivery" if is_drain else "send"]
        if not flow["messages"]:
            raise Failure(f"{side} handled no message while {workload.name} was measured")
        start = flow["started_at_ms"] / 1000
        figures = {
            "value": flow["latency_us"]["p99"]
            if workload.figure == "send p99"
            else flow["messages_per_second"],
            "cpu_us": cpu_seconds_between(samples, start, start + flow["seconds"]) * 1e6 / flow["messages"],
            "refused": sum(refusals["requests"] for refusals in report["refusals"].values()),
            "unsent": report["unsent"],
        }
        note(f"{side} {workload.name}: {figures['value']:,.0f}, {figures['cpu_us']:.2f} µs of CPU a message")
        return figures
