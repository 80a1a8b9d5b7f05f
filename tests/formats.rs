//! Data directories that earlier releases wrote. Every later one must open them whole.
//!
//! A new format version adds its own, which `cargo test --test formats -- --ignored` writes.

mod common;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use common::client::{Request, json, messages};
use common::grpc::{Grpc, receiving};
use common::{Broker, Client, files, pintle, scratch};
use pintle::grpc::codes::method;
use pintle::grpc::messages::{Message, Outcome, ReceiveRequest, Resource, SyncLiteRequest};
use pintle::remoting::codec::codes::request;
use serde_json::json;

const RIGHTS: [&str; 5] = ["publish", "subscribe", "admin_topic", "group", "admin_group"];
const YEAR: &str = "31536000";

fn kept(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/formats/version-{version}"))
}

/// Files are kept compressed, being mostly zeros.
fn convert(from: &Path, to: &Path, convert: impl Fn(&[u8]) -> Vec<u8>) {
    for file in files(from, "").into_iter().filter(|file| file.is_file()) {
        let target = to.join(file.strip_prefix(from).unwrap());
        std::fs::create_dir_all(target.parent().unwrap()).unwrap();
        std::fs::write(target, convert(&std::fs::read(file).unwrap())).unwrap();
    }
}

fn send(topic: &str, queue: u32, body: &str, properties: &str) -> Request {
    let properties = format!("UNIQ_KEY={body} {properties}").replace('=', "\u{1}").replace(' ', "\u{2}");
    Request::send(topic, queue, body).with("i", properties)
}

fn verdict(id: &str, flag: u32) -> Request {
    Request::new(request::END_TRANSACTION)
        .with("producerGroup", "P")
        .with("msgId", id)
        .with("commitOrRollback", flag)
}

fn lock(client: &str) -> Request {
    let queues = json!([{"topic": "T", "brokerName": "broker-a", "queueId": 1}]);
    Request::new(request::LOCK)
        .body(json!({"consumerGroup": "readers", "clientId": client, "mqSet": queues}).to_string())
}

fn pop(topic: &str) -> Request {
    let request =
        Request::on_queue(request::POP, topic, 0).with("consumerGroup", "poppers").with("initMode", 0);
    request.with("maxMsgNums", 9).with("invisibleTime", 1).with("pollTime", 0)
}

fn bodies(client: &mut Client, topic: &str, queue: u32) -> Vec<String> {
    let first = client.ok(&Request::on_queue(request::MIN_OFFSET, topic, queue)).number("offset").unwrap();
    let reply = client.ok(&Request::pull(topic, queue, first));
    messages(&reply)
        .iter()
        .map(|message| String::from_utf8_lossy(&message.body[..message.body.len().min(9)]).into())
        .collect()
}

fn write_version_1(client: &mut Client, _: &Grpc) {
    client.ok(&Request::topic("T", 2).with("attributes", "+message.type=FIFO"));
    client.ok(&Request::topic("P", 1));
    client.ok(&send("P", 0, "leased", ""));
    client.ok(&pop("P"));
    client.ok(&send("T", 0, "plain", "KEYS=order"));
    client.ok(&Request::send("T", 0, "padded".repeat(20_000)));
    client.ok(&send("T", 1, "fired", "TIMER_DELAY_MS=1"));
    client.ok(&send("T", 1, "pending", &format!("TIMER_DELAY_SEC={YEAR}")));
    let position = messages(&client.ok(&Request::pull("T", 0, 0)))[0].position;
    client.ok(&Request::new(request::SEND_BACK)
        .with("group", "readers")
        .with("offset", position)
        .with("delayLevel", -1));
    client.ok(&Request::on_queue(request::COMMIT_OFFSET, "T", 0).with("commitOffset", 1));
    client.ok(&lock("holder"));
}

