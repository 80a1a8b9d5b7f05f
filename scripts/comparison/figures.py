"""What a measurement yields."""

from collections.abc import Iterable
from statistics import median

Figures = dict[str, float]
# The figures of one broker, or of the limits, by workload.
Side = dict[str, Figures]


def medians(runs: Iterable[Figures]) -> Figures:
    runs = list(runs)
    return {name: median(run[name] for run in runs) for name in runs[0]}
