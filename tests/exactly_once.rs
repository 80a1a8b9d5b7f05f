//! Timers, transactions and resends on the real binary, with kill -9 at random points.

mod common;

use std::collections::BTreeSet;
use std::io;
use std::time::{Duration, Instant};

use common::client::{Request, messages};
use common::{Broker, Client, failure_of, pintle, scratch};
use pintle::remoting::codec::codes::request;
use pintle::runtime::cores::Cpus;

const QUEUES: u32 = 4;
const AT_ONCE: u32 = 20;

fn send(topic: &str, queue: u32, id: u32, properties: &str) -> Request {
    let properties = format!("UNIQ_KEY={id} {properties}").replace('=', "\u{1}").replace(' ', "\u{2}");
    Request::send(topic, queue, id.to_string()).with("i", properties)
}

fn half(queue: u32, id: u32) -> Request {
    send("payments", queue, id, "TRAN_MSG=true PGROUP=payers")
}

fn is_committed(id: u32) -> bool {
    !id.is_multiple_of(3)
}

/// As a client would after a timeout, it starts over with the same keys and other queues.
fn send_and_decide(client: &mut Client, first: u32, random: &mut fastrand::Rng) -> io::Result<()> {
    let mut answer = |requests: Vec<Request>| {
        let opaques =
            requests.iter().map(|request| client.try_start(request)).collect::<io::Result<Vec<_>>>()?;
        let code = |opaque| Ok(client.try_receive(|reply| reply.head.opaque == opaque)?.head.code);
        opaques.into_iter().map(code).collect::<io::Result<Vec<_>>>()
    };
    let ids = first..first + AT_ONCE;
    let timer =
        |id| send("timeouts", random.u32(..QUEUES), id, &format!("TIMER_DELAY_MS={}", random.u32(1..300)));
    assert_eq!(answer(ids.clone().map(timer).collect())?, [0; AT_ONCE as usize]);
    let codes = answer(ids.clone().map(|id| half(random.u32(..QUEUES), id)).collect())?;
    assert!(ids.clone().zip(codes).all(|(id, code)| code == 0 || (code == 604 && !is_committed(id))));
    let verdict = |id| {
        let request =
            Request::new(request::END_TRANSACTION).with("producerGroup", "payers").with("topic", "payments");
        request.with("transactionId", id).with("commitOrRollback", if is_committed(id) { 8 } else { 12 })
    };
    assert_eq!(answer(ids.map(verdict).collect())?, [0; AT_ONCE as usize]);
    Ok(())
}

fn delivered(client: &mut Client, topic: &str) -> Vec<u32> {
    let bodies = (0..QUEUES).flat_map(|queue| client.bodies(topic, queue));
    let mut ids: Vec<_> = bodies.map(|body| String::from_utf8(body).unwrap().parse().unwrap()).collect();
    ids.sort_unstable();
    ids
}

#[test]
fn kill_9_while_timers_fire_and_verdicts_land_leaves_each_exactly_once() {
    let (data, mut random, mut next) = (scratch(), fastrand::Rng::with_seed(1), 0);
    let (one, all) = (Cpus::allowed().as_slice()[0].to_string(), Cpus::allowed().to_string());
    for round in 0..12 {
        let broker = Broker::start(data.path(), &["--cpus", if round % 3 == 1 { &one } else { &all }]);
        let mut client = broker.client();
        client.ok(&Request::topic("timeouts", QUEUES).with("attributes", "+dedup.window=1h"));
        client.ok(&Request::topic("payments", QUEUES));
        let life = Duration::from_millis(random.u64(..250));
        std::thread::scope(|scope| {
            scope.spawn(move || {
                std::thread::sleep(life);
                broker.kill();
            });
            while send_and_decide(&mut client, next, &mut random).is_ok() {
                next += AT_ONCE;
            }
        });
    }
    let broker = Broker::start(data.path(), &[]);
    let (mut client, give_up) = (broker.client(), Instant::now() + Duration::from_secs(30));
    send_and_decide(&mut client, next, &mut random).unwrap();
    let ids = 0..next + AT_ONCE;
    std::thread::sleep(Duration::from_millis(300));
    while delivered(&mut client, "timeouts").len() < ids.len() && Instant::now() < give_up {}
    assert_eq!(delivered(&mut client, "timeouts"), ids.clone().collect::<Vec<_>>());
    assert_eq!(delivered(&mut client, "payments"), ids.filter(|&id| is_committed(id)).collect::<Vec<_>>());
    for message in messages(&client.ok(&Request::pull("timeouts", 0, 0).with("maxMsgNums", 1024))) {
        let due = str::from_utf8(message.properties.get("TIMER_OUT_MS").unwrap()).unwrap();
        assert!(due.parse::<u64>().unwrap() <= message.stored_at);
    }
}

#[test]
fn an_operator_lists_and_decides_open_transactions() {
    let data = scratch();
    let broker = Broker::start(data.path(), &[]);
    let mut client = broker.client();
    client.ok(&Request::topic("payments", QUEUES));
    (101..104).for_each(|id| drop(client.ok(&half(id % QUEUES, id))));
    let command = |arguments: &[&str]| {
        let mut command = pintle();
        command.arg("transaction").args(arguments).args(["-n", &broker.name_server.to_string()]);
        command
    };
    let said = |arguments: &[&str]| String::from_utf8(command(arguments).output().unwrap().stdout).unwrap();
    assert_eq!([said(&["commit", "101"]), said(&["rollback", "102"])], ["committed\n", "rolled back\n"]);
    assert!(failure_of(&mut command(&["commit", "102", "--topic", "payments"])).contains("was rolled back"));
    let listed = said(&["list"]);
    let words: BTreeSet<_> = listed.split_whitespace().collect();
    assert!(
        ["103", "payments", "payers"].iter().all(|word| words.contains(word)) && !words.contains("101"),
        "{listed}"
    );
    assert_eq!(delivered(&mut client, "payments"), [101]);
}
