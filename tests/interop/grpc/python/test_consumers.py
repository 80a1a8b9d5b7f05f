"""The simple, push and lite consumers."""

import os
import re
import subprocess
import sys
from concurrent.futures import wait
from pathlib import Path

from rocketmq import FilterExpression, LitePushConsumer, LiteSimpleConsumer, SimpleConsumer

from fixture import (
    ENDPOINT,
    LONG_LEASE,
    POLL,
    Inbox,
    Scenario,
    bodies,
    create,
    differs,
    eventually,
    message,
    pintle_only,
    receive,
)


class Simple(Scenario):
    @pintle_only
    def test_the_first_receive_may_overtake_the_settings(self) -> None:
        topic = create()
        self.producer().send(message(topic, "early"))
        for n in range(5):
            consumer = self.start(SimpleConsumer(self.settings, f"{topic}-{n}", {topic: FilterExpression()}))
            self.assertEqual(["early"], bodies(consumer.receive(1, LONG_LEASE)))

    def test_a_waiting_poll_is_answered_when_a_message_arrives(self) -> None:
        topic, producer = create(), self.producer()
        consumer = self.simple(topic)
        producer.send(message(topic, "first"))
        receive(consumer)
        consumer.await_duration = 20
        poll = consumer.receive_async(32, LONG_LEASE)
        self.assertFalse(wait([poll], timeout=1).done)
        producer.send(message(topic, "second"))
        self.assertEqual(["second"], bodies(poll.result(10)))

    def test_a_message_comes_back_until_it_is_acknowledged(self) -> None:
        topic = create()
        self.producer().send(message(topic, "again"))
        consumer = self.simple(topic)
        [first] = receive(consumer, lease=differs(10, 1))
        [second] = receive(consumer)
        consumer.change_invisible_duration(second, 1)
        [third] = receive(consumer)
        consumer.ack(third)
        self.assertEqual([1, 2, 3], [each.delivery_attempt for each in (first, second, third)])

    def test_a_fifo_group_waits_for_the_acknowledgement(self) -> None:
        topic, producer = create("--type FIFO --fifo"), self.producer()
        for body in ("first", "second"):
            producer.send(message(topic, body, message_group="key"))
        consumer = self.simple(topic)
        [first] = consumer.receive(1, LONG_LEASE)
        self.assertEqual((b"first", "key"), (first.body, first.message_group))
        self.assertEqual([], consumer.receive(1, LONG_LEASE))
        consumer.ack(first)
        self.assertEqual(["second"], bodies(receive(consumer)))


class Push(Scenario):
    def test_a_failure_is_retried_by_the_policy_and_becomes_a_dead_letter(self) -> None:
        topic = create("--retries 1 --backoff 3000")
        inbox = self.push(topic)
        self.producer().send(message(topic, "poison"))
        self.assertEqual(["poison"], self.dead_letters(topic))
        self.assertEqual([1, 2], inbox.attempts)
        self.assertGreaterEqual(inbox.times[1] - inbox.times[0], differs(1, 2.99))

    def test_a_fifo_group_keeps_its_order_past_a_dead_letter(self) -> None:
        topic, producer = create("--type FIFO --fifo --retries 1 --backoff 1000"), self.producer()
        inbox, rest = self.push(topic), [str(n) for n in range(10)]
        for body in ("poison", *rest):
            producer.send(message(topic, body, message_group="key"))
        self.assertEqual(["poison", "poison", *rest], inbox.wait_for(12))
        self.assertEqual(["poison"], self.dead_letters(topic))


class Lite(Scenario):
    def parent_holding(self, *sends: str) -> str:
        """Each message goes to the lite topic named by its first letter."""
        parent, producer = create("--type LITE --fifo"), self.producer()
        for body in sends:
            producer.send(message(parent, body, lite_topic=body[0]))
        return parent

    def test_a_push_consumer_gets_only_its_lite_topic_in_order(self) -> None:
        parent, inbox = self.parent_holding("b0", "a0", "a1", "b1", "a2"), Inbox()
        self.start(LitePushConsumer(self.settings, parent, parent, inbox)).subscribe_lite("a")
        self.assertEqual(["a0", "a1", "a2"], inbox.wait_for(3))
        self.assertEqual({"a"}, {each.lite_topic for each in inbox.messages})

    @pintle_only
    def test_a_simple_consumer_acknowledges_in_order_and_unsubscribes(self) -> None:
        parent = self.parent_holding("a0", "a1", "a2", "b0")
        consumer = self.settled(self.start(LiteSimpleConsumer(parent, self.settings, parent, POLL)))
        consumer.subscribe_lite("a")
        [first] = consumer.receive(1, LONG_LEASE)
        self.assertEqual([], consumer.receive(1, LONG_LEASE))
        consumer.change_invisible_duration(first, 1)
        [again] = eventually(lambda: consumer.receive(1, LONG_LEASE))
        self.assertEqual((b"a0", 2), (again.body, again.delivery_attempt))
        consumer.ack(again)
        [second] = consumer.receive(1, LONG_LEASE)
        self.assertEqual(b"a1", second.body)
        consumer.ack(second)
        consumer.unsubscribe_lite("a")
        consumer.subscribe_lite("b")
        self.assertEqual(["b0"], bodies(receive(consumer)))


@pintle_only
class Operations(Scenario):
    def test_the_quick_start_of_the_readme(self) -> None:
        readme = (Path(__file__).parents[4] / "README.md").read_text()
        [program] = re.findall(r"^```python\n(.*?)^```", readme, re.MULTILINE | re.DOTALL)
        self.assertIn("127.0.0.1:8081", program)
        command = [sys.executable, "-c", program.replace("127.0.0.1:8081", ENDPOINT)]
        self.assertEqual("hello\n", subprocess.check_output(command, text=True, timeout=60))

    def test_clients_carry_on_after_the_broker_is_killed(self) -> None:
        with subprocess.Popen(
            ["stage", "own-broker"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as broker:
            self.endpoint = broker.stdout.readline().decode().strip()
            producer, inbox, reader = self.producer(), self.push("orders"), self.simple("readers", "orders")
            producer.send(message("orders", "before"))
            inbox.wait_for(1)

            os.write(broker.stdin.fileno(), b"\n")
            self.assertEqual(self.endpoint, broker.stdout.readline().decode().strip())
            eventually(lambda: producer.send(message("orders", "after")), Exception)
            eventually(lambda: "after" in bodies(inbox.messages))
            read = set()
            eventually(
                lambda: read.update(bodies(reader.receive(32, LONG_LEASE))) or len(read) == 2, Exception
            )
            self.assertEqual({"before", "after"}, read)
