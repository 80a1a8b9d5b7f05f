//! `pintle bench` against the real broker, and against brokers that misbehave.

mod common;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, OnceLock};
use std::{fs, thread};

use common::{Broker, failure_of, pintle, scratch};
use pintle::bench::reply_only::Responder;
use pintle::remoting::codec::codes::{request, response};
use pintle::remoting::codec::{self, Encoding, FrameWriter, Framer, Head};
use pintle::runtime::cores::Cpus;
use pintle::store::message::Message;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

fn bench(name_server: SocketAddr, flags: &str) -> Command {
    let mut command = pintle();
    command.args(["bench", "--name-server", &name_server.to_string()]).args(flags.split_whitespace());
    command
}

/// Whether the run passed, and its report.
fn run(command: &mut Command) -> (bool, String) {
    let output = command.output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    (output.status.success(), String::from_utf8(output.stdout).unwrap())
}

fn run_for_json(name_server: SocketAddr, flags: &str) -> (bool, Value) {
    let (passed, report) = run(bench(name_server, flags).arg("--json"));
    (passed, serde_json::from_str(&report).unwrap())
}

#[test]
fn every_workload_gets_back_what_it_sent_on_a_topic_that_is_reused_and_grows() {
    let data = scratch();
    let broker = Broker::start(data.path(), &[]);
    let every_cpu = format!("--count 2000 --consumers 3 --cpus {}", Cpus::allowed());
    for (flags, count) in [
        ("--count 2000 --queues 2", Some(2000)),
        ("--count 2003 --batch 10 --size 32", Some(2003)),
        ("--count 2000 --queues 1200 --consumers 2", Some(2000)),
        ("--count 2000 --topics 11 --queues 1 --consumers 20", Some(2000)),
        ("--count 6 --size 4MiB", Some(6)),
        ("--drain 2000 --pull-batch 7", Some(2000)),
        (&every_cpu, Some(2000)),
        ("--duration 200ms --warm-up 50ms", None),
        ("--duration 200ms --warm-up 0s --rate 1000", None),
    ] {
        let (passed, report) = run_for_json(broker.name_server, flags);
        let [sent, delivered] =
            ["send", "delivery"].map(|flow| report[flow]["messages_with_warm_up"].as_u64());
        assert!(passed && sent == delivered && sent == count.or(sent), "{flags}: {report:#}");
        assert_eq!(report["stored_out_of_order"], 0, "{flags}");
    }
}

#[test]
fn grpc_gets_back_what_it_sent_and_changes_no_topic_of_the_user() {
    let data = scratch();
    let broker = Broker::start(data.path(), &[]);
    let over_grpc = |flags| format!("--protocol grpc --endpoint {} {flags}", broker.grpc);
    for (flags, count) in [
        ("--count 2000 --keys --window 2000 --queues 3", 2000),
        ("--drain 2000 --consumers 2", 2000),
        ("--count 6 --size 4MiB", 6),
    ] {
        let (passed, report) = run_for_json(broker.name_server, &over_grpc(flags));
        assert!(passed && report["delivery"]["messages"] == count, "{flags}: {report:#}");
    }
    assert!(failure_of(&mut bench(broker.name_server, &over_grpc("--queues 2"))).contains("has 16 queues"));
    broker.client().ok(&common::client::Request::topic("orders", 16));
    let (_, report) = run_for_json(broker.name_server, &over_grpc("--topic orders --count 5 --consumers 0"));
    assert_eq!(report["refusals"]["40014"]["requests"], 5);
}

#[test]
fn pops_and_filters_get_what_they_are_owed_on_a_topic_that_is_reused() {
    let data = scratch();
    let broker = Broker::start(data.path(), &[]);
    for (flags, passed_over) in [
        ("--drain 2000 --pop --batch 10", 0),
        ("--count 2000 --pop --consumers 3 --keys", 0),
        ("--drain 2000 --filter tag", 1980),
        ("--drain 2000 --filter tag --batch 50 --pull-batch 1", 1980),
        ("--drain 2000 --filter sql --consumers 2", 1980),
        ("--drain 2000 --filter sql --batch 50 --keys", 1980),
    ] {
        let (passed, report) = run_for_json(broker.name_server, &format!("--queues 4 {flags}"));
        assert!(passed && report["delivery"]["messages"] == 2000, "{flags}: {report:#}");
        assert_eq!(report["passed_over"], passed_over, "{flags}");
    }
}

