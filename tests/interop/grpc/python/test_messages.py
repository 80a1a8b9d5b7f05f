"""Each type of message, from the producer to a simple consumer."""

import time

from rocketmq import FilterExpression, Message, Producer, TransactionChecker, TransactionResolution
from rocketmq.grpc_protocol import FilterType
from rocketmq.v5.exception import IllegalArgumentException

from fixture import LONG_LEASE, Scenario, bodies, create, differs, eventually, message, receive, stage


class AsTheBodySays(TransactionChecker):
    def __init__(self) -> None:
        self.checked: set[bytes] = set()

    def check(self, message: Message) -> TransactionResolution:
        self.checked.add(message.body)
        return TransactionResolution.Value(message.body.decode())


class Messages(Scenario):
    def test_every_field_arrives(self) -> None:
        topic = create()
        sent = message(topic, "身体", tag="标签", keys="ключ")
        sent.add_property("città", "Zürich 🚲")
        receipt = self.producer().send(sent)
        [got] = receive(self.simple(topic))
        self.assertEqual(
            (receipt.message_id, topic, sent.body, "标签", {"ключ"}, {"città": "Zürich 🚲"}, 1),
            (got.message_id, got.topic, got.body, got.tag, got.keys, got.properties, got.delivery_attempt),
        )
        self.assertFalse(got.corrupted)

    def test_a_large_body_arrives_intact(self) -> None:
        topic, body = create(), "0123456789" * 400_000
        self.producer().send(message(topic, body))
        [got] = receive(self.simple(topic))
        self.assertTrue(got.body == body.encode() and not got.corrupted)

    def test_a_compressed_remoting_message_is_readable(self) -> None:
        topic, body = create(), "compressible " * 1000
        stage("send-compressed", topic, body)
        self.assertEqual([body], bodies(receive(self.simple(topic))))

    def test_asynchronous_sends_get_consecutive_offsets(self) -> None:
        topic, producer = create("--queues 1"), self.producer()
        sends = [producer.send_async(message(topic, str(n))) for n in range(20)]
        offsets = {str(n): send.result(60).offset for n, send in enumerate(sends)}
        got = bodies(receive(self.simple(topic), 20))
        self.assertEqual(list(range(20)), [offsets[body] for body in got])

    def test_tag_and_sql_filters(self) -> None:
        topic, producer = create("--queues 1"), self.producer()
        for n, tag in enumerate(["red", "green", "blue"]):
            sent = message(topic, tag, tag=tag)
            sent.add_property("n", str(n))
            producer.send(sent)
        by_tag = self.simple(topic, topic, FilterExpression("red || blue"))
        by_sql = self.simple(create(), topic, FilterExpression("n > 0", FilterType.SQL))
        self.assertEqual(["red", "blue"], bodies(receive(by_tag, 2)))
        self.assertEqual(["green", "blue"], bodies(receive(by_sql, 2)))

    def test_the_route_names_the_type_that_a_topic_takes(self) -> None:
        with self.assertRaisesRegex(IllegalArgumentException, "message type not match"):
            self.producer().send(message(create("--type FIFO"), "normal"))

    def test_a_delayed_message_is_never_early_and_a_recalled_one_never_comes(self) -> None:
        topic, producer = create("--type DELAY"), self.producer()
        consumer = self.simple(topic)
        producer.send(message(topic, "connects the producer", delivery_timestamp=int(time.time()) + 3600))
        due = int(time.time()) + 10
        receipt = producer.send(message(topic, "recalled", delivery_timestamp=due - 1))
        self.assertEqual(receipt.message_id, producer.recall_message(topic, receipt.recall_handle))
        producer.send(message(topic, "kept", delivery_timestamp=due))
        [got] = receive(consumer)
        self.assertGreaterEqual(time.time(), due - differs(1, 0))
        self.assertEqual((b"kept", due * 1000), (got.body, got.delivery_timestamp))

    def test_a_higher_priority_is_delivered_first(self) -> None:
        topic, producer = create("--type PRIORITY"), self.producer()
        for priority in (1, 3, 2):
            producer.send(message(topic, "urgent", priority=priority))
        # Apache acknowledges a message before it indexes it. Another group shows when it has.
        receive(self.simple(create(), topic), 3)
        consumer = self.simple(topic)
        self.assertEqual([3, 2, 1], [consumer.receive(1, LONG_LEASE)[0].priority for _ in range(3)])

    def test_only_a_committed_transaction_arrives(self) -> None:
        topic = create("--type TRANSACTION --queues 1")
        producer = self.start(Producer(self.settings, [topic], AsTheBodySays()))
        undone, done = producer.begin_transaction(), producer.begin_transaction()
        producer.send(message(topic, "ROLLBACK"), undone)
        undone.rollback()
        producer.send(message(topic, "COMMIT"), done)
        done.commit()
        self.assertEqual(["COMMIT"], bodies(receive(self.simple(topic))))

    def test_orphans_are_settled_by_the_checker(self) -> None:
        topic, checker = create("--type TRANSACTION --queues 1"), AsTheBodySays()
        producer = self.start(Producer(self.settings, [topic], checker))
        for verdict in ("ROLLBACK", "COMMIT"):
            producer.send(message(topic, verdict), producer.begin_transaction())
        eventually(lambda: checker.checked == {b"ROLLBACK", b"COMMIT"})
        self.assertEqual(["COMMIT"], bodies(receive(self.simple(topic))))
