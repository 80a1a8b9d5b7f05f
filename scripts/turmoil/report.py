"""What a run has shown, as Markdown."""

from itertools import pairwise
from statistics import median

from comparison.scenario import SECONDS
from comparison.table import markdown

from .history import Acked, Committed, Decided, Delivered, History, Leased, Locked, Sent, Stored

EXAMPLES = 5


def outages(by_scenario: dict[str, list[float]]) -> str:
    groups = {name: each for name, each in sorted(by_scenario.items()) if each}
    if groups:
        groups["all"] = [seconds for each in groups.values() for seconds in each]
    rows = [
        [name, str(len(each)), SECONDS.format(median(each)), SECONDS.format(max(each))]
        for name, each in groups.items()
    ]
    return markdown(["From the fault to the next acknowledged send", "Count", "Median", "Worst"], rows)


def stock_clients(history: History, names: tuple[str, ...]) -> str:
    columns = ["Sends", "Failed", "Longest without a send", "Longest without a delivery", "Slowest delivery"]
    return markdown(["Client", *columns], [stock_row(history, name) for name in names])


def stock_row(history: History, name: str) -> list[str]:
    sends = [sent for sent in history.of(Sent) if sent.producer == name]
    acknowledged = {sent.id: sent.ended for sent in sends if not sent.failure}
    # The earliest delivery of each wins.
    arrivals = {got.id: got.at for got in reversed(history.of(Delivered)) if got.consumer == name}
    slowest = max((at - acknowledged.get(id, at) for id, at in arrivals.items()), default=0)
    gaps = (
        max((after - before for before, after in pairwise(sorted(times.values()))), default=0)
        for times in (acknowledged, arrivals)
    )
    return [
        name,
        f"{len(sends):,}",
        f"{len(sends) - len(acknowledged):,}",
        *map(SECONDS.format, (*gaps, slowest)),
    ]


def coverage(history: History) -> dict[str, int]:
    """How much the checker had to go on."""
    sends = [sent for sent in history.of(Sent) if not sent.failure]
    return {
        "acknowledged sends": len(sends),
        "deliveries": len(history.of(Delivered)),
        "stored messages": len(history.of(Stored)),
        "timers": sum(sent.due is not None for sent in sends),
        "committed transactions": sum(verdict.commits for verdict in history.of(Decided)),
        "leases": len(history.of(Leased)),
        "acks": sum(ack.is_certain for ack in history.of(Acked)),
        "lock holders": len({grant.client for grant in history.of(Locked)}),
        "offset commits": sum(commit.is_certain for commit in history.of(Committed)),
    }


def violations(broken: dict[str, list[str]]) -> str:
    lines = []
    for rule, cases in broken.items():
        lines += [f"Broken {len(cases):,} times: {rule.replace('_', ' ')}"]
        lines += [f"  {case}" for case in cases[:EXAMPLES]]
    return "\n".join(lines)
