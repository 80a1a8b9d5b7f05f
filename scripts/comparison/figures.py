"""What a measurement yields."""

from collections.abc import Iterable
from statistics import median

Figures = dict[str, float]
# The figures of one broker, or of the limits, by workload.
Side = dict[str, Figures]


def medians(runs: Iterable[Figures]) -> Figures:
    runs = list(runs)
    return {name: median(run[name] for run in runs) for name in runs[0]}


def with_spread(runs: list[Figures]) -> Figures:
    """The spread is from the lowest value to the highest, as a share of the median."""
    middle, values = medians(runs), [run["value"] for run in runs]
    return middle | (
        {"spread": (max(values) - min(values)) / middle["value"]} if len(runs) > 1 and middle["value"] else {}
    )