#[test]
fn scheduled_and_committed_messages_appear_and_are_delivered() {
    let data = scratch();
    let broker = Broker::start(data.path(), &[]);
    for (flags, has_latency) in [
        ("--count 500 --delay 100ms --spread 200ms", true),
        ("--count 500 --delay 50ms --pop", true),
        ("--drain 500 --deliver-at 500ms --keys", false),
        ("--count 500 --transactions --topics 2 --consumers 2", true),
        ("--drain 500 --transactions --attributes +dedup.window=10m", false),
    ] {
        let (passed, report) = run_for_json(broker.name_server, flags);
        let counts = ["send", "visible", "delivery"].map(|flow| report[flow]["messages"].as_u64());
        assert!(passed && counts == [Some(500); 3], "{flags}: {report:#}");
        assert_eq!(report["delivery"]["latency_us"].is_object(), has_latency, "{flags}");
    }
    let (passed, report) = run_for_json(broker.name_server, "--count 500 --delay 1h --consumers 0");
    assert!(passed && report["visible"].is_null(), "{report:#}");
}

#[test]
fn a_query_finds_exactly_the_message_with_its_key() {
    let data = scratch();
    let broker = Broker::start(data.path(), &[]);
    for flags in ["--query 3", "--query 5000 --batch 100 --size 128 --topics 2"] {
        let (passed, report) =
            run_for_json(broker.name_server, &format!("{flags} --warm-up 0s --duration 500ms"));
        assert!(passed && report["query"]["latency_us"]["p99"].is_number(), "{flags}: {report:#}");
        assert_eq!(report["false_hits"], 0, "{flags}");
    }
}

#[test]
fn an_idle_run_sends_nothing_and_its_pulls_wait() {
    let data = scratch();
    let broker = Broker::start(data.path(), &[]);
    let (passed, report) =
        run_for_json(broker.name_server, "--idle --queues 500 --warm-up 0s --duration 300ms");
    assert!(passed && report["send"].is_null() && report["wait"]["messages"] == 0, "{report:#}");
}

