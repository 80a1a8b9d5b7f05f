//! The consumer requests on the wire, and the commands that go with them, against the real binary.
//! `delivery` tests the rules behind them.

mod common;

use base64::Engine;
use common::client::{Reply, Request, json, messages};
use common::{Broker, Client, failure_of, pintle, scratch};
use pintle::remoting::codec::Encoding;
use pintle::remoting::codec::batch::Item;
use pintle::remoting::codec::codes::{request, response};
use pintle::store::properties::Properties;
use serde_json::json;

const GROUP: &str = "readers";

fn start(data: &std::path::Path) -> (Broker, Client) {
    let broker = Broker::start(data, &[]);
    let mut client = broker.client();
    client.ok(&Request::topic("T", 2));
    (broker, client)
}

fn join(broker: &Broker, id: &str, tags: &str) -> Client {
    let subscription = json!({"topic": "T", "subString": tags, "subVersion": 1, "expressionType": "TAG"});
    let consumer =
        json!({"groupName": GROUP, "messageModel": "CLUSTERING", "subscriptionDataSet": [subscription]});
    let mut client = broker.client();
    client.ok(&Request::new(request::HEARTBEAT)
        .body(json!({"clientID": id, "consumerDataSet": [consumer]}).to_string()));
    client
}

fn pop() -> Request {
    let pop = Request::on_queue(request::POP, "T", 0).with("queueId", -1).with("maxMsgNums", 32);
    pop.with("invisibleTime", 60_000).with("initMode", 0)
}

fn on_lease(code: i32, popped: &Reply, offset: u64) -> Request {
    let handle = format!("0 {} 60000 0 0 broker-a 1 {offset}", popped.text("popTime").unwrap());
    Request::on_queue(code, "T", 1).with("offset", offset).with("extraInfo", handle)
}

fn lock(id: &str) -> Request {
    let queue = json!({"topic": "T", "brokerName": "broker-a", "queueId": 1});
    Request::new(request::LOCK)
        .body(json!({"consumerGroup": GROUP, "clientId": id, "mqSet": [queue]}).to_string())
}

fn send_back(sent: &Reply, level: i32) -> Request {
    let position = u64::from_str_radix(&sent.text("msgId").unwrap()[16..], 16).unwrap();
    Request::new(request::SEND_BACK).with("group", GROUP).with("offset", position).with("delayLevel", level)
}

