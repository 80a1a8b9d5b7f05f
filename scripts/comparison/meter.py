"""What a server uses while a load runs."""

import time
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

from .figures import Figures
from .servers import Server

SAMPLE_EVERY = 0.02


class Sample(NamedTuple):
    time: float
    cpu_seconds: float
    written: int


class Meter:
    def __init__(self, server: Server) -> None:
        self.server = server
        self.samples: list[Sample] = []

    def watch(self, has_ended: Callable[[], bool]) -> None:
        self._sample()
        while not has_ended():
            time.sleep(SAMPLE_EVERY)
            self._sample()

    def cpu_seconds(self, start: float, seconds: float) -> float:
        return self._growth(lambda sample: sample.cpu_seconds, start, start + seconds)

    def costs(self, start: float, seconds: float, messages: int) -> Figures:
        """Of the `messages` that were handled in that time."""
        return {
            "cpu_us": self.cpu_seconds(start, seconds) * 1e6 / messages,
            "written": self._growth(lambda sample: sample.written, start, start + seconds) / messages,
            "resident": self.server.resident_bytes(),
        }

    def _sample(self) -> None:
        self.samples.append(Sample(time.time(), self.server.cpu_seconds(), self.server.bytes_written()))

    def _growth(self, count: Callable[[Sample], float], start: float, end: float) -> float:
        """Counts the intervals at either end in proportion."""
        return sum(
            (count(after) - count(before))
            * max(0, min(after.time, end) - max(before.time, start))
            / (after.time - before.time)
            for before, after in pairwise(self.samples)
        )
