//! gRPC on the wire: bad input, limits, and what stock clients cannot be made to do. `scripts/interop` has the rest.

mod common;

use std::io::{Read, Write};
use std::net::TcpStream;

use bytes::Bytes;
use common::client::{Request, messages};
use common::grpc::{Grpc, message, receiving, sending};
use common::{Broker, pintle, scratch};
use flate2::Compression;
use flate2::read::{GzEncoder, ZlibEncoder};
use pintle::grpc::MAX_CALLS;
use pintle::grpc::codes::status::*;
use pintle::grpc::codes::{client_type, encoding, message_type, method, scheme, transport};
use pintle::grpc::framing::{MAX_MESSAGE, framed};
use pintle::grpc::messages::*;
use pintle::runtime::cores::Cpus;
use pintle::store::message::MAX_BODY;
use tempfile::TempDir;

fn start(flags: &[&str]) -> (Grpc, Broker, TempDir) {
    let data = scratch();
    let broker = Broker::start(data.path(), flags);
    (Grpc::connect(broker.grpc), broker, data)
}

fn start_small() -> (Grpc, Broker, TempDir) {
    start(&["--memory", "256MiB", "--cpus", &Cpus::allowed().as_slice()[0].to_string()])
}

fn all_of(mut source: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    source.read_to_end(&mut bytes).map(|_| bytes).unwrap()
}

fn property(name: &str, value: &str) -> Property {
    Property { name: name.into(), value: value.into() }
}

fn route(grpc: &Grpc, topic: &str, endpoints: Endpoints) -> Vec<MessageQueue> {
    grpc.ok::<RouteResponse>(method::ROUTE, &RouteRequest { topic: Resource::named(topic), endpoints }).queues
}

fn acking(handles: &[&str]) -> AckRequest {
    let ack = |handle: &&str| Ack { message_id: "id".into(), receipt_handle: (*handle).into() };
    AckRequest {
        group: Resource::named("G"),
        topic: Resource::named("T"),
        entries: handles.iter().map(ack).collect(),
    }
}

fn handle(message: &Message) -> &str {
    message.system.receipt_handle.as_deref().unwrap()
}

#[test]
fn a_route_names_what_was_dialled_and_only_types_that_the_client_knows() {
    let (mut grpc, broker, _data) = start(&[]);
    let dialled = Endpoints { scheme: 0, addresses: vec![Address { host: "mq.example".into(), port: 443 }] };
    let queues = route(&grpc, "T", dialled.clone());
    assert_eq!(
        (queues.len(), &queues[7].broker.endpoints),
        (8, &Endpoints { scheme: scheme::DOMAIN_NAME, ..dialled })
    );
    assert_eq!(
        route(&grpc, "T", Endpoints::default())[0].broker.endpoints.addresses[0].port,
        i32::from(broker.grpc.port())
    );
    for (version, types) in [("5.0.8", 4), ("5.1.0", 5), ("5.2.0", 6)] {
        grpc.headers.splice(1.., [("x-mq-language", "JAVA".into()), ("x-mq-client-version", version.into())]);
        assert_eq!(
            route(&grpc, "T", Endpoints::default())[0].accepted_types,
            (1..=types).collect::<Vec<_>>()
        );
    }
    broker.client().ok(&Request::topic("wide", 100_000));
    assert_eq!(route(&grpc, "wide", Endpoints::default()).len(), 128);

    let (grpc, _broker, _data) = start(&["--auto-create-topics", "false"]);
    let request = RouteRequest { topic: Resource::named("T"), ..RouteRequest::default() };
    assert_eq!(
        [
            grpc.status(method::ROUTE, &request).code,
            grpc.status(method::SEND, &sending(message("T", "m"))).code
        ],
        [TOPIC_NOT_FOUND; 2]
    );
}

