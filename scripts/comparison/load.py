"""Runs each workload on pintle and on its peer in turn, and turns the reports into figures."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext

from . import java, remoting, timers
from .credentials import Credentials
from .figures import Figures, Side, with_spread
from .generator import DEFAULTS, Generator, Options, bench, scaled, shortfalls, started
from .peers import Peer
from .servers import Failure, Rig, Server, note
from .workloads import FILL, Workload

WARM_UP = 1.0
LIMIT_DURATION = 2.0
# Each waiting pull is renewed once in this period: after 15 s, or up to 5 s later by Apache.
IDLE_WARM_UP, IDLE_DURATION = 6.0, 15.0
# The part of a report that each kind of figure comes from.
FLOWS = {
    "send rate": "send",
    "send p99": "send",
    "delivery p99": "delivery",
    "drain rate": "delivery",
    "firing rate": "visible",
    "commit rate": "visible",
    "lateness p99": "delivery",
    "query p99": "query",
    "idle CPU": "wait",
}
# Fills pintle's cache once, so that its memory has been touched as a JVM's heap has.
TOUCH_CACHE: Options = {"count": 30_000, "size": 64 << 10, "window": 8, "topic": "touch"}
# What the stock client's groups read in a run, all together.
STOCK_DELIVERIES = 600_000


def timing(workload: Workload, warm_up: float, duration: float) -> Options:
    if "drain" in workload.options:
        return {}
    if workload.figure == "idle CPU":
        warm_up, duration = IDLE_WARM_UP, IDLE_DURATION
    return {"warm-up": warm_up, "duration": duration}


def figures_of(workload: Workload, generator: Generator) -> Figures:
    report = generator.report()
    flow = report[FLOWS[workload.figure]]
    start, seconds = flow["started_at_ms"] / 1000, flow["seconds"]
    if workload.figure == "idle CPU":
        return shortfalls(report) | {"value": generator.meter.cpu_seconds(start, seconds) / seconds}
    if not flow["messages"]:
        raise Failure(f"no message was handled while {workload.name} was measured")
    if workload.figure == "firing rate":
        timers.ensure_all_were_pending(report)
    value = flow["latency_us"]["p99"] if workload.is_latency else flow["messages_per_second"]
    return shortfalls(report) | {"value": value} | generator.meter.costs(start, seconds, flow["messages"])


class Load:
    """It fills in `figures`, by side and then by workload."""

    def __init__(
        self, rig: Rig, credentials: Credentials, figures: dict[str, Side], only: str | None
    ) -> None:
        self.rig, self.credentials, self.figures, self.only = rig, credentials, figures, only
        self.drivers: dict[str, java.Driver] = {}

    def measure(self, workloads: list[Workload]) -> None:
        for peer in dict.fromkeys(workload.peer for workload in workloads):
            sharing = [workload for workload in workloads if workload.peer is peer]
            with ExitStack() as running:
                server = running.enter_context(self._start(peer)) if peer and self.only != "pintle" else None
                names = {"StockLoad" for workload in sharing if workload.stock}
                names |= {"KafkaLoad"} if server and peer and peer.is_kafka else set()
                self.drivers = {name: running.enter_context(java.driver(self.rig, name)) for name in names}
                if server and peer:
                    note(f"{peer.name}: warming up for {', '.join(workload.name for workload in sharing)}")
                    for options in peer.warm_up:
                        self._prepare(server, options, peer)
                for workload in sharing:
                    self._alternate(workload, server)

    def on_reply_only(self, workload: Workload) -> Figures:
        with self.rig.reply_only() as server:
            return self._bench(server, workload, 0.2, min(self.rig.duration, LIMIT_DURATION))

    def _start(self, peer: Peer) -> AbstractContextManager[Server]:
        if peer.is_kafka:
            return self.rig.kafka()
        if peer.is_secure:
            return self.rig.apache(self.credentials.for_apache, java_options=self.credentials.for_java)
        return self.rig.apache(peer.settings, peer.has_proxy)

    def _alternate(self, workload: Workload, peer: Server | None) -> None:
        # The store for queries is slow to fill, so they have one run as long as all.
        duration, runs = self.rig.duration, self.rig.runs
        durations = [duration * runs] if workload.figure == "query p99" else [duration] * runs
        flags = [*workload.pintle_flags, *(self.credentials.for_pintle if workload.is_secure else [])]
        # A new data directory for each workload, or the disk would fill.
        pintle = self.rig.pintle(workload.pintle_memory, *flags, on_both_cpus=workload.on_both_cpus)
        with nullcontext() if self.only == "peers" else pintle as own:
            sides = {"pintle": self._on_pintle(own, workload, durations)} if own else {}
            sides |= {"peers": self._on_peer(peer, workload, durations)} if peer else {}
            results: dict[str, list[Figures]] = {side: [] for side in sides}
            for _ in durations:
                for side, side_runs in sides.items():
                    with peer.paused() if peer and side == "pintle" else nullcontext():
                        results[side].append(figures := next(side_runs))
                    cost = f", {figures['cpu_us']:.2f} µs of CPU a message" if "cpu_us" in figures else ""
                    note(f"{side} {workload.name}: {workload.show(figures['value'])}{cost}")
            for side, each in results.items():
                self.figures[side][workload.name] = with_spread(each)

    def _on_pintle(self, server: Server, workload: Workload, durations: list[float]) -> Iterator[Figures]:
        if workload.figure not in ("query p99", "idle CPU"):
            bench(self.rig, server, scaled(self.rig, TOUCH_CACHE) | self._access(workload.peer))
        for figures in self._runs(server, workload, WARM_UP, durations):
            if workload.is_deduplicated and not remoting.stores_a_resend_once(server, workload.topic):
                raise Failure(f"the topic of {workload.name} does not de-duplicate")
            yield figures

    def _on_peer(self, server: Server, workload: Workload, durations: list[float]) -> Iterator[Figures]:
        assert workload.peer
        if workload.peer.is_kafka:
            yield from self._on_kafka(server, workload.options, workload.topic, workload.kafka_flushes)
        if workload.rehearsal:
            topic: Options = {"topic": f"rehearse-{workload.name}"}
            self._prepare(server, workload.options | workload.rehearsal | topic, workload.peer)
        yield from self._runs(server, workload, WARM_UP + workload.extra_warm_up, durations)

    def _on_kafka(self, server: Server, options: Options, topic: str, flushes: bool) -> Iterator[Figures]:
        """Its tools take a count, so each run's is what the last would have sent in the time."""
        size, batch = (DEFAULTS | options)["size"], options.get("batch", 1)

        def run(kind: str, count: float) -> Figures:
            return self.drivers["KafkaLoad"].run(server, kind, topic, size, batch, round(count))

        if isinstance(backlog := scaled(self.rig, options).get("drain"), int):
            run("send", backlog)
            run("consume", backlog)
            while True:
                yield run("consume", backlog)
        kind = "flush" if flushes else "send"
        figures = run(kind, run(kind, 5000)["value"] * WARM_UP)
        while True:
            yield (figures := run(kind, figures["value"] * self.rig.duration))

    def _prepare(self, server: Server, options: Options, peer: Peer) -> None:
        if not peer.is_kafka:
            bench(self.rig, server, scaled(self.rig, options) | self._access(peer))
            return
        runs, seconds = self._on_kafka(server, options, "warm", flushes=False), options.get("duration", 0)
        assert isinstance(seconds, int | float)
        for _ in range(1 + round(seconds * self.rig.scale / self.rig.duration)):
            next(runs)

    def _access(self, peer: Peer | None) -> Options:
        return self.credentials.for_load if peer and peer.is_secure else {}

    def _runs(
        self, server: Server, workload: Workload, warm_up: float, durations: list[float]
    ) -> Iterator[Figures]:
        if not workload.stock:
            for duration in durations:
                yield self._bench(server, workload, warm_up * self.rig.scale, duration)
                # What was to be compiled or created is there now.
                warm_up = WARM_UP
            return
        kind, width = workload.stock
        # For senders, this only creates the topic.
        backlog = self.rig.scaled(STOCK_DELIVERIES // width // 100) * 100 if kind == "push" else 100
        bench(self.rig, server, FILL | {"count": backlog, "consumers": 0, "topic": workload.topic})
        for run, seconds in enumerate([(WARM_UP + workload.extra_warm_up) * self.rig.scale, *durations]):
            words = (
                kind,
                workload.topic,
                DEFAULTS["size"],
                width,
                backlog if kind == "push" else round(seconds * 1000),
            )
            figures = self.drivers["StockLoad"].run(server, *words)
            if run > 0:
                yield figures

    def _bench(self, server: Server, workload: Workload, warm_up: float, duration: float) -> Figures:
        options = timing(workload, warm_up, duration) | scaled(self.rig, workload.options)
        options |= {"topic": workload.topic} | self._access(workload.peer)
        if workload.share_of_peers_rate:
            if "base" not in self.figures["peers"]:
                raise Failure(f"{workload.name} needs the peer's rate in base; measure that, or give --reuse")
            options["rate"] = round(workload.share_of_peers_rate * self.figures["peers"]["base"]["value"])
        if workload.figure == "firing rate":
            count = options["drain"]
            assert isinstance(count, int)
            options |= timers.due_at(timers.moment_after_scheduling(self.rig, server, options, count))
        with started(self.rig, server, options) as generator:
            return figures_of(workload, generator)
