//! What the real binary keeps across kills, stops and changes of core count.

mod common;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use common::client::Request;
use common::{Broker, Client, files, scratch};
use pintle::runtime::cores::Cpus;

const QUEUES: u32 = 5;

/// Bodies by queue and offset.
type Acknowledged = BTreeMap<(u32, u64), Vec<u8>>;

/// Keeps a window of sends in flight until the broker goes away.
fn produce(mut client: Client, seed: u64, count: &AtomicUsize) -> Acknowledged {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut in_flight, mut acknowledged) = (BTreeMap::new(), Acknowledged::new());
    loop {
        while in_flight.len() < 32 {
            let mut body = vec![0; [20, 300, 2000, 40_000][random.usize(..4)]];
            random.fill(&mut body);
            let queue = random.u32(..QUEUES);
            let Ok(opaque) = client.try_start(&Request::send("T", queue, body.clone())) else {
                return acknowledged;
            };
            in_flight.insert(opaque, (queue, body));
        }
        let Ok(reply) = client.try_receive(|_| true) else { return acknowledged };
        let (queue, body) = in_flight.remove(&reply.head.opaque).unwrap();
        if reply.head.code == 0 {
            assert!(acknowledged.insert((queue, reply.number("queueOffset").unwrap()), body).is_none());
            count.fetch_add(1, Ordering::Relaxed);
        }
    }
}

/// Calls `end` under load, once `at_least` sends are acknowledged, and adds all that were to `known`.
fn end_under_load(broker: Broker, at_least: usize, known: &mut Acknowledged, end: impl FnOnce(Broker)) {
    let (count, first_seed) = (&AtomicUsize::new(0), known.len() as u64);
    std::thread::scope(|scope| {
        let start = |seed| {
            let client = broker.client();
            scope.spawn(move || produce(client, seed, count))
        };
        let producers: Vec<_> = (first_seed..first_seed + 3).map(start).collect();
        while count.load(Ordering::Relaxed) < at_least {
            assert!(!producers.iter().any(|producer| producer.is_finished()), "a producer was cut off");
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        end(broker);
        for (place, body) in producers.into_iter().flat_map(|producer| producer.join().unwrap()) {
            assert!(known.insert(place, body).is_none(), "offset {place:?} was acknowledged twice");
        }
    });
}

fn assert_holds(broker: &Broker, known: &Acknowledged) {
    let mut client = broker.client();
    let stored: Vec<_> = (0..QUEUES).map(|queue| client.bodies("T", queue)).collect();
    for (&(queue, offset), body) in known {
        assert!(
            stored[queue as usize].get(offset as usize) == Some(body),
            "queue {queue} lost offset {offset}"
        );
    }
}

fn first_cpu() -> String {
    Cpus::allowed().as_slice()[0].to_string()
}

#[test]
fn kill_9_under_load_loses_nothing_acknowledged_on_any_number_of_cores() {
    let (data, mut known) = (scratch(), Acknowledged::new());
    let (one, all) = (first_cpu(), Cpus::allowed().to_string());
    let rounds = [
        (&one, "32", "sync", 1500),
        (&all, "1", "sync", 1500),
        (&one, "1", "sync", 1),
        (&all, "1", "async", 2500),
        (&one, "8", "async", 700),
        (&all, "1", "sync", 90),
    ];
    for (cpus, threads, flush, sends) in rounds {
        let broker =
            Broker::start(data.path(), &["--cpus", cpus, "--threads-per-cpu", threads, "--flush", flush]);
        broker.client().ok(&Request::topic("T", QUEUES));
        assert_holds(&broker, &known);
        end_under_load(broker, sends, &mut known, Broker::kill);
    }
    // So little memory that most of it is read from the disk.
    assert_holds(&Broker::start(data.path(), &["--cpus", &one, "--memory", "16MiB"]), &known);
}

#[test]
fn a_clean_stop_keeps_everything_and_so_does_deleting_all_that_is_derived() {
    let (data, mut known) = (scratch(), Acknowledged::new());
    let broker = Broker::start(data.path(), &["--flush", "async"]);
    broker.client().ok(&Request::topic("T", QUEUES));
    end_under_load(broker, 2000, &mut known, |broker| assert!(broker.stop().success()));

    for derived in [&[][..], &[".index"], &["checkpoint"], &[".index", "checkpoint"]] {
        for suffix in derived {
            let doomed = files(data.path(), suffix);
            assert!(!doomed.is_empty());
            doomed.iter().for_each(|file| std::fs::remove_file(file).unwrap());
        }
        let broker = Broker::start(data.path(), &[]);
        assert_holds(&broker, &known);
        assert!(broker.stop().success());
    }
}

#[test]
fn more_cores_add_shards_for_new_queues() {
    let data = scratch();
    let shards_used = |broker: &Broker, topic| {
        let mut client = broker.client();
        client.ok(&Request::topic(topic, 2));
        let mut shard = |queue| {
            let id = client.ok(&Request::send(topic, queue, "x"));
            u64::from_str_radix(&id.text("msgId").unwrap()[16..], 16).unwrap() >> 55
        };
        if shard(0) == shard(1) { 1 } else { 2 }
    };
    assert_eq!(shards_used(&Broker::start(data.path(), &["--cpus", &first_cpu()]), "Old"), 1);

    let broker = Broker::start(data.path(), &[]);
    assert_eq!(shards_used(&broker, "Old"), 1);
    assert_eq!(shards_used(&broker, "New"), Cpus::allowed().as_slice().len().min(2));
    assert_eq!(broker.client().bodies("Old", 1).len(), 2);
}

#[test]
fn memory_stays_within_its_budget_while_a_backlog_grows_and_drains() {
    let data = scratch();
    let broker = Broker::start(data.path(), &["--cpus", &first_cpu(), "--memory", "32MiB"]);
    let mut client = broker.client();
    client.ok(&Request::topic("T", 2));
    let idle = broker.resident_bytes();
    for round in 0..1600u32 {
        client.ok(&Request::send("T", round % 2, vec![round as u8; 100_000]));
    }
    for queue in 0..2 {
        let firsts: Vec<_> = client.bodies("T", queue).iter().map(|body| body[0]).collect();
        assert_eq!(firsts, (queue..1600).step_by(2).map(|round| round as u8).collect::<Vec<_>>());
    }
    assert!(
        broker.resident_bytes() < idle + (32 << 20),
        "{} bytes over idle",
        broker.resident_bytes() - idle
    );
}

#[test]
fn lone_small_sends_take_little_more_than_their_size() {
    let data = scratch();
    let broker = Broker::start(data.path(), &[]);
    let mut client = broker.client();
    client.ok(&Request::topic("T", 1));
    for _ in 0..32 {
        client.ok(&Request::send("T", 0, vec![1; 200]));
    }
    let reply = client.ok(&Request::pull("T", 0, 0));
    let messages = common::client::messages(&reply);
    let taken = (messages[31].position - messages[0].position) as f64;
    assert!(taken / (31 * messages[0].encoded_len()) as f64 <= 1.25);
}