#[test]
fn a_bad_send_gets_its_own_code_and_stores_nothing() {
    let (mut grpc, broker, _data) = start(&[]);
    broker.client().ok(&Request::topic("T", 1).with("attributes", "+message.type=MIXED"));
    broker.client().ok(&Request::topic("normal", 1));
    type Spoil = fn(&mut Message);
    let cases: &[(i32, &str, Spoil)] = &[
        (ILLEGAL_TOPIC, "letters", |it| it.topic.name = "a b".into()),
        (ILLEGAL_TOPIC, "reserved", |it| it.topic.name = "SCHEDULE_TOPIC_XXXX".into()),
        (MESSAGE_BODY_EMPTY, "empty", |it| it.body.clear()),
        (MESSAGE_BODY_TOO_LARGE, "4194305", |it| it.body = vec![0; MAX_BODY + 1].into()),
        (PAYLOAD_TOO_LARGE, "limit", |it| it.body = vec![0; MAX_MESSAGE].into()),
        (PAYLOAD_TOO_LARGE, "fields", |it| it.system.keys = vec![String::new(); 1 << 20]),
        (MESSAGE_PROPERTIES_TOO_LARGE, "129", |it| it.user_properties = vec![property("a", "b"); 129]),
        (MESSAGE_PROPERTIES_TOO_LARGE, "16385", |it| it.system.tag = Some("t".repeat(16385))),
        (ILLEGAL_MESSAGE_PROPERTY_KEY, "reserved", |it| it.user_properties.push(property("UNIQ_KEY", "x"))),
        (ILLEGAL_MESSAGE_PROPERTY_KEY, "control", |it| {
            it.user_properties.push(property("a", "\u{2}DELAY\u{1}3"))
        }),
        (ILLEGAL_MESSAGE_TAG, "|", |it| it.system.tag = Some("a|b".into())),
        (ILLEGAL_MESSAGE_KEY, "blank", |it| it.system.keys.push(" ".into())),
        (ILLEGAL_MESSAGE_GROUP, "64", |it| it.system.message_group = Some("g".repeat(64))),
        (ILLEGAL_MESSAGE_ID, "blank", |it| it.system.message_id.clear()),
        (BAD_REQUEST, "trace", |it| it.system.trace_context = Some("\u{2}TRAN_MSG\u{1}true".into())),
        (BAD_REQUEST, "host", |it| it.system.born_host = "\u{2}".into()),
        (ILLEGAL_DELIVERY_TIME, "366", |it| {
            it.system.due_at = Some(Time { seconds: i64::MAX, nanos: i32::MAX })
        }),
        (BAD_REQUEST, "priority", |it| it.system.priority = Some(-1)),
        (ILLEGAL_LITE_TOPIC, "letters", |it| it.system.lite_topic = Some("a.b".into())),
        (MESSAGE_PROPERTY_CONFLICT_WITH_TYPE, "lite", |it| {
            (it.system.lite_topic, it.system.priority) = (Some("a".into()), Some(1))
        }),
        (MESSAGE_PROPERTY_CONFLICT_WITH_TYPE, "Normal", |it| {
            (it.topic.name, it.system.message_group) = ("normal".into(), Some("g".into()))
        }),
        (BAD_REQUEST, "hour", |it| {
            (it.system.message_type, it.system.first_check_after) =
                (message_type::TRANSACTION, Some(Time::of(3_600_001)))
        }),
        (MESSAGE_CORRUPTED, "gzip", |it| {
            it.body = all_of(GzEncoder::new(&vec![0; MAX_BODY + 1][..], Compression::fast())).into();
            it.system.body_encoding = encoding::GZIP;
        }),
    ];
    for (code, cause, spoil) in cases {
        let mut spoilt = message("T", "m");
        spoil(&mut spoilt);
        let status = grpc.status(method::SEND, &sending(spoilt));
        assert!(status.code == *code && status.message.contains(cause), "{cause}: {status:?}");
    }
    for messages in [vec![], vec![message("T", "m"), message("normal", "m")]] {
        assert_eq!(grpc.status(method::SEND, &SendRequest { messages }).code, MESSAGE_CORRUPTED);
    }
    let whole = framed(&sending(message("T", "m")));
    for bytes in
        [vec![], whole[..20].into(), whole.repeat(2), [&[1], &whole[1..]].concat(), vec![0, 0, 0, 0, 1, 0xFF]]
    {
        assert_eq!(grpc.finish(grpc.start_raw(method::SEND, bytes)).status().code, BAD_REQUEST);
    }
    assert_eq!(grpc.finish(grpc.start_raw("/no/such", whole)).grpc_status, transport::UNIMPLEMENTED);
    grpc.headers.push(("x-mq-language", "RUST".into()));
    assert_eq!(grpc.status(method::SEND, &sending(message("T", ""))).code, BAD_REQUEST);
    grpc.headers.clear();
    assert_eq!(grpc.status(method::SEND, &sending(message("T", "m"))).code, CLIENT_ID_REQUIRED);
    assert_eq!([broker.client().max_offset("T", 0), broker.client().max_offset("normal", 0)], [0, 0]);
}

