"""The figures as Markdown."""

from collections.abc import Iterator

from .load import Figures
from .workloads import WORKLOADS, Workload

Side = dict[str, Figures]

COLUMNS = ["Workload", "pintle", "Apache", "Ratio", "Target", "Met", "pintle CPU", "Apache CPU", "Reply-only"]
LEGEND = """\
Messages a second, with 1 KiB bodies, 16 queues and 4 connections of 64 in flight unless stated.
Each broker has one core, and flushes before it acknowledges. CPU is the broker's, for each message.
Reply-only is the same load on a server that stores nothing. A filter's rate counts the messages
that it passes over. The ratio for keys is to pintle's own rate without them."""
# The figure, its title, its format and the most that it may be.
FOOTPRINT = [
    ("idle_megabytes", "Resident memory when idle", "{:.1f} MB", 30),
    ("seconds_to_ready", "Time to ready", "{:.2f} s", 0.5),
    ("log_overhead", "Log bytes for a lone 200-byte send, over its record's size", "{:.2f}", 1.25),
]
SHORTFALLS = {
    "refused": "requests were refused",
    "unsent": "sends were due but never went out",
    "false_hits": "messages came back from a query for another key",
}


def render(pintle: Side, apache: Side, limits: Side) -> str:
    parts = []
    if measured := [workload for workload in WORKLOADS if workload.name in pintle | apache]:
        rows = [row(workload, pintle, apache, limits) for workload in measured]
        parts += [
            markdown(COLUMNS, rows),
            LEGEND,
            *shortfalls("pintle", pintle),
            *shortfalls("Apache", apache),
        ]
    if "fresh_bytes_per_second" in (disk := limits.get("disk", {})):
        parts.append(
            f"In durable pieces of 256 KiB, the disk writes {disk['fresh_bytes_per_second'] / 1e9:.2f} GB/s "
            "to fresh blocks, as a growing log does, "
            f"and {disk['bytes_per_second'] / 1e9:.2f} GB/s to blocks written before. "
            f"It makes 4 KiB durable in {disk['small_write_us']:.0f} µs."
        )
    if footprint := pintle.get("footprint"):
        rows = [
            [title, form.format(footprint[name]), "≤ " + form.format(most), verdict(footprint[name] <= most)]
            for name, title, form, most in FOOTPRINT
        ]
        parts.append(markdown(["Footprint", "pintle", "Target", "Met"], rows))
    return "\n\n".join(parts)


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
    if workload.figure == "idle CPU":
        return "", f"< {workload.target:.0%}", verdict(ours["value"] < workload.target) if ours else ""
    other = pintle.get(workload.baseline) if workload.baseline else apache.get(workload.name)
    target = (
        f"{'≤' if workload.is_latency else '≥'} {workload.target:g}x{' own' if workload.baseline else ''}"
    )
    if not (ours and other):
        return "", target, ""
    times = ours["value"] / other["value"]
    met = times <= workload.target if workload.is_latency else times >= workload.target
    return f"{times:.3g}x", target, verdict(met)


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
