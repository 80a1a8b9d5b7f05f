"""Runs a workload on each side, and turns the reports into figures."""

from collections.abc import Iterator
from itertools import pairwise

from . import remoting, timers
from .figures import Figures, medians
from .generator import Options, Report, Samples, bench, scaled, shortfalls, started
from .servers import Failure, Rig, Server, note
from .workloads import Workload

WARM_UP = 2.0
LIMIT_DURATION = 2.0
# Each waiting pull is renewed once in this period: after 15 s, or up to 5 s later by Apache.
IDLE_WARM_UP, IDLE_DURATION = 6.0, 15.0
# The part of a report that each kind of figure comes from.
FLOWS = {
    "send rate": "send",
    "send p99": "send",
    "drain rate": "delivery",
    "firing rate": "visible",
    "commit rate": "visible",
    "lateness p99": "delivery",
    "query p99": "query",
    "idle CPU": "wait",
}
# Fills pintle's cache once, so that its memory has been touched as Apache's heap has.
TOUCH_CACHE: Options = {"count": 2_000_000, "topic": "touch"}


def cpu_seconds_between(samples: Samples, start: float, end: float) -> float:
    """Counts the intervals at either end in proportion."""
    return sum(
        (cpu_after - cpu_before) * max(0, min(after, end) - max(before, start)) / (after - before)
        for (before, cpu_before), (after, cpu_after) in pairwise(samples)
    )


def timing(workload: Workload, warm_up: float, duration: float) -> Options:
    if "drain" in workload.options:
        return {}
    if workload.figure == "idle CPU":
        warm_up, duration = IDLE_WARM_UP, IDLE_DURATION
    return {"warm-up": warm_up, "duration": duration}


def figures_of(workload: Workload, report: Report, samples: Samples) -> Figures:
    flow = report[FLOWS[workload.figure]]
    start = flow["started_at_ms"] / 1000
    cpu_seconds = cpu_seconds_between(samples, start, start + flow["seconds"])
    if workload.figure == "idle CPU":
        return shortfalls(report) | {"value": cpu_seconds / flow["seconds"]}
    if not flow["messages"]:
        raise Failure(f"no message was handled while {workload.name} was measured")
    if workload.figure == "firing rate":
        timers.ensure_all_were_pending(report)
    value = flow["latency_us"]["p99"] if workload.is_latency else flow["messages_per_second"]
    return shortfalls(report) | {"value": value, "cpu_us": cpu_seconds * 1e6 / flow["messages"]}


class Load:
    def __init__(self, rig: Rig) -> None:
        self.rig = rig

    def on_pintle(self, workload: Workload) -> Figures:
        # A new data directory for each workload, or the disk would fill.
        with self.rig.pintle(workload.pintle_memory) as server:
            if workload.figure not in ("query p99", "idle CPU"):
                self._prepare(server, TOUCH_CACHE)
            figures = self._runs("pintle", server, workload, WARM_UP)
            if workload.is_deduplicated and not remoting.stores_a_resend_once(server, workload.topic):
                raise Failure(f"the topic of {workload.name} does not de-duplicate")
            return figures

    def on_apache(self, workloads: list[Workload]) -> Iterator[tuple[str, Figures]]:
        for apache in dict.fromkeys(workload.apache for workload in workloads if workload.apache):
            sharing = [workload for workload in workloads if workload.apache is apache]
            note(f"apache: starting and warming up for {', '.join(workload.name for workload in sharing)}")
            with self.rig.apache(apache.settings, apache.has_proxy) as server:
                for options in apache.warm_up:
                    self._prepare(server, options)
                for workload in sharing:
                    yield workload.name, self._on_apache(server, workload)

    def on_reply_only(self, workload: Workload) -> Figures:
        with self.rig.reply_only() as server:
            return self._run("reply-only", server, workload, 0.2, min(self.rig.duration, LIMIT_DURATION))

    def _prepare(self, server: Server, options: Options) -> None:
        bench(self.rig, server, scaled(self.rig, options))

    def _on_apache(self, server: Server, workload: Workload) -> Figures:
        if workload.rehearsal:
            topic: Options = {"topic": f"rehearse-{workload.name}"}
            self._prepare(server, workload.options | workload.rehearsal | topic)
        return self._runs("apache", server, workload, WARM_UP + workload.extra_warm_up)

    def _runs(self, side: str, server: Server, workload: Workload, warm_up: float) -> Figures:
        """The store for queries is slow to fill, so they have one run as long as all."""
        duration, runs = self.rig.duration, self.rig.runs
        durations = [duration * runs] if workload.figure == "query p99" else [duration] * runs
        return medians(
            self._run(side, server, workload, warm_up * self.rig.scale, each) for each in durations
        )

    def _run(self, side: str, server: Server, workload: Workload, warm_up: float, duration: float) -> Figures:
        options = timing(workload, warm_up, duration) | scaled(self.rig, workload.options)
        options["topic"] = workload.topic
        if workload.figure == "firing rate":
            count = options["drain"]
            assert isinstance(count, int)
            options |= timers.due_at(timers.moment_after_scheduling(self.rig, server, options, count))
        with started(self.rig, server, options) as generator:
            figures = figures_of(workload, generator.report(), generator.samples)
        cost = f", {figures['cpu_us']:.2f} µs of CPU a message" if "cpu_us" in figures else ""
        note(f"{side} {workload.name}: {workload.show(figures['value'])}{cost}")
        return figures