#[test]
fn a_bad_receive_or_receipt_gets_its_own_code_and_loses_nothing() {
    let (grpc, broker, _data) = start(&[]);
    let batch = SendRequest { messages: ["a", "b", "c"].map(|body| message("T", body)).into() };
    let offsets: Vec<_> =
        grpc.ok::<SendResponse>(method::SEND, &batch).entries.iter().map(|it| it.offset).collect();
    assert_eq!(offsets, [0, 1, 2]);
    type Spoil = fn(&mut ReceiveRequest);
    let cases: [(i32, Spoil); 8] = [
        (ILLEGAL_CONSUMER_GROUP, |it| it.group.name.clear()),
        (TOPIC_NOT_FOUND, |it| it.queue.topic.name = "missing".into()),
        (ILLEGAL_FILTER_EXPRESSION, |it| it.filter = Filter { language: 2, expression: "a >".into() }),
        (ILLEGAL_FILTER_EXPRESSION, |it| it.filter.language = 9),
        (ILLEGAL_INVISIBLE_TIME, |it| it.invisible = None),
        (ILLEGAL_INVISIBLE_TIME, |it| it.invisible = Some(Time { seconds: i64::MAX, nanos: 0 })),
        (ILLEGAL_POLLING_TIME, |it| it.poll_time = Some(Time { seconds: -1, nanos: 0 })),
        (BAD_REQUEST, |it| it.batch_size = -1),
    ];
    for (number, (code, spoil)) in cases.into_iter().enumerate() {
        let mut request = receiving("G", "T", 0);
        spoil(&mut request);
        assert_eq!(grpc.status(method::RECEIVE, &request).code, code, "case {number}");
    }

    let got = grpc.receive(&receiving("G", "T", 0));
    let mixed = grpc.finish(grpc.start(
        method::ACK,
        &acking(&[handle(&got[0]), "junk", "1 4294967295 0 0", "1 1073741824 0 1", handle(&got[1])]),
    ));
    let AckResponse { status, entries } = pintle::grpc::framing::decode(mixed.messages[0].clone()).unwrap();
    let codes: Vec<_> = entries.iter().map(|entry| entry.status.code).collect();
    assert_eq!(
        (status.code, &codes[..]),
        (
            MULTIPLE_RESULTS,
            &[OK, INVALID_RECEIPT_HANDLE, INVALID_RECEIPT_HANDLE, INVALID_RECEIPT_HANDLE, OK][..]
        )
    );
    let shown =
        pintle().args(["group", "show", "G", "-n", &broker.name_server.to_string()]).output().unwrap();
    let shown = String::from_utf8(shown.stdout).unwrap();
    assert!(
        shown.contains("tester") && shown.contains("lag in T: 1 messages") && !shown.contains("warning"),
        "{shown}"
    );
}

#[test]
fn a_message_reads_the_same_over_the_other_protocol() {
    let (grpc, broker, _data) = start(&[]);
    let (mut remoting, plain) = (broker.client(), "plain text ".repeat(1000));
    remoting.ok(&Request::topic("T", 1));
    let mut sent = message("T", all_of(GzEncoder::new(plain.as_bytes(), Compression::fast())));
    (sent.system.body_encoding, sent.system.tag, sent.system.keys) =
        (encoding::GZIP, Some("tag".into()), vec!["k1".into(), "k2".into()]);
    sent.user_properties.push(property("颜色", "红"));
    grpc.send(sent.clone());
    let pulled = remoting.ok(&Request::pull("T", 0, 0));
    let stored = messages(&pulled)[0];
    assert_eq!((stored.body, stored.system_flags), (plain.as_bytes(), 0));
    let seen = ["UNIQ_KEY", "TAGS", "KEYS", "颜色"]
        .map(|name| str::from_utf8(stored.properties.get(name).unwrap()).unwrap());
    assert_eq!(seen, [&*sent.system.message_id, "tag", "k1 k2", "红"]);

    let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
    lz4.write_all(plain.as_bytes()).unwrap();
    for (flags, body) in [
        (0x301, all_of(ZlibEncoder::new(plain.as_bytes(), Compression::fast()))),
        (0x101, lz4.finish().unwrap()),
        (0x201, zstd::encode_all(plain.as_bytes(), 1).unwrap()),
    ] {
        remoting.ok(&Request::send("T", 0, body)
            .with("f", flags)
            .with("g", i64::MAX)
            .with("i", "WAIT\u{1}true\u{2}a\u{1}b"));
    }
    let got = grpc.receive(&receiving("G", "T", 0));
    assert_eq!(
        got.iter().filter(|it| it.body == plain && it.system.body_encoding == encoding::IDENTITY).count(),
        4
    );
    assert_eq!((&got[0].user_properties, &got[0].system.keys), (&sent.user_properties, &sent.system.keys));
    assert_eq!(
        (&got[3].user_properties[..], got[3].system.born_at.as_ref().unwrap().seconds),
        (&[property("a", "b")][..], 253_402_300_799)
    );
}