fn run(broker: &Broker, command: [&str; 3]) -> String {
    let output =
        pintle().args(command).arg(format!("--name-server={}", broker.name_server)).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn offsets_locks_leases_and_retries_survive_kill_9() {
    let data = scratch();
    let (broker, mut client) = start(data.path());
    let sent = ["a", "b", "c"].map(|body| client.ok(&Request::send("T", 1, body)));
    let stored = Request::on_queue(request::QUERY_OFFSET, "T", 1).with("consumerGroup", "pullers");
    client.ok(&Request::on_queue(request::COMMIT_OFFSET, "T", 1)
        .with("consumerGroup", "pullers")
        .with("commitOffset", 2));
    let popped = client.ok(&pop().with("maxMsgNums", 2));
    client.ok(&lock("first"));
    client.ok(&send_back(&sent[0], 1));
    broker.kill();

    let (_broker, mut client) = start(data.path());
    assert_eq!(client.ok(&stored).number("offset"), Ok(2));
    assert_eq!(json(&client.ok(&lock("second"))), json!({"lockOKMQSet": []}));
    assert_eq!(client.ok(&pop()).text("msgOffsetInfo"), Ok("0 1 2"));
    client.ok(&on_lease(request::ACK, &popped, 1));
    let retried = client.ok(&Request::pull("%RETRY%readers", 0, 0).waiting(30_000));
    let [copy] = messages(&retried)[..] else { panic!("one copy") };
    assert_eq!((copy.body, copy.reconsumed), (&b"a"[..], 1));
    assert_eq!(copy.properties.get("ORIGIN_MESSAGE_ID"), sent[0].field("msgId"));
}

#[test]
fn receipts_are_what_clients_build_in_either_encoding() {
    for encoding in [Encoding::Json, Encoding::Binary] {
        let data = scratch();
        let (_broker, mut client) = start(data.path());
        client.encoding = encoding;
        client.expect(response::NOTHING_TO_POP, &pop());
        (0..10).for_each(|_| drop(client.ok(&Request::send("T", 1, "m"))));
        let popped = client.ok(&pop());
        assert_eq!(
            (popped.text("startOffsetInfo"), popped.text("msgOffsetInfo")),
            (Ok("0 1 0"), Ok("0 1 0,1,2,3,4,5,6,7,8,9"))
        );

        let bits = base64::prelude::BASE64_STANDARD.encode([0xFF, 0x02]);
        let ack = json!({"c": GROUP, "t": "T", "r": "0", "so": 0, "q": 1, "pt": popped.number::<u64>("popTime").unwrap(), "b": bits});
        client.ok(&Request::new(request::BATCH_ACK).body(json!({"acks": [ack]}).to_string()));
        assert_eq!(client.ok(&Request::on_queue(request::QUERY_OFFSET, "T", 1)).number("offset"), Ok(8));

        let change = on_lease(request::CHANGE_INVISIBLE, &popped, 8).with("invisibleTime", 5000);
        let changed = client.ok(&change);
        client.expect(response::NO_LEASE, &change);
        client.expect(response::NO_LEASE, &on_lease(request::ACK, &popped, 8).with("extraInfo", "made up"));
        client.ok(&on_lease(request::ACK, &changed, 8));
        client.expect(response::BAD_PARAMETER, &pop().with("invisibleTime", i64::MAX));
    }
}

#[test]
fn a_member_is_told_at_once_when_another_disconnects() {
    let data = scratch();
    let (broker, _) = start(data.path());
    let (mut stayer, leaver) = (join(&broker, "stayer", "*"), join(&broker, "leaver", "*"));
    let list = Request::new(request::MEMBERS).with("consumerGroup", GROUP);
    assert_eq!(json(&stayer.ok(&list)), json!({"consumerIdList": ["leaver", "stayer"]}));
    drop(leaver);
    while json(&stayer.ok(&list)) != json!({"consumerIdList": ["stayer"]}) {
        let notice = stayer.try_receive(|frame| !frame.head.is_reply()).unwrap();
        assert_eq!((notice.head.code, notice.text("consumerGroup")), (request::MEMBERS_CHANGED, Ok(GROUP)));
    }
}

#[test]
fn a_bad_filter_gets_its_code_and_position_wherever_it_comes() {
    let data = scratch();
    let (_broker, mut client) = start(data.path());
    let subscription = json!({"topic": "T", "subString": "a >", "expressionType": "SQL92"});
    let consumer = json!({"groupName": GROUP, "subscriptionDataSet": [subscription]});
    for request in [
        Request::pull("T", 0, 0).with("expressionType", "SQL92").with("subscription", "a >"),
        pop().with("expType", "SQL92").with("exp", "a >"),
        Request::new(request::CHECK_FILTER).body(json!({"subscriptionData": subscription}).to_string()),
        Request::new(request::HEARTBEAT)
            .body(json!({"clientID": "c", "consumerDataSet": [consumer]}).to_string()),
    ] {
        assert!(client.expect(response::BAD_FILTER, &request).remark().contains("position 4"));
    }
}

#[test]
fn a_match_is_found_past_a_long_run_of_misses_and_is_not_kept_waiting_by_another() {
    let data = scratch();
    let (_broker, mut client) = start(data.path());
    let mut misses = Vec::new();
    (0..20_000).for_each(|_| {
        Item { user_flag: 0, body: br#"{"n": 0}"#, properties: Properties(&[]) }.encode(&mut misses)
    });
    let misses = Request::send("T", 0, misses).with("m", true);
    for send in [&misses, &Request::send("T", 0, r#"{"n": 1}"#), &misses, &misses] {
        client.ok(send);
    }
    let mut offset = 0;
    let found = loop {
        let reply = client.call(
            &Request::pull("T", 0, offset).with("expressionType", "SQL92").with("subscription", "body.n = 1"),
        );
        let next = reply.number("nextBeginOffset").unwrap();
        assert!(std::mem::replace(&mut offset, next) < next);
        if reply.head.code != response::NO_MATCH {
            break reply;
        }
    };
    assert_eq!(messages(&found)[0].offset, 20_000);
    assert!(offset < 60_001, "it went on to the end before it answered");
}

#[test]
fn a_message_with_the_largest_properties_and_body_can_still_be_buried_and_sent_back() {
    let data = scratch();
    let (broker, mut client) = start(data.path());
    let properties = format!("UNIQ_KEY\u{1}k\u{2}p\u{1}{}", "v".repeat(32_705));
    let sent = client.ok(&Request::send("T", 1, vec![7; 4 << 20]).with("i", properties));
    client.ok(&send_back(&sent, -1));
    assert_eq!(run(&broker, ["dead-letters", "redrive", GROUP]), "dead letters sent back: 1\n");
    assert_eq!(client.bodies("%RETRY%readers", 0), [vec![7; 4 << 20]]);
}

#[test]
fn group_show_names_members_that_disagree_without_obeying_their_text() {
    let data = scratch();
    let (broker, _) = start(data.path());
    let _members = [join(&broker, "old\u{1b}[2J", "a"), join(&broker, "new", "b")];
    let shown = run(&broker, ["group", "show", GROUP]);
    assert!(
        shown.contains(r#"warning: "old\u{1b}[2J" filters T by "a", but "new" by "b""#)
            && !shown.contains('\u{1b}'),
        "{shown}"
    );
    let said = failure_of(pintle().args(["group", "show", "absent", "-n", &broker.name_server.to_string()]));
    assert!(said.contains("there is no group absent"), "{said}");
}

#[test]
fn group_settings_read_back_and_bad_ones_change_nothing() {
    let data = scratch();
    let (_broker, mut client) = start(data.path());
    let update = |config: serde_json::Value| Request::new(request::UPDATE_GROUP).body(config.to_string());
    let policy =
        json!({"type": "EXPONENTIAL", "exponentialRetryPolicy": {"initial": 5, "multiplier": 3, "max": 99}});
    client.ok(&update(json!({"groupName": GROUP, "attributes": {"+dead.letters": "discard"}})));
    client.ok(&update(
        json!({"groupName": GROUP, "retryMaxTimes": 2, "groupRetryPolicy": policy, "brokerId": 0}),
    ));
    for bad in [
        json!({"groupName": "a b"}),
        json!({"groupName": GROUP, "retryMaxTimes": -1}),
        json!({"groupName": GROUP, "attributes": {"+dead.letters": "maybe"}}),
        json!({"groupName": GROUP, "groupRetryPolicy": {"customizedRetryPolicy": {"next": []}}}),
    ] {
        client.expect(response::BAD_PARAMETER, &update(bad));
    }
    let read = json(&client.ok(&Request::new(request::GROUP_SETTINGS).with("group", GROUP)));
    assert_eq!((&read["retryMaxTimes"], &read["groupRetryPolicy"]), (&json!(2), &policy));
    assert_eq!(read["attributes"], json!({"dead.letters": "discard"}));
}
