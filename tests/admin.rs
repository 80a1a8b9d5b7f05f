//! The commands that administer all of a cluster's brokers.

mod common;

use std::process::Command;

use common::client::{Request, json};
use common::{Broker, eventually, failure_of, pintle, scratch};
use pintle::remoting::codec::codes::{request, response};
use serde_json::{Value, json};
use tempfile::TempDir;

/// The brokers `a` and `b`, both known to the name server of the first.
struct Pair {
    brokers: [Broker; 2],
    _data: [TempDir; 2],
}

impl Pair {
    fn start(flags_of_b: &[&str]) -> Self {
        let data = [scratch(), scratch()];
        let a = Broker::start(data[0].path(), &["--broker-name", "a"]);
        let flags = ["--broker-name", "b", "--name-servers", &a.name_server.to_string()];
        let b = Broker::start(data[1].path(), &[&flags, flags_of_b].concat());
        let listed = || String::from_utf8(a.client().ok(&Request::new(request::CLUSTER_INFO)).body().into());
        eventually(true, || listed().unwrap().contains(r#""b":"#));
        Self { brokers: [a, b], _data: data }
    }

    fn command(&self, words: &str) -> Command {
        let mut command = pintle();
        command.args(words.split(' ')).args(["-n", &self.brokers[0].name_server.to_string()]);
        command
    }

    #[track_caller]
    fn run(&self, words: &str) -> String {
        let output = self.command(words).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim_end().into()
    }

    #[track_caller]
    fn fails(&self, words: &str, saying: &str) {
        let said = failure_of(&mut self.command(words));
        assert!(said.contains(saying), "{said}");
    }

    /// Null stands for a refusal.
    fn answers(&self, request: &Request) -> [Value; 2] {
        let replies = self.brokers.each_ref().map(|broker| broker.client().call(request));
        replies.map(|reply| if reply.head.code == response::SUCCESS { json(&reply) } else { Value::Null })
    }

    fn topics(&self) -> [Value; 2] {
        self.answers(&Request::new(request::TOPIC_SETTINGS).with("topic", "T"))
    }

    fn groups(&self) -> [Value; 2] {
        self.answers(&Request::new(request::GROUP_SETTINGS).with("group", "readers"))
    }
}

#[test]
fn a_topic_is_created_changed_and_deleted_everywhere() {
    let pair = Pair::start(&[]);
    assert_eq!(
        pair.run("topic create T --broker b --queues 2 --type FIFO --dedup-window 10M"),
        "created on b"
    );
    assert_eq!(pair.run("topic create T --retention 6h"), "created on a");
    pair.fails("topic create T", "exists");
    assert_eq!(pair.run("topic update T --permission read"), "updated on a, b");
    let config = |queues, attributes| {
        json!({
            "topicName": "T", "perm": 4, "readQueueNums": queues, "writeQueueNums": queues, "attributes": attributes
        })
    };
    let a = config(8, json!({"message.type": "NORMAL", "retention": "6h"}));
    let before = [a, config(2, json!({"message.type": "FIFO", "dedup.window": "10m"}))];
    for destructive in ["topic update T --queues 4", "topic update T --retention 1h", "topic delete T"] {
        pair.fails(destructive, "nothing was");
    }
    assert_eq!(pair.topics(), before);
    pair.run("topic update T --queues 4 --retention none --dedup-window none --type mixed --yes");
    assert_eq!(pair.topics(), [(); 2].map(|()| config(4, json!({"message.type": "MIXED"}))));

    assert_eq!(pair.run("topic delete T --yes"), "deleted on a, b");
    assert_eq!(pair.topics(), [Value::Null, Value::Null]);
    let route = Request::new(request::ROUTE).with("topic", "T");
    assert_eq!(pair.answers(&route), [Value::Null, Value::Null]);
    pair.fails("topic update T --queues 1", "there is no topic T");
}

#[test]
fn a_group_keeps_the_settings_that_an_update_does_not_name() {
    let pair = Pair::start(&[]);
    let custom =
        json!({"groupName": "readers", "consumeEnable": false, "attributes": {"+dead.letters": "discard"}});
    pair.brokers[1].client().ok(&Request::new(request::UPDATE_GROUP).body(custom.to_string()));
    assert_eq!(pair.run("group create readers --retry-limit 3"), "created on a");
    let mut expected = pair.groups();
    assert_eq!([&expected[0]["retryMaxTimes"], &expected[1]["retryMaxTimes"]], [3, 16]);
    assert_eq!(pair.run("group update readers --ordered"), "updated on a, b");
    expected.iter_mut().for_each(|group| group["consumeMessageOrderly"] = true.into());
    pair.fails("group delete readers", "nothing was deleted");
    assert_eq!(pair.groups(), expected);
    assert_eq!(pair.run("group delete readers -y"), "deleted on a, b");
    assert_eq!(pair.groups(), [Value::Null, Value::Null]);
}

#[test]
fn a_broker_that_fails_is_named_and_keeps_no_other_from_the_change() {
    let pair = Pair::start(&["--retention", "1h"]);
    let output = pair.command("topic create T --retention 2h").output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(1), &b"created on a\n"[..]));
    assert!(said.starts_with("error: failed on b: ") && said.contains("the broker's, 1h"), "{said}");
}

