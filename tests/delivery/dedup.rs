use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use pintle::broker::{Policy, Reason, TopicSettings};
use pintle::runtime::Host;

use crate::rig::{Rig, Sent, bodies, seconds};

/// `T` has four queues and a window of a minute.
fn guarded(seed: u64) -> Rig {
    let rig = Rig::new(seed, 4);
    let policy = Policy { dedup_window: Some(60_000), ..Policy::default() };
    rig.run(rig.core().put_topic("T", TopicSettings::with_queues(4), policy)).unwrap();
    rig
}

/// Each message's key is its body.
fn offering(rig: &Rig, queue: u32, bodies: &[&str]) -> impl Future<Output = Result<Sent, Reason>> + use<> {
    let keys: Vec<_> = bodies.iter().map(|&body| [("UNIQ_KEY", body)]).collect();
    rig.offering(
        "T",
        queue,
        &bodies.iter().zip(&keys).map(|(&body, key)| (body, &key[..])).collect::<Vec<_>>(),
    )
}

fn send(rig: &Rig, queue: u32, bodies: &[&str]) -> Sent {
    rig.run(offering(rig, queue, bodies)).unwrap()
}

#[test]
fn without_a_window_every_send_is_stored() {
    let rig = Rig::new(1, 4);
    assert_ne!(send(&rig, 0, &["a"]), send(&rig, 0, &["a"]));
    assert_eq!(rig.delivered("T"), ["a", "a"]);
}

#[test]
fn a_resend_to_any_queue_gets_the_first_result_until_the_window_ends() {
    let mut rig = guarded(2);
    send(&rig, 1, &["other"]);
    let first = send(&rig, 1, &["a"]);
    for queue in 0..4 {
        assert_eq!(send(&rig, queue, &["a"]), first);
        rig.restart();
        assert_eq!(send(&rig, queue, &["a"]), first);
        rig.wait(seconds(14));
    }
    rig.wait(seconds(5));
    assert_ne!(send(&rig, 2, &["a"]), first);
    assert_eq!(rig.delivered("T"), ["a", "a", "other"]);
}

#[test]
fn a_batch_is_judged_message_by_message() {
    let rig = guarded(3);
    let first = send(&rig, 0, &["a", "b"]);
    assert_eq!(send(&rig, 3, &["a", "b"]), first);
    let mixed = send(&rig, 1, &["c", "b", "c", "d"]);
    let stored: Vec<_> = rig.contents_of("T", 1).iter().map(|got| got.position).collect();
    assert_eq!(mixed.positions, [stored[0], first.positions[1], stored[0], stored[1]]);
    assert_eq!(rig.delivered("T"), ["a", "b", "c", "d"]);
}

#[test]
fn a_resent_timer_fires_once_and_keeps_its_recall_handle() {
    let mut rig = guarded(4);
    let send = |rig: &Rig, queue| {
        rig.run(rig.offering("T", queue, &[("a", &[("UNIQ_KEY", "a"), ("TIMER_DELAY_SEC", "9")])]))
    };
    let first = send(&rig, 0);
    rig.restart();
    rig.wait(seconds(5));
    assert_eq!(send(&rig, 1), first);
    rig.wait(seconds(20));
    assert_eq!(send(&rig, 2), first);
    rig.wait(seconds(20));
    assert_eq!(rig.delivered("T"), ["a"]);
}

#[test]
fn guarded_sends_keep_their_order_around_resends() {
    let rig = guarded(5);
    send(&rig, 1, &["old"]);
    let names: Vec<_> = (0..300).map(|n| n.to_string()).collect();
    // Each pair leaves the turn with the same core.
    let pair = |name: &String| [offering(&rig, 0, &[name]), offering(&rig, 0, &["old"])];
    assert!(rig.run(join_all(names.iter().flat_map(pair))).iter().all(Result::is_ok));
    assert_eq!(bodies(&rig.contents("T")), names);
}

#[test]
fn racing_resends_through_kills_are_stored_once_and_answered_alike() {
    for seed in 0..20 {
        let (mut rig, mut random, mut answers) =
            (guarded(seed), fastrand::Rng::with_seed(seed), BTreeMap::new());
        for round in 0..6 {
            let keys: Vec<_> = (0..200).map(|_| random.u32(..100 * (round + 1)).to_string()).collect();
            let sends: Vec<_> = keys.iter().map(|key| offering(&rig, random.u32(..4), &[key])).collect();
            let patience = Duration::from_micros(random.u64(..6000));
            let cut_short = |send| {
                futures_lite::future::or(async { Some(send.await) }, async {
                    rig.world.sleep(patience).await;
                    None
                })
            };
            for (key, outcome) in keys.into_iter().zip(rig.run(join_all(sends.into_iter().map(cut_short)))) {
                if let Some(sent) = outcome.map(Result::unwrap) {
                    assert_eq!(answers.entry(key).or_insert(sent.clone()), &sent, "seed {seed}");
                }
            }
            rig.restart();
        }
        let delivered = rig.delivered("T");
        assert!(delivered.is_sorted_by(|one, next| one < next), "seed {seed} stored one twice");
        assert!(answers.keys().all(|key| delivered.contains(key)), "seed {seed} lost one");
    }
}
