"""The figures as Markdown."""

from collections.abc import Iterator

from .figures import Figures, Side
from .generator import SHORTFALLS
from .scenario import Row, Scenario
from .workloads import WORKLOADS, Workload

COLUMNS = ["Workload", "pintle", "Apache", "Ratio", "Target", "Met", "pintle CPU", "Apache CPU", "Reply-only"]
LEGEND = """\
Messages a second, with 1 KiB bodies, 16 queues and 4 connections of 64 in flight unless stated.
Each broker has one core, and flushes before it acknowledges. CPU is the broker's, for each message.
Reply-only is the same load on a server that stores nothing. A filter's rate counts the messages
that it passes over. "Own" is pintle's rate in the plain 1 KiB workload."""


def render(pintle: Side, apache: Side, limits: Side, scenarios: list[Scenario]) -> str:
    parts = []
    if measured := [workload for workload in WORKLOADS if workload.name in pintle | apache]:
        rows = [row(workload, pintle, apache, limits) for workload in measured]
        parts += [markdown(COLUMNS, rows), LEGEND]
    if "fresh_bytes_per_second" in (disk := limits.get("disk", {})):
        parts.append(
            f"In durable pieces of 256 KiB, the disk writes {disk['fresh_bytes_per_second'] / 1e9:.2f} GB/s "
            "to fresh blocks, as a growing log does, "
            f"and {disk['bytes_per_second'] / 1e9:.2f} GB/s to blocks written before. "
            f"It makes 4 KiB durable in {disk['small_write_us']:.0f} µs."
        )
    if rows := [
        scenario_row(each, pintle.get(scenario.name, {}), apache.get(scenario.name, {}))
        for scenario in scenarios
        if scenario.name in pintle | apache
        for each in scenario.rows
    ]:
        parts.append(markdown(["Measurement", "pintle", "Apache", "Target", "Met"], rows))
    return "\n\n".join([*parts, *shortfalls("pintle", pintle), *shortfalls("Apache", apache)])


def scenario_row(row: Row, pintle: Figures, apache: Figures) -> list[str]:
    ours, theirs = pintle.get(row.figure), apache.get(row.figure)
    target, met = "", ""
    if row.most is not None:
        target, met = "≤ " + row.form.format(row.most), "" if ours is None else verdict(ours <= row.most)
    elif row.least is not None:
        target, met = "≥ " + row.form.format(row.least), "" if ours is None else verdict(ours >= row.least)
    elif row.least_times_apache is not None:
        target = f"≥ {row.least_times_apache:g}x"
        if ours and theirs:
            met = f"{verdict(ours / theirs >= row.least_times_apache)}, {ours / theirs:.3g}x"
    values = ("" if value is None else row.form.format(value) for value in (ours, theirs))
    return [row.title, *values, target, met]


def row(workload: Workload, pintle: Side, apache: Side, limits: Side) -> list[str]:
    def value(side: Side) -> str:
        return workload.show(side[workload.name]["value"]) if workload.name in side else ""

    def cpu(side: Side) -> str:
        micros = side.get(workload.name, {}).get("cpu_us")
        return "" if micros is None else f"{micros:.2f} µs"

    judged = judgement(workload, pintle, apache)
    return [workload.title, value(pintle), value(apache), *judged, cpu(pintle), cpu(apache), value(limits)]


def judgement(workload: Workload, pintle: Side, apache: Side) -> tuple[str, str, str]:
    """The ratio, the target and whether it is met."""
    ours = pintle.get(workload.name)
    other = pintle.get(workload.baseline) if workload.baseline else apache.get(workload.name)
    times = ours["value"] / other["value"] if ours and other and other["value"] else None
    own = " own" if workload.baseline else ""
    ratio, target = "" if times is None else f"{times:.3g}x{own}", workload.target
    if target is None:
        return ratio, "", ""
    if workload.has_ceiling:
        return ratio, f"< {workload.show(target)}", verdict(ours["value"] < target) if ours else ""
    met = "" if times is None else verdict(times <= target if workload.is_latency else times >= target)
    return ratio, f"{'≤' if workload.is_latency else '≥'} {target:g}x{own}", met


def shortfalls(broker: str, side: Side) -> Iterator[str]:
    for name, figures in side.items():
        for figure, meaning in SHORTFALLS.items():
            if count := figures.get(figure):
                yield f"{broker}, in `{name}`: {count:,.0f} {meaning}."


def verdict(met: bool) -> str:
    return "yes" if met else "**no**"


def markdown(header: list[str], rows: list[list[str]]) -> str:
    """Padded, so that it reads in a terminal too. The first column is names, and the others are figures."""
    first, *widths = (max(map(len, column)) for column in zip(header, *rows, strict=True))
    rule = ["-" * first, *(":".rjust(width, "-") for width in widths)]
    lines = ([name.ljust(first), *map(str.rjust, cells, widths)] for name, *cells in [header, rule, *rows])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
