"""The status of each bad request. Clients catch most of these themselves, so they use the bare stub."""

import time
from collections.abc import Iterator
from queue import SimpleQueue

import grpc
from rocketmq.grpc_protocol import Code, MessagingServiceStub
from rocketmq.grpc_protocol import service_pb2 as service

from fixture import ENDPOINT, Scenario, create, differs

TYPED = {
    "NORMAL": {},
    "FIFO": {"message_group": "key"},
    "DELAY": {"delivery_timestamp": {"seconds": int(time.time()) + 3600}},
    "TRANSACTION": {},
    "PRIORITY": {"priority": 1},
    "LITE": {"lite_topic": "a"},
}


class Statuses(Scenario):
    def setUp(self) -> None:
        self.name = create()
        self.resource = {"name": self.name}
        self.stub = MessagingServiceStub(self.enterContext(grpc.insecure_channel(ENDPOINT)))
        self.headers = [("x-mq-client-id", self.name), ("x-mq-client-version", "5.1.2")]
        self.headers.append(("x-mq-language", "PYTHON"))

    def call(self, method: str, **fields: object) -> str:
        request = getattr(service, f"{method}Request")(**fields)
        reply = getattr(self.stub, method)(request, metadata=self.headers, timeout=30)
        [first, *_] = reply if isinstance(reply, Iterator) else [reply]
        return Code.Name(first.status.code)

    def message(
        self, topic: str = "", body: bytes = b"x", user: dict | None = None, **system: object
    ) -> dict:
        return {
            "topic": {"name": topic or self.name},
            "body": body,
            "user_properties": user,
            "system_properties": {"message_id": "01" * 17, "body_encoding": "IDENTITY", **system},
        }

    def send(self, *messages: dict) -> str:
        return self.call("SendMessage", messages=messages)

    def receive(self, lease: int = 60, poll: int = 5, **fields: object) -> str:
        request = {
            "group": self.resource,
            "message_queue": {"topic": self.resource, "broker": {"name": "broker-a"}},
            "filter_expression": {"type": "TAG", "expression": "*"},
            "batch_size": 1,
            "invisible_duration": {"seconds": lease},
            "long_polling_timeout": {"seconds": poll},
        }
        return self.call("ReceiveMessage", **request | fields)

    def introduce_consumer(self) -> None:
        commands = SimpleQueue()
        settings = {"client_type": "SIMPLE_CONSUMER", "subscription": {"group": self.resource}}
        commands.put(service.TelemetryCommand(settings=settings))
        self.telemetry = self.stub.Telemetry(iter(commands.get, None), metadata=self.headers)
        self.addCleanup(commands.put, None)
        self.assertEqual(Code.OK, next(self.telemetry).status.code)

    def expect(self, *rows: tuple[str, str]) -> None:
        """Compares all the rows at once, so that one wrong status does not hide the next."""
        self.assertEqual([], [(n, wanted, got) for n, (wanted, got) in enumerate(rows) if wanted != got])

    def test_a_topic_takes_only_its_own_type(self) -> None:
        for accepted in (*TYPED, "MIXED"):
            topic = create(f"--type {accepted}")
            got = {kind: self.send(self.message(topic, message_type=kind, **TYPED[kind])) for kind in TYPED}
            conflicts = dict.fromkeys(TYPED, "MESSAGE_PROPERTY_CONFLICT_WITH_TYPE")
            allowed = TYPED if accepted == "MIXED" else [accepted]
            self.assertEqual(conflicts | dict.fromkeys(allowed, "OK"), got, accepted)

    def test_bad_messages(self) -> None:
        def status(**fields: object) -> str:
            return self.send(self.message(**fields))

        self.expect(
            ("OK", status()),
            ("MESSAGE_CORRUPTED", self.send()),
            ("MESSAGE_CORRUPTED", self.send(self.message(), self.message(create()))),
            ("ILLEGAL_TOPIC", status(topic="no spaces")),
            ("ILLEGAL_TOPIC", status(topic="t" * 128)),
            ("ILLEGAL_TOPIC", status(topic="rmq_sys_anything")),
            ("MESSAGE_BODY_EMPTY", status(body=b"")),
            ("MESSAGE_BODY_TOO_LARGE", status(body=bytes((4 << 20) + 1))),
            ("MESSAGE_PROPERTIES_TOO_LARGE", status(user={str(n): "x" for n in range(129)})),
            ("MESSAGE_PROPERTIES_TOO_LARGE", status(user={"long": "x" * (16 << 10)})),
            ("ILLEGAL_MESSAGE_PROPERTY_KEY", status(user={"UNIQ_KEY": "x"})),
            ("ILLEGAL_MESSAGE_PROPERTY_KEY", status(user={"name": "a\2b"})),
            ("ILLEGAL_MESSAGE_TAG", status(tag="a|b")),
            ("ILLEGAL_MESSAGE_TAG", status(tag=" ")),
            ("ILLEGAL_MESSAGE_KEY", status(keys=["a\1b"])),
            ("ILLEGAL_MESSAGE_GROUP", status(message_group="g" * 64)),
            ("ILLEGAL_MESSAGE_ID", status(message_id="")),
        )

    def test_bad_receives(self) -> None:
        self.introduce_consumer()
        bad_filter = differs("INTERNAL_SERVER_ERROR", "ILLEGAL_FILTER_EXPRESSION")
        self.expect(
            ("MESSAGE_NOT_FOUND", self.receive(poll=1)),
            (differs("ILLEGAL_INVISIBLE_TIME", "MESSAGE_NOT_FOUND"), self.receive(lease=9, poll=1)),
            ("ILLEGAL_INVISIBLE_TIME", self.receive(lease=13 * 3600)),
            ("ILLEGAL_CONSUMER_GROUP", self.receive(group={"name": "no spaces"})),
            (bad_filter, self.receive(filter_expression={"type": "SQL", "expression": "a >"})),
        )

    def test_a_receive_before_any_settings(self) -> None:
        self.assertEqual("OK", self.send(self.message()))
        self.assertEqual(differs("INTERNAL_SERVER_ERROR", "OK"), self.receive())

    def test_bad_handles_and_transactions(self) -> None:
        self.introduce_consumer()
        names, handle = {"group": self.resource, "topic": self.resource}, {"receipt_handle": "nonsense"}
        invalid = differs("INTERNAL_SERVER_ERROR", "INVALID_RECEIPT_HANDLE")
        self.expect(
            (invalid, self.call("AckMessage", **names, entries=[handle])),
            (
                invalid,
                self.call("ChangeInvisibleDuration", **names, **handle, invisible_duration={"seconds": 1}),
            ),
            (invalid, self.call("ForwardMessageToDeadLetterQueue", **names, **handle)),
            ("INVALID_TRANSACTION_ID", self.call("EndTransaction", topic=self.resource, resolution="COMMIT")),
        )

    def test_routes_and_client_ids(self) -> None:
        here = {"scheme": "IPv4", "addresses": [{"host": "127.0.0.1", "port": int(ENDPOINT.split(":")[1])}]}
        new = self.call("QueryRoute", topic={"name": f"{self.name}-new"}, endpoints=here)
        self.assertEqual(differs("TOPIC_NOT_FOUND", "OK"), new)
        self.headers = []
        self.assertEqual("CLIENT_ID_REQUIRED", self.call("QueryRoute", topic=self.resource, endpoints=here))