#[test]
fn a_client_that_vanishes_or_cancels_gives_its_messages_back() {
    let (grpc, broker, _data) = start(&[]);
    let (renewing, vanishing) = (
        ReceiveRequest { auto_renew: true, invisible: None, ..receiving("G", "T", 30_000) },
        Grpc::connect(broker.grpc),
    );
    grpc.send(message("T", "held"));
    assert_eq!(vanishing.receive(&renewing).len(), 1);
    drop(vanishing);
    let again = grpc.receive(&renewing);
    assert_eq!((&again[0].body[..], again[0].system.delivery_attempt), (&b"held"[..], Some(2)));
    grpc.ok::<Outcome>(method::TERMINATION, &TerminationRequest::default());
    let again = grpc.receive(&receiving("G", "T", 30_000));
    grpc.ok::<AckResponse>(method::ACK, &acking(&[handle(&again[0])]));

    let cancelled = grpc.start(method::RECEIVE, &renewing);
    grpc.idle(100);
    drop(cancelled);
    grpc.idle(100);
    grpc.send(message("T", vec![1; MAX_BODY]));
    let half_read = grpc.wait(grpc.start(method::RECEIVE, &renewing)).unwrap();
    drop(half_read);
    assert_eq!(grpc.receive(&renewing)[0].system.delivery_attempt, Some(2));
}

#[test]
fn a_poll_ends_before_its_deadline_and_bad_settings_end_the_stream() {
    let (mut grpc, _broker, _data) = start(&[]);
    route(&grpc, "T", Endpoints::default());
    grpc.headers.push(("grpc-timeout", "200m".into()));
    assert_eq!(grpc.status(method::RECEIVE, &receiving("G", "T", u64::MAX / 2)).code, MESSAGE_NOT_FOUND);

    let subscribing =
        |group: &str| Some(Subscribing { group: Resource::named(group), ..Subscribing::default() });
    for (subscription, grpc_status, answers) in [
        (subscribing("G"), transport::OK, 1),
        (subscribing("a b"), transport::INVALID_ARGUMENT, 0),
        (None, transport::INVALID_ARGUMENT, 0),
    ] {
        let settings = Some(Settings {
            client_type: Some(client_type::PUSH_CONSUMER),
            subscription,
            ..Settings::default()
        });
        let ending = grpc.finish(
            grpc.start(method::TELEMETRY, &TelemetryCommand { settings, ..TelemetryCommand::default() }),
        );
        assert_eq!((&*ending.grpc_status, ending.messages.len()), (grpc_status, answers));
    }
}

#[test]
fn a_burst_of_large_sends_is_slowed_and_more_calls_than_the_limit_wait_their_turn() {
    let (grpc, broker, _data) = start_small();
    let body = Bytes::from(vec![7; MAX_BODY]);
    let large = (0..24).map(|_| grpc.start(method::SEND, &sending(message("T", body.clone()))));
    let small = (0..3 * MAX_CALLS).map(|_| grpc.start(method::SEND, &sending(message("T", "m"))));
    route(&grpc, "T", Endpoints::default());
    let statuses: Vec<_> =
        small.chain(large).collect::<Vec<_>>().into_iter().map(|call| grpc.finish(call).status()).collect();
    // A disk that is busy with other tests may fall a second behind.
    let stored = statuses.iter().filter(|status| status.code == OK).count();
    assert!(
        statuses.iter().all(|it| it.code == OK || it.message.contains("disk")),
        "{:?}",
        statuses.iter().find(|it| it.code != OK)
    );
    assert_eq!((0..8).map(|queue| broker.client().max_offset("T", queue)).sum::<u64>(), stored as u64);
    assert!(broker.resident_bytes() < 282 << 20);
}

#[test]
fn floods_of_resets_stalled_requests_and_other_protocols_hurt_no_one_else() {
    let (grpc, broker, _data) = start_small();
    route(&grpc, "T", Endpoints::default());
    let flooder = Grpc::connect(broker.grpc);
    let is_cut_off = (0..100).any(|_| {
        let opened: Result<Vec<_>, _> =
            (0..MAX_CALLS / 2).map(|_| flooder.try_open(method::RECEIVE)).collect();
        let Ok(mut calls) = opened else { return true };
        calls
            .iter_mut()
            .for_each(|(_, body)| drop(body.send_data(framed(&receiving("G", "T", 30_000)).into(), true)));
        flooder.idle(20);
        false
    });
    assert!(is_cut_off);

    let staller = Grpc::connect(broker.grpc);
    let mut stalled: Vec<_> = (0..24).map(|_| staller.try_open(method::SEND).unwrap()).collect();
    let most = Bytes::from(framed(&sending(message("T", vec![0; 1 << 20])))).slice(..1 << 20);
    stalled.iter_mut().for_each(|(_, body)| body.send_data(most.clone(), false).unwrap());
    assert!(staller.try_finish(stalled.remove(0).0).is_err());

    let mut stranger = TcpStream::connect(broker.grpc).unwrap();
    stranger.write_all(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    assert!(all_of(stranger).len() < 100);
    grpc.send(message("T", vec![1; MAX_BODY]));
    assert_eq!(grpc.receive(&receiving("G", "T", 5000))[0].body.len(), MAX_BODY);
}
