"""Puts the figures into docs/benchmarks.md, with a plot."""

import math
from html import escape

from .figures import Side
from .servers import ROOT, Failure
from .table import render, rival
from .workloads import WORKLOADS

PAGE, PLOT = ROOT / "docs/benchmarks.md", ROOT / "docs/benchmarks.svg"
START, END = "<!-- scripts/compare --write replaces from here -->", "<!-- to here -->"
LEFT, PER_DOUBLING, LINE = 420, 50, 18
FONT = 'font-family="sans-serif" font-size="12"'
HEADING = "Times better than RocketMQ (blue) or Kafka (green)"
MARKS = [0.5, 1, 2, 4, 8, 16, 32, 64]


def write(pintle: Side, peers: Side, limits: Side) -> None:
    before, found, rest = PAGE.read_text().partition(START)
    if not found or END not in rest:
        raise Failure(f"{PAGE} has lost the marks between which the figures go")
    table = render(pintle, peers, limits, [])
    picture = f"![How many times better pintle does than its peer]({PLOT.name})"
    PAGE.write_text(f"{before}{START}\n\n{picture}\n\n{table}\n\n{rest[rest.index(END) :]}")
    PLOT.write_text(plot(pintle, peers))


def x(times: float) -> float:
    return round(LEFT + PER_DOUBLING * math.log2(min(max(times, MARKS[0]), MARKS[-1]) / MARKS[0]), 1)


def plot(pintle: Side, peers: Side) -> str:
    bars = []
    for workload in WORKLOADS:
        ours, theirs = pintle.get(workload.name), rival(workload, pintle, peers)
        if workload.peer and not workload.baseline and ours and theirs and ours["value"]:
            by_cpu = workload.target is None
            times = theirs["cpu_us"] / ours["cpu_us"] if by_cpu else ours["value"] / theirs["value"]
            is_cost = workload.is_latency or workload.has_ceiling
            title = f"{workload.title}{', by CPU' if by_cpu else ''}"
            bars.append((title, 1 / times if is_cost else times, workload.peer.is_kafka))
    width, height = x(MARKS[-1]) + 60, LINE * (len(bars) + 3)
    shapes = [f'<rect width="{width}" height="{height}" fill="white"/>']
    shapes.append(f'<text x="{LEFT - 8}" y="{LINE}" text-anchor="end">{HEADING}</text>')
    for mark in MARKS:
        shapes.append(
            f'<path d="M{x(mark)} {LINE + 6}V{height - 8}" stroke="{"#888" if mark == 1 else "#e4e4e4"}"/>'
        )
        shapes.append(f'<text x="{x(mark) + 6}" y="{LINE}" text-anchor="middle">{mark:g}x</text>')
    for line, (title, times, is_kafka) in enumerate(bars, 3):
        y, (start, end) = LINE * line - 4, sorted((x(1), x(times)))
        colour = "#0f8a6a" if is_kafka else "#2563c9"
        shapes.append(f'<text x="{LEFT - 8}" y="{y}" text-anchor="end">{escape(title)}</text>')
        shapes.append(
            f'<rect x="{start}" y="{y - 10}" width="{end - start:.1f}" height="12" fill="{colour}"/>'
        )
        shapes.append(f'<text x="{end + 5}" y="{y}">{times:.1f}</text>')
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" {FONT}>'
    return "\n".join([head, *shapes, "</svg>\n"])
