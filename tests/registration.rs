//! Brokers that register with pintle's name server, and pintle registering with another.

mod common;

use std::io::Write;

use common::client::{Request, json};
use common::{Broker, Client, eventually, failure_of, scratch, serve};
use flate2::write::ZlibEncoder;
use pintle::remoting::codec::codes::{request, response};
use serde_json::{Value, json};

const OLD: &str = "127.0.0.1:1";

fn from_old(code: i32) -> Request {
    let request = Request::new(code).with("clusterName", "DefaultCluster").with("brokerName", "old");
    request.with("brokerId", 0).with("brokerAddr", OLD).with("haServerAddr", "127.0.0.1:2")
}

fn version(epoch: u32, counter: u32) -> Value {
    json!({"counter": counter, "stateVersion": epoch, "timestamp": 5})
}

fn registration(version: Value, topics: &[&str]) -> Request {
    let config =
        |name: &&str| (name.to_string(), json!({"readQueueNums": 3, "writeQueueNums": 2, "perm": 6}));
    let table =
        json!({"dataVersion": version, "topicConfigTable": Value::from_iter(topics.iter().map(config))});
    // With the bare keys of a static topic.
    let body = format!(r#"{{"topicConfigSerializeWrapper":{table},"currIdMap":{{0:0}}}}"#);
    let checksum = crc32fast::hash(body.as_bytes()) & 0x7fff_ffff;
    from_old(request::REGISTER_BROKER).with("bodyCrc32", checksum).body(body)
}

fn compressed(plain: &[u8]) -> Request {
    let mut encoder = ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(plain).unwrap();
    from_old(request::REGISTER_BROKER).with("compressed", false).body(encoder.finish().unwrap())
}

/// Each broker's name, read queues, write queues and permission.
fn route(client: &mut Client, topic: &str) -> String {
    let reply = client.call(&Request::new(request::ROUTE).with("topic", topic));
    if reply.head.code == response::NO_TOPIC {
        return String::new();
    }
    let describe = |it: &Value| {
        let name = it["brokerName"].as_str().unwrap();
        format!("{name} {} {} {}", it["readQueueNums"], it["writeQueueNums"], it["perm"])
    };
    json(&reply)["queueDatas"].as_array().unwrap().iter().map(describe).collect::<Vec<_>>().join(", ")
}

fn text(client: &mut Client, request: &Request) -> String {
    String::from_utf8(client.ok(request).body().into()).unwrap()
}

#[test]
fn a_visitor_is_in_the_routes_of_every_core_until_it_leaves() {
    let data = scratch();
    let broker = Broker::start(data.path(), &[]);
    let (mut old, mut client) = (broker.client(), broker.client());
    client.ok(&Request::topic("both", 1));
    old.ok(&registration(version(0, 1), &["both", "theirs"]));
    assert_eq!(route(&mut client, "both"), "broker-a 1 1 6, old 3 2 6");
    let cluster = text(&mut client, &Request::new(request::CLUSTER_INFO));
    assert!(
        cluster.contains(r#"{0:"127.0.0.1:1"}"#) && cluster.contains(r#"["old","broker-a"]"#),
        "{cluster}"
    );
    let topics = text(&mut client, &Request::new(request::TOPIC_NAMES));
    assert!(topics.contains(r#""RMQ_SYS_TRACE_TOPIC","both","theirs""#), "{topics}");

    old.ok(&from_old(request::UNREGISTER_BROKER));
    assert_eq!(route(&mut client, "theirs"), "");
    old.ok(&registration(version(0, 1), &["both", "theirs"]));
    assert_eq!(route(&mut client, "theirs"), "old 3 2 6");
    drop(old);
    eventually("broker-a 1 1 6", || route(&mut client, "both"));
}

#[test]
fn routes_follow_a_visitors_changes_and_an_operators() {
    let data = scratch();
    let broker = Broker::start(data.path(), &[]);
    let mut client = broker.client();
    let has_changed = |client: &mut Client, counter| {
        client
            .ok(&from_old(request::COMPARE_VERSION).body(version(0, counter).to_string()))
            .is_true("changed")
    };
    assert!(has_changed(&mut client, 1));
    client.ok(&registration(version(0, 1), &["a", "b"]));
    assert_eq!([1, 2].map(|counter| has_changed(&mut client, counter)), [false, true]);
    client.ok(&from_old(request::BROKER_HEARTBEAT));

    assert_eq!(client.ok(&from_old(request::FORBID_WRITES)).number("wipeTopicCount"), Ok(2));
    client.ok(&registration(version(0, 1), &["a", "b"]));
    client.ok(&registration(version(0, 2), &["b"]));
    assert_eq!(["a", "b"].map(|topic| route(&mut client, topic)), ["old 3 2 4", "old 3 2 6"]);
    client.ok(&from_old(request::ALLOW_WRITES));
    let queues =
        json!({"queueDatas": [{"brokerName": "old", "readQueueNums": 1, "writeQueueNums": 1, "perm": 2}]});
    client.ok(&Request::new(request::ADD_ROUTE).with("topic", "c").body(queues.to_string()));
    assert_eq!(["a", "c"].map(|topic| route(&mut client, topic)), ["old 3 2 6", "old 1 1 2"]);

    client.ok(&Request::topic("a", 1));
    let deletion = Request::new(request::DELETE_ROUTE).with("topic", "a");
    client.ok(&deletion.clone().with("clusterName", "other"));
    assert_eq!(route(&mut client, "a"), "broker-a 1 1 6, old 3 2 6");
    client.ok(&deletion);
    assert_eq!(route(&mut client, "a"), "broker-a 1 1 6");
}

#[test]
fn a_slave_learns_its_master_and_a_deposed_master_is_refused() {
    let data = scratch();
    let broker = Broker::start(data.path(), &[]);
    let mut client = broker.client();
    let other = |epoch| registration(version(epoch, 1), &["a", "b"]).with("brokerAddr", "127.0.0.1:3");
    client.ok(&registration(version(1, 1), &["a", "c"]));
    let told = client.ok(&other(1).with("brokerId", 1));
    assert_eq!([told.text("masterAddr"), told.text("haServerAddr")], [Ok(OLD), Ok("127.0.0.1:2")]);
    assert_eq!(route(&mut client, "b"), "");
    let replicas = from_old(request::BROKER_REPLICAS);
    assert!(text(&mut client, &replicas).contains(r#"{0:"127.0.0.1:1",1:"127.0.0.1:3"}"#));

    client.ok(&other(2));
    client.expect(response::NO_PERMISSION, &registration(version(1, 2), &["a", "c"]));
    assert!(text(&mut client, &replicas).contains(r#"{0:"127.0.0.1:3"}"#));
}

#[test]
fn a_compressed_registration_is_read_and_bad_ones_change_nothing() {
    let data = scratch();
    let broker = Broker::start(data.path(), &[]);
    let mut client = broker.client();
    let part = |text: &str| [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat();
    let (a, b) = (part("a 4 5 6 SINGLE_TAG {}"), part("b -1 1 14 SINGLE_TAG"));
    let plain = [part(&version(0, 1).to_string()), 2u32.to_be_bytes().into(), a, b].concat();
    let sound = || registration(version(0, 1), &["a", "b"]);
    for (bad, remark) in [
        (sound().with("bodyCrc32", 7), "checksum"),
        (sound().with("bodyCrc32", 0).body("{}"), "cannot be read"),
        (sound().with("bodyCrc32", 0).body("x"), "damaged"),
        (compressed(&plain[..plain.len() - 1]), "damaged"),
        (compressed(&[&plain[..], &vec![0; 32 << 20]].concat()), "too large"),
        (sound().with("brokerName", "broker-a"), "another name"),
        (sound().with("brokerName", "a\"b"), "only letters"),
        (sound().with("brokerAddr", "nowhere"), "brokerAddr"),
        (sound().with("brokerId", -1), "brokerId"),
        (registration(version(0, 1), &["a"]), "all of a broker's topics"),
        (from_old(request::FORBID_WRITES), "no broker has registered"),
    ] {
        let reply = client.call(&bad);
        assert!(
            reply.head.code != response::SUCCESS && reply.remark().contains(remark),
            "{}",
            reply.remark()
        );
    }
    assert_eq!(route(&mut client, "a"), "");
    client.ok(&compressed(&plain));
    assert_eq!(["a", "b"].map(|topic| route(&mut client, topic)), ["old 4 5 6", "old 0 1 6"]);
}

#[test]
fn topics_are_created_on_demand_only_if_a_visitor_does_so_too() {
    let data = scratch();
    let broker = Broker::start(data.path(), &[]);
    let mut client = broker.client();
    assert_eq!(route(&mut client, "TBW102"), "broker-a 8 8 7");
    client.ok(&registration(version(0, 1), &["a", "b"]));
    assert_eq!(route(&mut client, "TBW102"), "");
    client.ok(&registration(version(0, 2), &["TBW102"]));
    assert_eq!(route(&mut client, "TBW102"), "broker-a 8 8 7, old 3 2 6");
}

#[test]
fn pintle_keeps_each_name_server_up_to_date() {
    let data = [scratch(), scratch(), scratch()];
    let first = Broker::start(data[0].path(), &[]);
    let second = Broker::start(data[1].path(), &[]);
    let (port, list) = (second.name_server.port(), format!("{}; ", first.name_server));
    let flags = ["--broker-name", "new", "--auto-create-topics", "true", "--name-servers"];
    let joined = Broker::run(serve(data[2].path()).args(flags).arg(format!("{list}localhost:{port}")));
    let mut own = joined.client();
    for queues in [2, 5] {
        own.ok(&Request::topic("T", queues));
        for server in [&first, &second] {
            eventually(format!("new {queues} {queues} 6"), || route(&mut server.client(), "T"));
        }
    }
    let cluster = text(&mut first.client(), &Request::new(request::CLUSTER_INFO));
    assert!(cluster.contains(&joined.address.to_string()), "{cluster}");
    assert_eq!([route(&mut own, "TBW102"), route(&mut first.client(), "TBW102")], ["new 8 8 7", ""]);

    second.kill();
    let second = Broker::start(data[1].path(), &["--name-server-port", &port.to_string()]);
    eventually("new 5 5 6", || route(&mut second.client(), "T"));
    own.ok(&Request::new(request::DELETE_TOPIC).with("topic", "T"));
    eventually("new 0 0 0", || route(&mut first.client(), "T"));
    assert!(joined.stop().success());
    eventually("", || route(&mut first.client(), "T"));
}

#[test]
fn pintle_does_not_take_the_name_of_an_apache_broker() {
    let data = [scratch(), scratch()];
    let server = Broker::start(data[0].path(), &[]);
    let mut old = server.client();
    old.ok(&registration(version(0, 1), &["SELF_TEST_TOPIC", "a"]));
    let log = data[0].path().join("joined.log");
    let flags = ["--broker-name", "old", "--name-servers", &server.name_server.to_string()];
    let joined = Broker::run(serve(data[1].path()).args(flags).stderr(std::fs::File::create(&log).unwrap()));
    eventually(true, || std::fs::read_to_string(&log).unwrap().contains("choose another --broker-name"));
    assert!(text(&mut old, &from_old(request::BROKER_REPLICAS)).contains(OLD));
    assert_eq!(route(&mut joined.client(), "TBW102"), "", "joining switches creation on demand off");
}

#[test]
fn a_name_server_needs_a_port() {
    let said = failure_of(serve(scratch().path()).args(["--name-servers", "127.0.0.1:1,localhost"]));
    assert!(said.contains(r#""localhost" is not a host and a port"#), "{said}");
}
