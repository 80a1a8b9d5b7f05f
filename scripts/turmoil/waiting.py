"""Waits that end."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from comparison.servers import Failure

PATIENCE = 45.0
T = TypeVar("T")


class NotYet(Exception):
    """Says what is missing, in case it stays so."""


async def until(attempt: Callable[[], Awaitable[T]], every: float = 0.05, patience: float = PATIENCE) -> T:
    deadline = time.monotonic() + patience
    while True:
        try:
            return await attempt()
        except NotYet as missing:
            if time.monotonic() > deadline:
                raise Failure(f"after {patience:g} s, {missing}") from None
        await asyncio.sleep(every)
