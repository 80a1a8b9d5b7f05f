//! What an operator sees: the commands that look, and the HTTP port.

mod common;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::{Command, Stdio};

use common::client::{Request, json, messages};
use common::{Broker, Client, eventually, failure_of, pintle, scratch};
use pintle::remoting::codec::codes::request;
use serde_json::{Value, json};
use tempfile::TempDir;

/// A broker with the topic `T`, which has two queues.
struct Desk {
    broker: Broker,
    client: Client,
    _data: TempDir,
}

impl Desk {
    fn start(flags: &[&str]) -> Self {
        let data = scratch();
        let broker = Broker::start(data.path(), flags);
        let mut client = broker.client();
        client.ok(&Request::topic("T", 2));
        Self { broker, client, _data: data }
    }

    fn command(&self, words: &str) -> Command {
        let mut command = pintle();
        command.env("TZ", "UTC").args(words.split(' ')).args(["-n", &self.broker.name_server.to_string()]);
        command
    }

    #[track_caller]
    fn run(&self, words: &str) -> String {
        common::output_of(&mut self.command(words))
    }

    /// With single spaces between the columns.
    #[track_caller]
    fn shows(&self, words: &str, wanted: &[&str]) {
        let output = self.run(words);
        let lines =
            Vec::from_iter(output.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
        assert!(wanted.iter().all(|it| lines.iter().any(|line| line.starts_with(it))), "{output}");
    }

    #[track_caller]
    fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{words} --json"))).unwrap()
    }

    #[track_caller]
    fn bodies(&self, words: &str) -> Vec<Value> {
        let body = |line| serde_json::from_str::<Value>(line).unwrap()["body"].take();
        self.run(&format!("{words} --json")).lines().map(body).collect()
    }

    fn exit_code(&self, words: &str) -> i32 {
        self.command(words).output().unwrap().status.code().unwrap()
    }

    #[track_caller]
    fn fate(&self, key: &str, group: &str) -> Value {
        self.json(&format!("message T {key}"))["broker-a"][0]["groups"][group].take()
    }

    /// The group's only member, which lasts as long as the connection.
    fn join(&self, group: &str, filter: &str) -> Client {
        let subscription = json!({"topic": "T", "subString": filter, "subVersion": 1});
        let consumer = json!({"groupName": group, "subscriptionDataSet": [subscription]});
        let mut member = self.broker.client();
        member.ok(&Request::new(request::HEARTBEAT)
            .body(json!({"clientID": "c", "consumerDataSet": [consumer]}).to_string()));
        member
    }

    fn commit(&mut self, group: &str, (topic, queue): (&str, u32), offset: u64) {
        let commit = Request::on_queue(request::COMMIT_OFFSET, topic, queue);
        self.client.ok(&commit.with("consumerGroup", group).with("commitOffset", offset));
    }

    fn metric(&self, series: &str) -> Option<f64> {
        let (_, page) = self.broker.http("GET /metrics", "localhost");
        let page = page.replace(r#"cluster="DefaultCluster",node_id="broker-a""#, "").replace("{,", "{");
        page.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok())
    }
}