fn check_version_1(client: &mut Client, _: &Grpc) {
    assert_eq!(json(&client.ok(&lock("rival")))["lockOKMQSet"], json!([]));
    assert_eq!(
        json(&client.ok(&Request::new(request::TOPIC_SETTINGS).with("topic", "T")))["attributes"]["message.type"],
        "FIFO"
    );
    assert_eq!(bodies(client, "T", 0)[..2], ["plain", "paddedpad"]);
    assert_eq!(
        (bodies(client, "T", 1)[0].as_str(), bodies(client, "%DLQ%readers", 0)),
        ("fired", vec!["plain".into()])
    );
    assert_eq!(
        client.ok(&Request::on_queue(request::QUERY_OFFSET, "T", 0)).number::<u64>("offset").unwrap(),
        1
    );
    assert_eq!(
        messages(&client.ok(&pop("P"))).iter().map(|it| (it.body, it.reconsumed)).collect::<Vec<_>>(),
        [(&b"leased"[..], 1)]
    );
    let query = Request::new(request::QUERY_BY_KEY).with("topic", "T").with("key", "order").with("maxNum", 9);
    assert_eq!(
        messages(&client.ok(&query.with("beginTimestamp", 0).with("endTimestamp", i64::MAX))).len(),
        1
    );
}

/// Leaves a log whose first segments are gone.
fn expire_a_past(client: &mut Client) {
    client.ok(&Request::topic("X", 2));
    (0..2).for_each(|queue| drop(client.ok(&send("X", queue, "expired", ""))));
    client.ok(&send("X", 0, "old", "TRAN_MSG=true PGROUP=P"));
    client.ok(&pop("X"));
    client.ok(&Request::topic("L", 1).with("attributes", "+message.type=LITE,+lite.topic.expiration=600"));
    client.ok(&send("L", 0, "closed", "__LITE_TOPIC=gone"));
    // A segment with a half message is kept for two minutes.
    std::thread::sleep(Duration::from_secs(123));
}

fn write_version_2(client: &mut Client, grpc: &Grpc) {
    client.ok(&send("L", 0, "lite", "__LITE_TOPIC=kept"));
    assert_eq!(receive_lite(grpc).len(), 1);
    client.ok(&Request::topic("D", 1).with("attributes", "+dedup.window=1h,+retention=2d"));
    client.ok(&send("D", 0, "guarded", ""));
    for id in ["committed", "dropped", "open"] {
        client.ok(&send("D", 0, id, "TRAN_MSG=true PGROUP=P"));
    }
    client.ok(&verdict("committed", 8));
    client.ok(&verdict("dropped", 12));
}

/// The lease lasts for as long as the connection.
fn receive_lite(grpc: &Grpc) -> Vec<Message> {
    let (topic, group, lite_topics) =
        (Resource::named("L"), Resource::named("lite"), vec!["kept".into(), "gone".into()]);
    grpc.ok::<Outcome>(
        method::SYNC_LITE,
        &SyncLiteRequest { topic, group, lite_topics, ..SyncLiteRequest::default() },
    );
    grpc.receive(&ReceiveRequest {
        auto_renew: true,
        attempt_id: Some("same".into()),
        ..receiving("lite", "L", 0)
    })
}

fn check_version_2(client: &mut Client, grpc: &Grpc) {
    assert_eq!(receive_lite(grpc).iter().map(|message| &message.body[..]).collect::<Vec<_>>(), [b"lite"]);
    let attributes =
        json(&client.ok(&Request::new(request::TOPIC_SETTINGS).with("topic", "D")))["attributes"].take();
    assert_eq!((&attributes["dedup.window"], &attributes["retention"]), (&json!("1h"), &json!("2days")));
    assert_eq!(messages(&client.ok(&pop("X")))[0].body, b"expired");
    client.expect(604, &verdict("dropped", 8));
    ["open", "old"].into_iter().for_each(|id| drop(client.ok(&verdict(id, 8))));
    assert_eq!(
        (bodies(client, "D", 0).join(" "), bodies(client, "X", 0).join(" ")),
        ("guarded committed open".into(), "old".into())
    );
    assert_eq!(client.max_offset("X", 1), 1);
}

