"""Judges a history. Each rule yields a sentence for each time that it was broken."""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import combinations
from typing import TypeVar

from .history import (
    Acked,
    Committed,
    Decided,
    Delivered,
    History,
    Leased,
    Locked,
    OffsetRead,
    OutOfRange,
    Place,
    Round,
    Sent,
    Stored,
    Unlocked,
    VerdictRefused,
)

LOCK_TRUST = 30.0
# Brokers count whole milliseconds.
CLOCK_SLACK = 0.002

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


def grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def final_places(history: History) -> dict[str, list[Place]]:
    copies = grouped(history.of(Stored), lambda stored: stored.id)
    return {id: sorted(stored.place for stored in each) for id, each in copies.items()}


def sightings(history: History) -> Iterator[tuple[str, Place]]:
    for event in history.events:
        if isinstance(event, Sent | Delivered | Stored) and event.place:
            yield event.id, event.place


def nothing_is_lost(history: History) -> Iterator[str]:
    places = final_places(history)
    rolled_back = {verdict.id for verdict in history.of(Decided) if not verdict.commits}
    for sent in history.of(Sent):
        is_owed = not sent.failure and sent.id not in rolled_back
        if is_owed and (sent.id not in places or (sent.place and sent.place not in places[sent.id])):
            yield f"acknowledged and then lost: {sent}"
    for got in history.of(Delivered):
        if got.id not in places or (got.place and got.place not in places[got.id]):
            yield f"delivered and then lost: {got}"
    for event in history.of(OutOfRange):
        yield f"a queue fell behind its consumer: {event}"


def nothing_is_made_up(history: History) -> Iterator[str]:
    sent = {event.id for event in history.of(Sent)}
    return (f"never sent: {stored}" for stored in history.of(Stored) if stored.id not in sent)


def one_message_per_offset(history: History) -> Iterator[str]:
    first: dict[Place, str] = {}
    for id, place in sightings(history):
        if first.setdefault(place, id) != id:
            yield f"both {first[place]} and {id} were at {place}"


def queues_have_no_gaps(history: History) -> Iterator[str]:
    for queue, stored in grouped(history.of(Stored), lambda stored: stored.place[:3]).items():
        if sorted(each.place.offset for each in stored) != list(range(len(stored))):
            yield f"the offsets of {queue} do not count from 0 to {len(stored) - 1}"


def stored_once(history: History) -> Iterator[str]:
    places = final_places(history)
    for sent in history.of(Sent):
        if sent.kind != "resent" and len(places.get(sent.id, ())) > 1:
            yield f"stored at {places[sent.id]}: {sent}"


def order_is_kept(history: History) -> Iterator[str]:
    """A send that failed may still be on its way, and so has no place in the order."""
    places = final_places(history)
    latest: dict[tuple[str, Hashable], tuple[int, str]] = {}
    for sent in history.of(Sent):
        if sent.failure or sent.kind == "unordered":
            continue
        # Of several copies, only the one that was acknowledged is known to have come in its turn.
        copies = [sent.place] if sent.place else places.get(sent.id, [])
        if len(copies) == 1:
            stream, offset = (sent.producer, copies[0][:3]), copies[0].offset
            if stream in latest and latest[stream][0] > offset:
                yield f"{sent.id} at {copies[0]} overtook {latest[stream][1]} at {latest[stream][0]}"
            latest[stream] = offset, sent.id


def timers_are_not_early(history: History) -> Iterator[str]:
    due = {sent.id: sent.due for sent in history.of(Sent) if sent.due}
    for got in history.of(Delivered):
        if got.at < due.get(got.id, 0) - CLOCK_SLACK:
            yield f"{due[got.id] - got.at:.3f} s early: {got}"


def verdicts_hold(history: History) -> Iterator[str]:
    verdicts, places = {verdict.id: verdict for verdict in history.of(Decided)}, final_places(history)
    for verdict in verdicts.values():
        if not verdict.commits and verdict.id in places:
            yield f"rolled back, and stored at {places[verdict.id]}: {verdict}"
    for got in history.of(Delivered):
        if got.id in verdicts and got.at < verdicts[got.id].at:
            yield f"delivered before its verdict: {got}"
    for refusal in history.of(VerdictRefused):
        yield f"an acknowledged half message was forgotten: {refusal}"


def leases_hold(history: History) -> Iterator[str]:
    acks = grouped(history.of(Acked), lambda ack: ack.id)
    for id, leases in grouped(history.of(Leased), lambda lease: lease.id).items():
        done = min((ack.at for ack in acks.get(id, ()) if ack.is_certain), default=math.inf)
        for lease in leases:
            if lease.began > done:
                yield f"acknowledged at {done}, and came back: {lease}"
        for first, second in combinations(leases, 2):
            # Either may have been granted first.
            spans = second.ended - first.began - first.seconds, first.ended - second.began - second.seconds
            if max(spans) < -CLOCK_SLACK:
                yield f"leased twice at once: {first} and {second}"


def unconsumed(history: History) -> set[str]:
    owed = {sent.id for sent in history.of(Sent) if sent.is_consumed and not sent.failure}
    owed |= {lease.id for lease in history.of(Leased)}
    return owed - {ack.id for ack in history.of(Acked)}


def all_is_consumed(history: History) -> Iterator[str]:
    return (
        f"{id} was not acknowledged by a consumer, and did not come" for id in sorted(unconsumed(history))
    )


def locks_have_one_holder(history: History) -> Iterator[str]:
    let_go = {(event.lock, event.client): event.at for event in history.of(Unlocked)}
    for lock, grants in grouped(history.of(Locked), lambda grant: grant.lock).items():
        trusted_until: dict[str, float] = {}
        for grant in sorted(grants, key=lambda grant: grant.ended):
            trusted_until = {client: end for client, end in trusted_until.items() if end > grant.ended}
            until = min(grant.began + LOCK_TRUST, let_go.get((lock, grant.client), math.inf))
            if grant.client not in trusted_until and trusted_until and until > grant.ended:
                yield f"granted while {', '.join(trusted_until)} trusted it: {grant}"
            trusted_until[grant.client] = until


def offsets_are_kept(history: History) -> Iterator[str]:
    certain: dict[str, int] = {}
    # These may take effect at any later time.
    doubtful: set[tuple[str, int | None]] = set()
    for event in history.events:
        if isinstance(event, Committed) and event.is_certain:
            certain[event.group] = event.offset
        elif isinstance(event, Committed):
            doubtful.add((event.group, event.offset))
        elif isinstance(event, OffsetRead):
            expected = certain.get(event.group, event.offset)
            if event.offset != expected and (event.group, event.offset) not in doubtful:
                yield f"{expected} was committed: {event}"


def planned_moves_fail_no_send(history: History) -> Iterator[str]:
    failures = [sent for sent in history.of(Sent) if sent.failure]
    for each in history.of(Round):
        for sent in failures:
            if each.began <= sent.began <= each.ended and sent.producer.startswith(each.spares):
                yield f"failed in {each.scenario}: {sent}"


RULES = [
    nothing_is_lost,
    nothing_is_made_up,
    one_message_per_offset,
    queues_have_no_gaps,
    stored_once,
    order_is_kept,
    timers_are_not_early,
    verdicts_hold,
    leases_hold,
    all_is_consumed,
    locks_have_one_holder,
    offsets_are_kept,
    planned_moves_fail_no_send,
]


def check(history: History) -> dict[str, list[str]]:
    """The rules that were broken, and how."""
    return {rule.__name__: found for rule in RULES if (found := list(rule(history)))}
