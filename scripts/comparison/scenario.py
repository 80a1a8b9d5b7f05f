"""A measurement in several steps, whose figures are held against bounds of their own."""

from collections.abc import Callable
from dataclasses import dataclass

from .figures import Figures
from .servers import Rig

BUDGET_MIB = 256
BUDGET = f"{BUDGET_MIB}MiB"
MIB = 1 << 20
SECONDS, MILLIS, GIGABYTES, RATE, TIMES = "{:.2f} s", "{:.2f} ms", "{:.1f} GB", "{:,.0f}/s", "{:.2f}x"
MEBIBYTES = "{:,.0f} MiB"


@dataclass(frozen=True)
class Row:
    figure: str
    title: str
    form: str
    most: float | None = None
    least: float | None = None
    least_times_apache: float | None = None


@dataclass(frozen=True)
class Scenario:
    name: str
    on_pintle: Callable[[Rig], Figures]
    rows: list[Row]
    on_apache: Callable[[Rig], Figures] | None = None


def within_budget(figure: str, title: str) -> Row:
    return Row(figure, title, MEBIBYTES, most=1.1 * BUDGET_MIB)