fn write_version_3(client: &mut Client, _: &Grpc) {
    client.ok(&Request::topic("Q", 1).with("attributes", "+rate.limit=7"));
    let every = ["admin".into(), "watch".into()].into_iter().chain(RIGHTS.map(|right| json!({right: "x*"})));
    let user = json!({"secret": "kept secret", "revoked": [], "granted": Vec::from_iter(every)}).to_string();
    client.user = Some(("keeper".into(), "kept secret".into()));
    for name in ["keeper", "gone"] {
        client.ok(&Request::new(request::ADD_USER).with("username", name).body(&*user));
    }
    client.ok(&Request::new(request::DELETE_USER).with("username", "gone"));
}

fn check_version_3(client: &mut Client, _: &Grpc) {
    let users = json(&client.ok(&Request::new(request::USERS)));
    assert_eq!((users.as_array().unwrap().len(), &users[0]["name"]), (1, &json!("keeper")));
    assert_eq!(users[0]["rights"].as_array().unwrap()[2..], RIGHTS.map(|right| json!({right: "x*"})));
    let topic = json(&client.ok(&Request::new(request::TOPIC_SETTINGS).with("topic", "Q")));
    assert_eq!(topic["attributes"]["rate.limit"], "7");
}

#[test]
fn every_released_format_opens_whole_with_and_without_its_derived_files() {
    let checks: [fn(&mut Client, &Grpc); 3] = [check_version_1, check_version_2, check_version_3];
    for (version, keeps_derived) in (1..=checks.len()).flat_map(|version| [(version, true), (version, false)])
    {
        let data = scratch();
        convert(&kept(version as u32), data.path(), |bytes| zstd::decode_all(bytes).unwrap());
        let derived = [files(data.path(), "checkpoint"), files(data.path(), ".index")].concat();
        derived.iter().filter(|_| !keeps_derived).for_each(|file| std::fs::remove_file(file).unwrap());

        let dump = pintle().args(["store", "dump", "--data-dir"]).arg(data.path()).output().unwrap();
        let words: BTreeSet<_> =
            str::from_utf8(&dump.stdout).unwrap().split(|letter: char| !letter.is_alphabetic()).collect();
        let kinds = [
            "Start Mark Padding message change timer Fired",
            "parked Tick Trim Drop Snapshot",
            "Account Quota",
        ];
        assert!(
            dump.status.success() && kinds[..version].join(" ").split(' ').all(|kind| words.contains(kind)),
            "{words:?}"
        );

        assert!(Broker::start(data.path(), &[]).stop().success());
        let broker = Broker::start(data.path(), &[]);
        let client = || broker.client().signing_as("keeper", "kept secret");
        let grpc = || Grpc::connect(broker.grpc).signing_as("keeper", "kept secret");
        checks[..version].iter().for_each(|check| check(&mut client(), &grpc()));
        // The pending timer fires once its year is over, and is in the log until then.
        assert!(
            words.contains("pending")
                && bodies(&mut client(), "T", 1).iter().all(|it| it == "fired" || it == "pending")
        );
    }
}

#[test]
#[ignore = "it writes the directory of the current format, which is done once"]
fn write_the_current_format() {
    let (data, target) = (scratch(), kept(3));
    assert!(!target.exists(), "a released format is never written again");
    let broker = Broker::start(data.path(), &["--retention", "1s"]);
    expire_a_past(&mut broker.client());
    broker.kill();
    let broker = Broker::start(data.path(), &[]);
    let grpc = Grpc::connect(broker.grpc);
    [write_version_1, write_version_2, write_version_3]
        .iter()
        .for_each(|write| write(&mut broker.client(), &grpc));
    assert!(broker.stop().success());
    convert(data.path(), &target, |bytes| zstd::encode_all(bytes, 19).unwrap());
}
