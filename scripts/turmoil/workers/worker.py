"""What every worker is given."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from itertools import count
from random import Random

from ..client import Client
from ..history import History
from ..messages import Message
from ..topics import QUEUES

# How the names of the harness's own producers start.
OWN = "own-"


@dataclass
class Worker:
    name: str
    client: Client
    history: History
    random: Random
    stop: asyncio.Event

    async def turns(self, mean_pause: float) -> AsyncIterator[int]:
        for turn in count():
            await asyncio.sleep(self.random.uniform(0, 2 * mean_pause))
            if self.stop.is_set():
                return
            yield turn

    def message(self, number: int, topic: str) -> Message:
        size = self.random.choice([20, 100, 300, 1500]) if self.random.random() < 0.99 else 20_000
        return Message(self.name, number, topic, self.random.randrange(QUEUES), size)
