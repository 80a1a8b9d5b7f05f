"""Each rule must catch a doctored history, and pass the nearest sound one."""

import unittest
from dataclasses import replace

from .checker import RULES, check
from .history import (
    Acked,
    Committed,
    Decided,
    Delivered,
    Event,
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
from .messages import body_of, id_of


def at(offset: int, queue: int = 0) -> Place:
    return Place("broker", "topic", queue, offset)


def sent(id: str, place: Place | None = None) -> Sent:
    return Sent(id, "producer", 1, 2, place=place)


def failed(id: str) -> Sent:
    return Sent(id, "producer", 1, 2, "timed out")


def log(ids: str) -> list[Event]:
    return [Stored(id, at(offset)) for offset, id in enumerate(ids)]


TIMER = replace(sent("a"), kind="unordered", due=10)
HALF = replace(sent("a"), kind="unordered")
LEASED = [replace(sent("a"), is_consumed=True), *log("a"), Leased("a", 3, 3.1, 2)]
HELD = Locked("queue", "first", 0, 1)
COMMITS = [Committed("group", 5, True), Committed("group", 7, False), Committed("group", 9, True)]

SOUND: dict[str, list[Event]] = {
    "plain": [sent("a", at(0)), sent("b", at(1)), Delivered("a", "consumer", 3, at(0)), *log("ab")],
    "a failed send is missing": [failed("a")],
    "a failed send comes late": [failed("a"), sent("b", at(0)), *log("ba")],
    "a stock client's first try comes late": [
        replace(sent("a"), kind="resent"),
        replace(sent("b"), kind="resent"),
        *log("aba"),
    ],
    "a timer on time": [TIMER, Delivered("a", "consumer", 10), *log("a")],
    "a commit": [HALF, Decided("a", True, 5), Delivered("a", "consumer", 6), *log("a")],
    "a rollback": [HALF, Decided("a", False, 5)],
    "a lease runs out": [*LEASED, Leased("a", 4.9, 5, 2), Acked("a", 6)],
    "a doubtful ack fails": [*LEASED, Acked("a", 4, False), Leased("a", 6, 7, 2), Acked("a", 8)],
    "a doubtful ack succeeds": [*LEASED, Acked("a", 4, False)],
    "a lock is renewed": [HELD, Locked("queue", "first", 20, 21)],
    "a lock is let go": [HELD, Unlocked("queue", "first", 5), Locked("queue", "second", 4, 6)],
    "a lock runs out": [HELD, Locked("queue", "second", 30, 31)],
    "the last offset": [*COMMITS, OffsetRead("group", 9, 1)],
    "a doubtful offset comes late": [*COMMITS, OffsetRead("group", 7, 1)],
    "a send fails in a fault": [Round("kill", 0, 5), failed("a")],
    "a send fails before a hand-over": [Round("hand-over", 1.5, 5, ("producer",)), failed("a")],
}

DOCTORED: dict[str, dict[str, list[Event]]] = {
    "nothing_is_lost": {
        "acknowledged": [sent("a", at(0))],
        "moved": [sent("a", at(0, queue=1)), *log("a")],
        "delivered": [failed("a"), Delivered("a", "consumer", 3, at(0))],
        "a timer": [TIMER],
        "a commit": [HALF, Decided("a", True, 5)],
        "a queue shrinks": [OutOfRange(at(5), 1)],
    },
    "nothing_is_made_up": {"a stranger": log("a")},
    "one_message_per_offset": {
        "two acknowledged": [sent("a", at(0)), sent("b", at(0)), *log("b")],
        "one delivered": [failed("a"), Delivered("a", "consumer", 3, at(0)), sent("b", at(0)), *log("b")],
    },
    "queues_have_no_gaps": {"a gap": [failed("a"), Stored("a", at(1))]},
    "stored_once": {
        "a send": [failed("a"), *log("aa")],
        "a timer": [TIMER, *log("aa")],
        "a commit": [HALF, Decided("a", True, 5), *log("aa")],
    },
    "order_is_kept": {
        "by receipt": [sent("a", at(1)), sent("b", at(0)), *log("ba")],
        "by the log": [sent("a"), sent("b"), *log("ba")],
    },
    "timers_are_not_early": {"early": [TIMER, Delivered("a", "consumer", 9.99), *log("a")]},
    "verdicts_hold": {
        "rolled back": [HALF, Decided("a", False, 5), *log("a")],
        "still open": [HALF, Delivered("a", "consumer", 4), Decided("a", True, 5), *log("a")],
        "forgotten": [HALF, Decided("a", False, 5), VerdictRefused("a", "unknown")],
    },
    "leases_hold": {
        "back after its ack": [*LEASED, Acked("a", 4), Leased("a", 6, 7, 2)],
        "back too soon": [*LEASED, Leased("a", 4, 4.5, 2), Acked("a", 8)],
    },
    "all_is_consumed": {
        "never back": LEASED,
        "never delivered": LEASED[:2],
    },
    "locks_have_one_holder": {
        "taken": [HELD, Locked("queue", "second", 28, 29)],
        "taken before it is let go": [HELD, Locked("queue", "second", 3, 4), Unlocked("queue", "first", 5)],
        "renewed by a stale master": [
            HELD,
            Locked("queue", "second", 60, 61),
            Locked("queue", "first", 62, 63),
        ],
    },
    "offsets_are_kept": {
        "older": [*COMMITS, OffsetRead("group", 5, 1)],
        "gone": [*COMMITS, OffsetRead("group", None, 1)],
    },
    "planned_moves_fail_no_send": {"failed": [Round("hand-over", 0, 5, ("producer",)), failed("a")]},
}


class CheckerTest(unittest.TestCase):
    def test_sound_histories_pass(self) -> None:
        for name, events in SOUND.items():
            with self.subTest(name):
                self.assertEqual(check(History(events)), {})

    def test_doctored_histories_break_their_rule(self) -> None:
        for rule in RULES:
            for name, events in DOCTORED[rule.__name__].items():
                with self.subTest(f"{rule.__name__}: {name}"):
                    self.assertIn(rule.__name__, check(History(events)))

    def test_a_damaged_body_is_not_its_message(self) -> None:
        for size in (0, 20, 1500):
            self.assertEqual(id_of(body_of("producer#1", size)), "producer#1")
        body = body_of("producer#1", 100)
        for damaged in (body[:-1], body[:50] + b"?" + body[51:]):
            self.assertNotEqual(id_of(damaged), "producer#1")