#[test]
fn what_is_sent_is_tailed_and_found_and_stays_text() {
    let desk = Desk::start(&[]);
    let sent = desk.json("send T one\u{1b}[2J\u{9b}\u{202e} --queue 1 --tag red -k a -k b -p zone=e=u");
    let mut piping =
        desk.command("send T --queue 0").stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    piping.stdin.take().unwrap().write_all(b"\xff\x00").unwrap();
    assert!(piping.wait().unwrap().success());
    desk.run("send T three --queue 1");

    assert_eq!(desk.bodies("tail T"), [json!("one\u{1b}[2J\u{9b}\u{202e}"), Value::Null, json!("three")]);
    assert_eq!(desk.bodies("tail T --count 1"), ["three"]);
    assert!(desk.run("tail T").contains("  base64:/wA=\n"));
    assert!(!desk.run("group list").contains("TOOLS"));
    for view in ["tail T", "tail T --json", "message T a", "message T a --json"] {
        assert!(!desk.run(view).contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{view}");
    }
    for key in ["b", sent["id"].as_str().unwrap(), &sent["offset_id"].as_str().unwrap().to_lowercase()] {
        desk.shows(
            &format!("message T {key}"),
            &["place broker-a, queue 1, offset 0", "TAGS red", "zone e=u"],
        );
    }
    desk.shows("topic list", &["T normal 1 2 3"]);
    desk.shows("topic show T", &["broker-a normal read-write", "broker-a/0 0 1 20", "broker-a/1 0 2 20"]);
    assert_eq!(desk.json("topic list")["broker-a"].as_array().unwrap().len(), 1);

    let mut tail = desk.command("tail T --follow --count 1").stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(tail.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().ends_with("three"));
    desk.run("send T four");
    assert!(lines.next().unwrap().ends_with("four"));
    drop(lines);
    desk.run("send T five");
    assert!(tail.wait().unwrap().success());
}

#[test]
fn exit_codes_tell_a_failure_from_a_mistake_an_absence_and_an_alert() {
    let desk = Desk::start(&[]);
    for (code, words) in [
        (0, "status"),
        (1, "send T x --queue 2"),
        (1, "send T"),
        (2, "send T x --tag a\u{2}b"),
        (2, "group rewind g --to 1h"),
        (3, "send U x"),
        (3, "tail U"),
        (3, "timers U"),
        (3, "topic show U"),
        (3, "message T 7F00000100002A9F0000000000000000"),
        (3, "group lag g"),
        (3, "group rewind g --to now"),
        (3, "dead-letters list g"),
    ] {
        assert_eq!(desk.exit_code(words), code, "{words}");
    }
    let full = Desk::start(&["--disk-reserve", "1000PB"]);
    let output = full.command("status").output().unwrap();
    assert_eq!(output.status.code(), Some(4));
    assert!(
        String::from_utf8(output.stdout)
            .unwrap()
            .contains("alert: broker-a: sends are refused: the disk is full")
    );
}

#[test]
fn a_message_is_followed_from_its_queue_through_retries_to_the_dead_letters_and_back() {
    let mut desk = Desk::start(&[]);
    let (member, _picky) = (desk.join("g", "*"), desk.join("picky", "blue"));
    for words in ["x", "x -k k", "y -k dying"] {
        desk.run(&format!("send T {words} --queue 0"));
    }
    assert_eq!(desk.fate("k", "picky"), json!({"state": "filtered"}));
    assert_eq!(desk.fate("k", "g"), json!({"state": "waiting", "behind": 1, "members": 1}));
    drop(member);
    eventually(json!(0), || desk.fate("k", "g")["members"].take());
    desk.commit("g", ("T", 0), 3);
    assert_eq!(desk.fate("k", "g"), json!({"state": "consumed", "doubt": null}));

    let pulled = desk.client.ok(&Request::pull("T", 0, 1));
    let send_back = |index: usize, level: i32| {
        let position = messages(&pulled)[index].position;
        Request::new(request::SEND_BACK).with("group", "g").with("offset", position).with("delayLevel", level)
    };
    desk.client.ok(&send_back(0, 18));
    assert_eq!(
        ["state", "failures"].map(|it| desk.fate("k", "g")[it].take()),
        [json!("retry_due"), json!(1)]
    );
    desk.client.ok(&send_back(1, -1));
    assert_eq!(desk.fate("dying", "g"), json!({"state": "dead_letter", "failures": 1}));
    assert_eq!(desk.bodies("dead-letters list g"), ["y"]);
    desk.shows("group show g", &["dead letters: 1"]);
    desk.run("dead-letters redrive g");
    assert_eq!(desk.run("dead-letters list g"), "");
    assert_eq!(desk.fate("dying", "g"), json!({"state": "retrying", "failures": 0}));
    desk.commit("g", ("%RETRY%g", 0), 1);
    assert_eq!(desk.fate("dying", "g")["state"], "consumed");

    let pop = Request::on_queue(request::POP, "T", 0).with("consumerGroup", "popper").with("initMode", 0);
    desk.client.ok(&pop.with("maxMsgNums", 2).with("invisibleTime", 600_000).with("pollTime", 0));
    assert_eq!(
        ["state", "deliveries"].map(|it| desk.fate("k", "popper")[it].take()),
        [json!("leased"), json!(1)]
    );
    assert_eq!(desk.fate("dying", "popper"), json!({"state": "waiting", "behind": 0, "members": 0}));
}

#[test]
fn a_rewind_does_what_its_preview_says_and_only_when_told() {
    let mut desk = Desk::start(&[]);
    let _member = desk.join("g", "*");
    for queue in [0, 0, 0, 1, 1] {
        desk.run(&format!("send T x --queue {queue}"));
    }
    desk.commit("g", ("T", 0), 2);
    desk.shows("group lag g", &["T broker-a/0 2 3 1", "T broker-a/1 0 2 2"]);
    desk.shows("group rewind g --to -1h --preview", &["T broker-a 2 0"]);
    desk.shows("group rewind g --to now --preview", &["T broker-a 0 3"]);
    assert!(failure_of(&mut desk.command("group rewind g --to start")).contains("nothing was changed"));
    desk.shows("group list", &["g 1 3"]);
    assert_eq!(desk.json("group rewind g --to 2020-01-01 --yes"), json!({"broker-a": "moved"}));
    desk.shows("group list", &["g 1 5"]);
    desk.run("group rewind g --topic T --to now --yes");
    desk.shows("group list", &["g 1 0"]);
}

#[test]
fn timers_are_listed_soonest_first_without_those_that_are_recalled() {
    let mut desk = Desk::start(&[]);
    assert_eq!(desk.run("timers"), "no timer is pending\n");
    desk.run("topic create U");
    for words in ["T x --delay 2h -k later", "U x --delay 90m -k other", "T x --delay 1h -k sooner"] {
        desk.run(&format!("send {words}"));
    }
    let doomed =
        desk.client.ok(&Request::send("T", 0, "x").with("i", "TIMER_DELAY_SEC\u{1}600\u{2}KEYS\u{1}doomed"));
    let keys = |desk: &Desk, words| {
        Vec::from_iter(
            desk.json(words)["broker-a"]["soonest"].as_array().unwrap().iter().map(|it| it["keys"].clone()),
        )
    };
    assert_eq!(keys(&desk, "timers"), ["doomed", "sooner", "other", "later"]);
    desk.shows("status", &["pending timers 4"]);
    desk.client.ok(&Request::new(request::RECALL)
        .with("topic", "T")
        .with("recallHandle", doomed.text("recallHandle").unwrap()));
    assert_eq!(keys(&desk, "timers T"), ["sooner", "later"]);
}

#[test]
fn metrics_count_every_message_and_name_only_so_many_topics() {
    let mut desk = Desk::start(&[]);
    let _member = desk.join("readers", "*");
    let sends =
        Vec::from_iter((0..500).map(|number| desk.client.start(&Request::send("T", number % 2, "x"))));
    sends.into_iter().for_each(|send| assert_eq!(desk.client.finish(send).head.code, 0));
    let pulled =
        desk.client.ok(&Request::pull("T", 0, 0).with("consumerGroup", "readers").with("maxMsgNums", 7));
    desk.commit("readers", ("T", 0), 7);
    let reader = |name| desk.metric(&format!(r#"{name}{{consumer_group="readers",topic="T"}}"#));
    assert_eq!(desk.metric(r#"rocketmq_messages_in_total{topic="T"}"#), Some(500.0));
    assert_eq!(reader("rocketmq_messages_out_total"), Some(7.0));
    assert_eq!(reader("rocketmq_throughput_out_total"), Some(pulled.body().len() as f64));
    assert_eq!(reader("rocketmq_consumer_lag_messages"), Some(493.0));
    assert_eq!(reader("rocketmq_consumer_connections"), Some(1.0));
    assert_eq!(desk.metric("pintle_pull_seconds_count{}"), Some(1.0));
    assert!(desk.metric("pintle_flush_seconds_count{}") > Some(0.0));
    // A send that is not timed is made up for by the next that is.
    desk.client.ok(&Request::send("T", 0, "x"));
    assert_eq!(desk.metric(r#"pintle_send_seconds_bucket{le="+Inf"}"#), Some(501.0));

    let names = Vec::from_iter((0..1100).map(|number| format!("topic-{number}")));
    let creations = Vec::from_iter(names.iter().map(|name| desk.client.start(&Request::topic(name, 1))));
    creations.into_iter().for_each(|creation| assert_eq!(desk.client.finish(creation).head.code, 0));
    names[1098..].iter().for_each(|name| _ = desk.client.ok(&Request::send(name, 0, "x")));
    assert_eq!(
        desk.broker.http("GET /metrics", "localhost").1.matches("rocketmq_messages_in_total{").count(),
        1001
    );
    assert_eq!(desk.metric(r#"rocketmq_messages_in_total{topic="(others)"}"#), Some(2.0));
    assert_eq!(
        json(&desk.client.ok(&Request::new(request::BROKER_STATUS)))["table"]["msgPutTotalTodayNow"],
        "503"
    );
}

#[test]
fn the_http_port_answers_probes_and_no_page_of_another_site() {
    let data = scratch();
    let broker = Broker::start(data.path(), &[]);
    for (status, request, host) in [
        (200, "GET /healthz", "127.0.0.1:8080"),
        (200, "HEAD /readyz?x=1", "[::1]"),
        (200, "GET /metrics", "LocalHost:1"),
        (403, "GET /metrics", "rebound.example:8080"),
        (403, "GET /metrics", "127.0.0.1.example"),
        (200, "GET /", "localhost"),
        (404, "GET /../Cargo.toml", "localhost"),
        (403, "GET /api/topics", "localhost"),
        (405, "POST /metrics", "localhost"),
        (400, "GET / x", "localhost"),
    ] {
        assert_eq!(broker.http(request, host).0, status, "{request} at {host}");
    }
    let from_page =
        |host| broker.http_with("GET /api/topics", &format!("Host: {host}\r\nx-pintle-console: 1")).0;
    assert_eq!(["localhost:1", "rebound.example"].map(from_page), [200, 403]);
    let (taken, other) = (TcpListener::bind("127.0.0.1:0").unwrap(), scratch());
    let port = taken.local_addr().unwrap().port().to_string();
    assert!(
        failure_of(common::serve(other.path()).args(["--http-port", &port]))
            .contains("choose another --http-port")
    );
}
