"""What every scenario starts from. A name from create() is both a topic and a consumer group."""

import os
import subprocess
import threading
import time
import unittest
from collections.abc import Callable
from typing import TypeVar

from rocketmq import (
    ClientConfiguration,
    ConsumeResult,
    Credentials,
    FilterExpression,
    Message,
    MessageListener,
    Producer,
    PushConsumer,
    SimpleConsumer,
)

T = TypeVar("T")
ENDPOINT = os.environ["INTEROP_GRPC"]
APACHE = os.environ["INTEROP_BROKER"] == "apache"
pintle_only = unittest.skipIf(APACHE, "Apache's proxy lacks it")


def differs(apache: T, pintle: T) -> T:
    """Marks a place where pintle differs from Apache RocketMQ on purpose."""
    return apache if APACHE else pintle


POLL = differs(5, 1)
LONG_LEASE = 600


def stage(*arguments: str) -> str:
    return subprocess.check_output(["stage", *arguments], text=True).strip()


def create(options: str = "") -> str:
    return stage("create", *options.split())


def message(topic: str, body: str, **fields: object) -> Message:
    built = Message()
    for name, value in {"topic": topic, "body": body.encode(), **fields}.items():
        setattr(built, name, value)
    return built


def bodies(messages: list[Message]) -> list[str]:
    return [each.body.decode() for each in messages]


def eventually(attempt: Callable[[], T], tolerated: type[Exception] | tuple[()] = ()) -> T:
    """Repeats an attempt until it returns something true."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        try:
            if result := attempt():
                return result
        except tolerated as error:
            result = error
        time.sleep(0.1)
    raise AssertionError(f"gave up waiting, with {result!r}")


def receive(consumer: SimpleConsumer, count: int = 1, lease: int = LONG_LEASE) -> list[Message]:
    """Receives until it has count messages, and acknowledges none."""
    received = []
    eventually(lambda: received.extend(consumer.receive(32, lease)) or len(received) >= count)
    assert len(received) == count, bodies(received)
    return received


class Inbox(MessageListener):
    """Remembers each delivery, and fails those whose body is "poison"."""

    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.attempts: list[int] = []
        self.times: list[float] = []

    def consume(self, message: Message) -> ConsumeResult:
        self.attempts.append(message.delivery_attempt)
        self.times.append(time.monotonic())
        self.messages.append(message)
        return ConsumeResult.FAILURE if message.body == b"poison" else ConsumeResult.SUCCESS

    def wait_for(self, count: int) -> list[str]:
        eventually(lambda: len(self.messages) >= count)
        return bodies(self.messages)


class Scenario(unittest.TestCase):
    endpoint = ENDPOINT

    @property
    def settings(self) -> ClientConfiguration:
        # The default of 3 s is too short for a machine that runs every scenario at once.
        return ClientConfiguration(self.endpoint, Credentials("apps", "their secret"), request_timeout=20)

    def start(self, client: T) -> T:
        client.startup()
        self.addCleanup(threading.Thread(target=client.shutdown, daemon=True).start)
        return client

    def producer(self) -> Producer:
        return self.start(Producer(self.settings))

    def simple(self, group: str, topic: str = "", wanted: FilterExpression | None = None) -> SimpleConsumer:
        subscription = {topic or group: wanted or FilterExpression()}
        return self.settled(self.start(SimpleConsumer(self.settings, group, subscription, POLL)))

    def settled(self, consumer: T) -> T:
        """Waits for the broker's settings, which the client's own start-up does not, and has no call for."""
        self.assertTrue(consumer._init_settings_event.wait(60))
        return consumer

    def push(self, name: str) -> Inbox:
        inbox = Inbox()
        self.start(PushConsumer(self.settings, name, inbox, {name: FilterExpression()}))
        return inbox

    def dead_letters(self, group: str) -> list[str]:
        return bodies(receive(self.simple(create(), stage("dead-letters", group))))
