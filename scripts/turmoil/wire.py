"""The remoting protocol, as far as the load needs it."""

import asyncio
import json
import struct
from collections.abc import Iterator, Mapping
from enum import IntEnum
from itertools import count
from typing import NamedTuple

# Java 5.3.3, to which routes are given as standard JSON.
VERSION = 479
# Of a record with IPv4 hosts: its size, queue, offset, and the length of its body.
RECORD = struct.Struct(">i8xi4xq56xi")


class Ask(IntEnum):
    PULL = 11
    QUERY_OFFSET = 14
    COMMIT_OFFSET = 15
    UPDATE_TOPIC = 17
    MAX_OFFSET = 30
    END_TRANSACTION = 37
    LOCK = 41
    UNLOCK = 42
    ROUTE = 105
    UPDATE_GROUP = 200
    SEND = 310
    CLUSTER_STATUS = 28006
    POP = 200050
    ACK = 200051


class Code(IntEnum):
    # Not of the protocol: the request may or may not have been carried out.
    NO_REPLY = -1
    SUCCESS = 0
    NOTHING_NEW = 19
    OFFSET_MOVED = 21
    NOT_FOUND = 22
    NO_LEASE = 208
    ILLEGAL = 604


Fields = Mapping[str, object]


class Reply(NamedTuple):
    code: int
    remark: str
    fields: dict[str, str]
    body: bytes

    @property
    def failure(self) -> str | None:
        return None if self.code == Code.SUCCESS else f"code {self.code}: {self.remark}"


class Record(NamedTuple):
    queue: int
    offset: int
    body: bytes


def records(body: bytes) -> Iterator[Record]:
    at = 0
    while at < len(body):
        size, queue, offset, length = RECORD.unpack_from(body, at)
        yield Record(queue, offset, body[at + RECORD.size : at + RECORD.size + length])
        at += size


class Connection:
    """Connects when it has to. Calls may overlap, and go out in the order in which they were made."""

    def __init__(self, host: str, port: int) -> None:
        self._address = host, port
        self._opaques = count()
        self._dialling = asyncio.Lock()
        self._writer: asyncio.StreamWriter | None = None
        self._waiting: dict[int, asyncio.Future[Reply]] = {}

    async def call(self, ask: Ask, fields: Fields, body: bytes, seconds: float) -> Reply:
        opaque, texts = next(self._opaques), {name: str(value) for name, value in fields.items()}
        header = {"code": ask, "language": "JAVA", "version": VERSION, "opaque": opaque, "extFields": texts}
        encoded = json.dumps(header).encode()
        try:
            async with asyncio.timeout(seconds):
                writer = await self._connected()
                reply = self._waiting[opaque] = asyncio.Future[Reply]()
                writer.write(struct.pack(">ii", 4 + len(encoded) + len(body), len(encoded)) + encoded + body)
                return await reply
        except OSError as error:
            self.close(repr(error))
            return Reply(Code.NO_REPLY, repr(error), {}, b"")
        finally:
            self._waiting.pop(opaque, None)

    def close(self, reason: str = "closed by the client") -> None:
        if self._writer:
            self._reading.cancel()
            self._writer.transport.abort()
            self._writer = None
        for reply in self._waiting.values():
            if not reply.done():
                reply.set_result(Reply(Code.NO_REPLY, reason, {}, b""))

    async def _connected(self) -> asyncio.StreamWriter:
        async with self._dialling:
            if not self._writer:
                reader, self._writer = await asyncio.open_connection(*self._address)
                self._reading = asyncio.create_task(self._read(reader))
            return self._writer

    async def _read(self, reader: asyncio.StreamReader) -> None:
        try:
            while True:
                frame = await reader.readexactly(int.from_bytes(await reader.readexactly(4)))
                body_at = 4 + int.from_bytes(frame[1:4])
                header = json.loads(frame[4:body_at])
                reply = self._waiting.get(header["opaque"])
                # The broker's own requests, such as check-backs, go unanswered.
                if header["flag"] & 1 and reply and not reply.done():
                    fields = header.get("extFields", {})
                    reply.set_result(Reply(header["code"], header.get("remark", ""), fields, frame[body_at:]))
        except (OSError, EOFError) as error:
            self.close(f"the connection ended: {type(error).__name__}")


async def call_once(host: str, port: int, ask: Ask, fields: Fields, seconds: float) -> Reply:
    connection = Connection(host, port)
    try:
        return await connection.call(ask, fields, b"", seconds)
    finally:
        connection.close()