#[test]
fn bad_arguments_are_explained() {
    let pair = Pair::start(&["--cluster-name", "other"]);
    pair.fails("topic create T", "DefaultCluster, other; choose one with --cluster");
    assert_eq!(pair.run("topic create T --cluster other"), "created on b");
    pair.fails("topic create T --broker c", "knows a in DefaultCluster, b in other");
    pair.fails("topic create a.b", "only letters");
    pair.fails("topic create T --retention 5", "with its unit");
    pair.fails("group update readers", "give a setting");
    pair.fails("migrate check --cluster other", "other has no Apache broker");
}

#[test]
fn messages_are_counted_sent_back_and_purged_on_every_broker() {
    let pair = Pair::start(&[]);
    pair.run("topic create T --queues 1");
    for broker in &pair.brokers {
        let mut client = broker.client();
        let id = client.ok(&Request::send("T", 0, "body")).text("msgId").unwrap().to_owned();
        client.ok(&Request::on_queue(request::QUERY_OFFSET, "T", 0));
        let send_back = Request::new(request::SEND_BACK).with("group", "readers").with("delayLevel", -1);
        client.ok(&send_back.with("offset", u64::from_str_radix(&id[16..], 16).unwrap()));
    }
    assert!(pair.run("group show readers").contains("lag in T: 2 messages"));
    assert!(pair.run("group show readers --broker b").contains("lag in T: 1 messages"));
    assert_eq!(pair.run("dead-letters redrive readers"), "dead letters sent back: 2");
    assert_eq!(pair.run("topic purge T -y"), "messages deleted: 2");
}

/// `a` knows of `b` as a visitor, and `b` has to ask the name server that it has joined.
#[test]
fn either_broker_assigns_the_readable_queues_of_both() {
    let pair = Pair::start(&[]);
    pair.run("topic create T --queues 2 --broker a");
    pair.run("topic create T --queues 3");
    let mut members = Vec::new();
    for (broker, id) in pair.brokers.iter().flat_map(|broker| [(broker, "first"), (broker, "second")]) {
        let consumer =
            json!({"groupName": "readers", "subscriptionDataSet": [{"topic": "T", "subString": "*"}]});
        let (mut member, heartbeat) =
            (broker.client(), json!({"clientID": id, "consumerDataSet": [consumer]}));
        member.ok(&Request::new(request::HEARTBEAT).body(heartbeat.to_string()));
        members.push(member);
    }
    let body =
        json!({"topic": "T", "consumerGroup": "readers", "clientId": "first", "mode": "POP"}).to_string();
    let name = |it: &Value| {
        format!("{}{}", it["messageQueue"]["brokerName"].as_str().unwrap(), it["messageQueue"]["queueId"])
    };
    let shares = || {
        let answers = pair.answers(&Request::new(request::ASSIGNMENT).body(&*body));
        answers.map(|it| {
            Vec::from_iter(it["messageQueueAssignments"].as_array().unwrap().iter().map(name)).join(" ")
        })
    };
    eventually(["a0 a1 b0"; 2], shares);
    members
        .iter_mut()
        .for_each(|member| drop(member.ok(&Request::new(request::SET_CONSUME_MODE).body(&*body))));
    assert_eq!(shares(), ["a-1 b-1"; 2]);
    pair.run("topic update T --permission write --broker a");
    assert_eq!(shares(), ["b-1"; 2]);

    let Pair { brokers: [a, b], _data } = pair;
    a.kill();
    b.client().expect(response::UNAVAILABLE, &Request::new(request::ASSIGNMENT).body(body));
}

#[test]
fn a_verdict_finds_the_broker_that_has_the_transaction() {
    let pair = Pair::start(&[]);
    pair.run("topic create T --queues 1");
    for (broker, id) in pair.brokers.iter().zip(["first", "second"]) {
        let properties = format!("TRAN_MSG\u{1}true\u{2}PGROUP\u{1}producers\u{2}UNIQ_KEY\u{1}{id}");
        broker.client().ok(&Request::send("T", 0, id).with("i", properties));
    }
    let listed = pair.run("transaction list");
    assert!(listed.contains("first") && listed.contains("second"), "{listed}");
    assert_eq!(pair.run("transaction commit second"), "committed");
    assert_eq!(pair.run("transaction rollback first"), "rolled back");
    pair.fails("transaction rollback second --topic T", r#"on b, transaction "second" was committed"#);
    assert_eq!(pair.brokers.each_ref().map(|broker| broker.client().max_offset("T", 0)), [0, 1]);
}
