"""Ordinary sends at a fixed rate, to show what other work does to their latency."""

from collections.abc import Callable

from .figures import Figures
from .generator import Options, Report, bench, p99_ms, shortfalls, started
from .servers import Rig, Server

RATE = 5000
SENDS: Options = {"rate": RATE, "topic": "compare-probe", "timeout": "60s"}


def quiet(rig: Rig, server: Server) -> Report:
    return bench(rig, server, SENDS | {"warm-up": 1.0, "duration": rig.duration})


def beside(rig: Rig, server: Server, work: Callable[[], object], starts_in: float = 0.0) -> Report:
    """Measures only from when the work starts until it ends: quiet time would water the p99 down."""
    with started(rig, server, SENDS | {"warm-up": starts_in, "duration": "1h"}) as sends:
        work()
        return sends.cut_short()


def figures(quiet: Report, busy: Report) -> Figures:
    before, during = p99_ms(quiet["send"]), p99_ms(busy["send"])
    return {"quiet_p99": before, "busy_p99": during, "p99_ratio": during / before} | shortfalls(quiet, busy)
