"""What clients did and were told. Times are seconds of the wall clock, which all processes share."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar


class Place(NamedTuple):
    broker: str
    topic: str
    queue: int
    offset: int


class Event:
    pass


@dataclass(slots=True)
class Sent(Event):
    """Each producer's are recorded in the order of sending. One that failed may have been stored."""

    id: str
    producer: str
    began: float
    ended: float
    # Why it was not acknowledged.
    failure: str | None = None
    place: Place | None = None
    # A transaction's is "unordered", as is a timer's. A stock client's is "resent", and may be stored twice.
    kind: Literal["ordered", "unordered", "resent"] = "ordered"
    due: float | None = None
    # Whether a consumer group takes it and acknowledges it.
    is_consumed: bool = False


@dataclass(slots=True)
class Delivered(Event):
    id: str
    consumer: str
    at: float
    place: Place | None = None


@dataclass(slots=True)
class Stored(Event):
    """Found by reading every queue at the end."""

    id: str
    place: Place


@dataclass(slots=True)
class OutOfRange(Event):
    """A consumer was told that the offset after the last message it got is not in the queue."""

    place: Place
    at: float


@dataclass(slots=True)
class Leased(Event):
    id: str
    began: float
    ended: float
    seconds: float


@dataclass(slots=True)
class Acked(Event):
    """An acknowledgement that was taken, or if not `is_certain`, one that may have been."""

    id: str
    at: float
    is_certain: bool = True


@dataclass(slots=True)
class Decided(Event):
    id: str
    commits: bool
    at: float


@dataclass(slots=True)
class VerdictRefused(Event):
    id: str
    reason: str


@dataclass(slots=True)
class Locked(Event):
    lock: str
    client: str
    began: float
    ended: float


@dataclass(slots=True)
class Unlocked(Event):
    """The client stops trusting the lock, and never asks for it again."""

    lock: str
    client: str
    at: float


@dataclass(slots=True)
class Committed(Event):
    """A group has one client, which commits and reads in turn."""

    group: str
    offset: int
    is_certain: bool


@dataclass(slots=True)
class OffsetRead(Event):
    group: str
    offset: int | None
    at: float


@dataclass(slots=True)
class Round(Event):
    scenario: str
    began: float
    ended: float
    # The producers none of whose sends may fail meanwhile, by how their names start.
    spares: tuple[str, ...] = ()


E = TypeVar("E", bound=Event)


@dataclass
class History:
    events: list[Event] = field(default_factory=list)

    def add(self, event: Event) -> None:
        self.events.append(event)

    def of(self, kind: type[E], since: int = 0) -> list[E]:
        return [event for event in self.events[since:] if isinstance(event, kind)]

    def save(self, path: Path) -> None:
        with path.open("w") as file:
            for event in self.events:
                fields = {name: getattr(event, name) for name in getattr(event, "__slots__", ())}
                print(json.dumps({"event": type(event).__name__} | fields), file=file)