#[test]
fn writes_its_reports_and_admits_what_it_did_not_check() {
    let data = scratch();
    let (broker, out) = (Broker::start(data.path(), &[]), scratch());
    let mut command = bench(broker.name_server, "--count 100 --consumers 0 --hgrm hgrm --html plot.html");
    let (passed, text) = run(command.current_dir(out.path()));
    assert!(passed && text.contains("p99.99") && text.contains("Delivery was not checked"), "{text}");
    let read = |name| fs::read_to_string(out.path().join(name)).unwrap();
    assert!(read("hgrm/send.hgrm").ends_with(" 100]\n"));
    assert!(read("plot.html").contains(r#"<polyline class="send""#));
}

#[test]
fn bad_options_are_named() {
    // Nothing may connect to it: the options are refused first.
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    for (flags, complaint) in [
        ("--size 31", "from 32 B to 4.0 MiB"),
        ("--queues 0", "--queues"),
        ("--queues 100000 --topics 100", "--topics times --queues"),
        ("--batch 5000", "--batch may be at most"),
        ("--duration 0s", "more than zero"),
        ("--count 1 --duration 1s", "cannot be used with"),
        ("--drain 1 --consumers 0", "at least one consumer"),
        ("--pop --consumers 0", "--pop needs at least one consumer"),
        ("--pop --pull-batch 33", "at most 32"),
        ("--pop --topics 2", "cannot be used with"),
        ("--filter tag", "--filter needs --drain"),
        ("--filter sql --drain 1 --pop", "cannot be used with"),
        ("--query 1 --drain 1", "cannot be used with"),
        ("--idle --rate 1", "cannot be used with"),
        ("--delay 1s --batch 2", "cannot be used with"),
        ("--delay 1s --transactions", "cannot be used with"),
        ("--transactions --idle", "cannot be used with"),
        ("--spread 1s", "--delay"),
        ("--deliver-at 2001-01-01T00:00:00Z", "within the next year"),
        ("--pause", "--drain"),
        ("--topic a\"b", "letters, digits"),
    ] {
        let said = failure_of(&mut bench(server.local_addr().unwrap(), flags));
        assert!(said.contains(complaint), "{flags}: {said}");
    }
}

type Reply<'a> = codec::Command<'a>;
/// Writes what is sent in place of a reply, or returns false to hang up.
type Tamper = fn(&Reply<'_>, &mut Vec<u8>) -> bool;

/// The reply-only server, with `tamper` between it and its clients.
fn mock(tamper: Tamper) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let responder = Arc::new(Mutex::new(Responder::new(address)));
    thread::spawn(move || {
        for socket in listener.incoming() {
            let responder = responder.clone();
            thread::spawn(move || converse(socket?, &responder, tamper));
        }
    });
    address
}

fn converse(mut socket: TcpStream, responder: &Mutex<Responder>, tamper: Tamper) -> anyhow::Result<()> {
    let (mut framer, mut input, mut stays) = (Framer::default(), [0; 4096], true);
    while stays && let read @ 1.. = socket.read(&mut input)? {
        let (mut honest, mut tampered) = (Vec::new(), Vec::new());
        framer.feed_undecoded(&mut input[..read], |frame| {
            responder.lock().unwrap().answer(frame, &mut honest)
        })?;
        Framer::default().feed(&mut honest, |reply| stays &= tamper(&reply, &mut tampered))?;
        socket.write_all(&tampered)?;
    }
    Ok(())
}

/// Repeats a reply, with `change` made to the messages in it if there are any.
fn relay(reply: &Reply<'_>, out: &mut Vec<u8>, change: fn(&mut Vec<Message<'_>>)) -> bool {
    let mut messages: Vec<_> = Message::decode_all(reply.body()).collect();
    let mut body = if messages.is_empty() { reply.body().to_vec() } else { Vec::new() };
    if !messages.is_empty() {
        change(&mut messages);
    }
    messages.iter().for_each(|message| message.encode(&mut body));
    let fields = ["offset", "msgId", "queueOffset", "nextBeginOffset"].into_iter();
    let present = fields.filter_map(|name| Some((name, reply.field(name)?)));
    present
        .fold(FrameWriter::new(out, reply.head), |frame, (name, value)| frame.field(name, value))
        .finish(&body);
    true
}

fn is_acknowledgement(reply: &Reply<'_>) -> bool {
    reply.field("queueOffset").is_some()
}

#[test]
fn each_fault_fails_the_run_under_its_own_name() {
    let cases: [(&str, Tamper); 6] = [
        ("lost", |reply, out| relay(reply, out, |pulled| pulled.truncate(9))),
        ("duplicated", |reply, out| relay(reply, out, |pulled| pulled.push(pulled[0]))),
        ("reordered", |reply, out| relay(reply, out, |pulled| pulled.swap(0, 1))),
        ("damaged", |reply, out| relay(reply, out, |pulled| pulled[0].body = &pulled[0].body[..100])),
        ("mismatched_queues", |reply, out| relay(reply, out, |pulled| pulled[9].offset += 1)),
        ("", |reply, out| relay(reply, out, |_| {})),
    ];
    for (fault, tamper) in cases {
        let (passed, report) = run_for_json(mock(tamper), "--drain 10 --queues 1");
        assert_eq!(passed, fault.is_empty(), "{fault}");
        for (name, count) in report["faults"].as_object().unwrap() {
            assert_eq!(count, u64::from(name == fault), "{name} when {fault}");
        }
    }
}

#[test]
fn a_broker_that_ignores_the_filter_or_has_lost_its_keys_fails_the_run() {
    // To whatever the reply-only server does not know, here a heartbeat or a query, this one says yes.
    let agreeable = mock(|reply, out| {
        if reply.head.code != response::UNKNOWN_REQUEST {
            return relay(reply, out, |_| {});
        }
        FrameWriter::new(out, reply.head.reply(response::SUCCESS)).finish(&[]);
        true
    });
    let (passed, report) = run_for_json(agreeable, "--drain 200 --queues 1 --filter tag");
    assert!(!passed && report["faults"]["unwanted"] == 198, "{report:#}");
    let (passed, report) = run_for_json(agreeable, "--query 10 --warm-up 0s --duration 500ms");
    assert!(!passed && report["faults"]["lost"] == report["query"]["messages"], "{report:#}");
}

#[test]
fn a_broker_that_ignores_timers_fails_the_run() {
    let (passed, report) =
        run_for_json(mock(|reply, out| relay(reply, out, |_| {})), "--count 10 --delay 1h");
    assert!(!passed && report["faults"]["early"] == 10, "{report:#}");
}

#[test]
fn a_broker_that_drops_commits_is_answered_when_it_checks_back_and_is_not_credited() {
    let forgetful = mock(|reply, out| {
        if is_acknowledgement(reply) {
            let mut half = Vec::new();
            Message { topic: b"pintle-bench", ..Message::default() }.encode(&mut half);
            FrameWriter::new(out, Head::request(Encoding::Json, request::CHECK_TRANSACTION, 0).one_way())
                .field("msgId", "KEY")
                .number("tranStateTableOffset", 0)
                .number("commitLogOffset", 0)
                .finish(&half);
        }
        // The reply-only server knows neither commits, which are numbered 0, nor heartbeats.
        let is_unknown = reply.head.code == response::UNKNOWN_REQUEST;
        if !is_unknown && reply.field("offset").is_none() {
            return relay(reply, out, |_| {});
        }
        if !is_unknown || reply.head.opaque != 0 {
            FrameWriter::new(out, reply.head.reply(response::SUCCESS)).number("offset", 0).finish(&[]);
        }
        true
    });
    let (passed, report) = run_for_json(forgetful, "--count 10 --transactions --consumers 0 --timeout 1s");
    assert!(!passed && report["faults"]["lost"] == 10 && report["visible"]["messages"] == 0, "{report:#}");
    assert_eq!(report["check_backs"], 10);
}

fn start(command: &mut Command) -> Child {
    command.arg("--json").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn report_of(run: Child) -> Value {
    serde_json::from_slice(&run.wait_with_output().unwrap().stdout).unwrap()
}

#[test]
fn what_a_broker_loses_during_a_pause_is_missed() {
    let server = mock(|reply, out| relay(reply, out, |_| {}));
    let mut paused = start(&mut bench(server, "--drain 100 --pause --timeout 1s"));
    let prompt = BufReader::new(paused.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    assert!(prompt.contains("Press Enter"), "{prompt}");
    // The reply-only server forgets everything when another run starts.
    run_for_json(server, "--count 1 --topic other");
    assert_eq!(report_of(paused)["faults"]["lost"], 100);
}

#[test]
fn an_interrupted_run_reports_what_it_has_measured() {
    static HAS_SENT: OnceLock<()> = OnceLock::new();
    let server = mock(|reply, out| {
        if is_acknowledgement(reply) {
            HAS_SENT.get_or_init(|| ());
        }
        relay(reply, out, |_| {})
    });
    let run = start(&mut bench(server, "--rate 100 --warm-up 0s --duration 10m --consumers 0"));
    HAS_SENT.wait();
    kill_process(Pid::from_child(&run), Signal::INT).unwrap();
    let report = report_of(run);
    assert!(report["send"]["seconds"].as_f64().unwrap() < 600.0, "{report:#}");
    assert!(report["send"]["messages"].as_u64() > Some(0) && report["unsent"] == 0, "{report:#}");
}

#[test]
fn refusals_are_counted_by_code() {
    let busy = mock(|reply, out| {
        if reply.field("queueOffset").is_none_or(|offset| offset == b"0") {
            return relay(reply, out, |_| {});
        }
        FrameWriter::with_remark(out, reply.head.reply(response::BUSY), "<busy>").finish(&[]);
        true
    });
    let out = scratch();
    let mut command = bench(busy, "--count 10 --queues 1 --consumers 0 --json --html plot.html");
    let (passed, report) = run(command.current_dir(out.path()));
    let report: Value = serde_json::from_str(&report).unwrap();
    assert!(passed);
    assert_eq!(report["send"]["messages"], 1);
    assert_eq!(report["refusals"], json!({"2": {"requests": 9, "first_remark": "<busy>"}}));
    assert!(fs::read_to_string(out.path().join("plot.html")).unwrap().contains("code 2: &lt;busy&gt;"));
}

#[test]
fn a_broker_that_dies_or_goes_silent_ends_the_run_with_one_line() {
    let dies = mock(|reply, out| !is_acknowledgement(reply) && relay(reply, out, |_| {}));
    let goes_silent = mock(|reply, out| is_acknowledgement(reply) || relay(reply, out, |_| {}));
    for (server, flags, complaint) in
        [(dies, "", "the connection"), (goes_silent, "--timeout 1s", "did not answer within 1s")]
    {
        let said = failure_of(bench(server, flags).args(["--consumers", "0"]));
        assert!(said.contains(complaint) && said.lines().count() == 1, "{said}");
    }
}
