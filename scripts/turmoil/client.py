"""A client that keeps to one node, master or not, as one with a stale route does."""

import asyncio
from collections.abc import Container

from .node import BROKER_PORT, Node
from .waiting import NotYet, until
from .wire import Ask, Code, Connection, Fields, Reply

# What the Java client allows a send.
TIMEOUT = 3.0


class Door:
    """Shutting it stands for all of a node's clients having refreshed their routes."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.is_open = asyncio.Event()
        self.is_open.set()
        self.calls = 0
        self.connections: list[Connection] = []

    async def shut(self) -> None:
        self.is_open.clear()
        while self.calls:
            await asyncio.sleep(0.01)
        for connection in self.connections:
            connection.close()


class Client:
    def __init__(self, door: Door) -> None:
        self.node, self._door = door.node, door
        self._connection = Connection(door.node.address, BROKER_PORT)
        door.connections.append(self._connection)

    def close(self) -> None:
        self._connection.close()
        self._door.connections.remove(self._connection)

    async def call(self, ask: Ask, fields: Fields, body: bytes = b"", seconds: float = TIMEOUT) -> Reply:
        await self._door.is_open.wait()
        self._door.calls += 1
        try:
            return await self._connection.call(ask, fields, body, seconds)
        finally:
            self._door.calls -= 1

    async def insist(self, ask: Ask, fields: Fields, body: bytes = b"", also: Container[int] = ()) -> Reply:
        """Repeats a request until it succeeds, or gets a code that will `also` do."""

        async def attempt() -> Reply:
            reply = await self.call(ask, fields, body)
            if reply.code != Code.SUCCESS and reply.code not in also:
                raise NotYet(f"{self.node} answers {ask.name} {fields} with {reply.failure}")
            return reply

        return await until(attempt)
