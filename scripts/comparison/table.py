"""The figures as Markdown."""

from collections.abc import Iterator

from .load import Figures
from .workloads import WORKLOADS, Workload

Side = dict[str, Figures]

COLUMNS = ["Workload", "pintle", "Apache", "Ratio", "Target", "Met", "pintle CPU", "Apache CPU", "Reply-only"]
LEGEND = """\
Messages a second, with 1 KiB bodies, 16 queues and 4 connections of 64 in flight unless stated.
Each broker has one core, and flushes before it acknowledges. CPU is the broker's, for each message.
Reply-only is the same load on a server that stores nothing."""
# The figure, its title, its format and the most that it may be.
FOOTPRINT = [
    ("idle_megabytes", "Resident memory when idle", "{:.1f} MB", 30),
    ("seconds_to_ready", "Time to ready", "{:.2f} s", 0.5),
    ("log_overhead", "Log bytes for a lone 200-byte send, over its record's size", "{:.2f}", 1.25),
]
SHORTFALLS = {"refused": "requests were refused", "unsent": "sends were due but never went out"}


def render(pintle: Side, apache: Side, limits: Side) -> str:
    parts = []
    if measured := [workload for workload in WORKLOADS if workload.name in pintle | apache]:
        rows = [row(each, *(side.get(each.name) for side in (pintle, apache, limits))) for each in measured]
        parts += [
            markdown(COLUMNS, rows),
            LEGEND,
            *shortfalls("pintle", pintle),
            *shortfalls("Apache", apache),
        ]
    if disk := limits.get("disk"):
        parts.append(
            f"The disk writes {disk['bytes_per_second'] / 1e9:.2f} GB/s in durable pieces of 256 KiB, "
            f"and makes 4 KiB durable in {disk['small_write_us']:.0f} µs."
        )
    if footprint := pintle.get("footprint"):
        rows = [
            [title, form.format(footprint[name]), "≤ " + form.format(most), verdict(footprint[name] <= most)]
            for name, title, form, most in FOOTPRINT
        ]
        parts.append(markdown(["Footprint", "pintle", "Target", "Met"], rows))
    return "\n\n".join(parts)


def row(
    workload: Workload, pintle: Figures | None, apache: Figures | None, limit: Figures | None
) -> list[str]:
    is_latency = workload.figure == "send p99"

    def value(figures: Figures | None) -> str:
        if not figures:
            return ""
        return f"{figures['value'] / 1000:.2f} ms" if is_latency else f"{figures['value']:,.0f}"

    def cpu(figures: Figures | None) -> str:
        return f"{figures['cpu_us']:.2f} µs" if figures else ""

    ratio = met = ""
    if pintle and apache:
        times = pintle["value"] / apache["value"]
        ratio = f"{times:.3g}x"
        met = verdict(times <= workload.target if is_latency else times >= workload.target)
    target = f"{'≤' if is_latency else '≥'} {workload.target:g}x"
    return [
        workload.title,
        value(pintle),
        value(apache),
        ratio,
        target,
        met,
        cpu(pintle),
        cpu(apache),
        value(limit),
    ]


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
