use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use pintle::broker::{Backoff, Failure, GroupSettings, Principal, Reason};
use pintle::runtime::Host;
use pintle::store::Position;
use pintle::store::message::Message;

use crate::rig::{DEAD_LETTERS, GROUP, RETRIES, Rig, bodies, seconds};

fn send_back(rig: &Rig, position: Position, level: i32) {
    rig.run(rig.core().send_back(
        (&Principal::Unrestricted, GROUP),
        position,
        Failure { level, retry_limit: None },
    ))
    .unwrap();
}

#[test]
fn a_message_backs_off_through_the_levels_and_is_buried_once_at_the_limit() {
    let mut rig = Rig::new(1, 2);
    rig.set_group(GroupSettings { retry_limit: 3, ..GroupSettings::default() });
    let mut position = rig.send(1, &["failing"])[0];
    for (retries, delay) in (1..).zip([10, 30, 60]) {
        let failed_at = rig.world.now();
        send_back(&rig, position, 0);
        rig.restart();
        rig.wait(seconds(delay + 1));
        let copy = rig.contents(RETRIES).pop().unwrap();
        assert_eq!(
            (copy.offset + 1, u64::from(copy.reconsumed), &*copy.retry_topic),
            (retries, retries, "T")
        );
        assert!((0..20).contains(&(copy.stored_at - failed_at - delay * 1000)));
        position = copy.position;
    }
    for _ in 0..2 {
        send_back(&rig, position, 0);
        assert_eq!(bodies(&rig.contents(DEAD_LETTERS)), ["failing"]);
        rig.restart();
    }

    assert_eq!(rig.run(rig.core().redrive(GROUP)), Ok(1));
    rig.restart();
    assert_eq!(rig.run(rig.core().redrive(GROUP)), Ok(0));
    let again = rig.contents(RETRIES).pop().unwrap();
    assert_eq!((again.offset, again.reconsumed, &*again.retry_topic), (3, 0, "T"));
}

#[test]
fn a_group_has_its_own_back_off_and_may_discard() {
    let rig = Rig::new(2, 1);
    let backoff = Backoff::Exponential { initial: 300, multiplier: 2, max: 1000 };
    rig.set_group(GroupSettings { backoff, discards_dead_letters: true, ..GroupSettings::default() });
    let positions = rig.send(0, &["retried", "discarded"]);
    send_back(&rig, positions[0], 0);
    send_back(&rig, positions[1], -1);
    rig.wait(Duration::from_millis(320));
    assert_eq!((bodies(&rig.contents(RETRIES)), rig.core().route(DEAD_LETTERS)), (vec!["retried"], None));
}

#[test]
fn what_an_orderly_consumer_sends_to_its_retry_topic_is_buried() {
    let rig = Rig::new(3, 1);
    let give_up = |body: &str| {
        let message = Message { body: body.as_bytes(), reconsumed: 1, ..Message::default() };
        rig.run(rig.core().send_to_retry(GROUP, message, Failure { level: 1, retry_limit: None })).unwrap();
    };
    give_up("concurrent");
    rig.run(rig.core().lock(GROUP, "a", &[("T", 0)])).unwrap();
    give_up("orderly 1");
    give_up("orderly 2");
    rig.wait(seconds(2));
    assert_eq!(bodies(&rig.contents(RETRIES)), ["concurrent"]);
    assert_eq!(bodies(&rig.contents(DEAD_LETTERS)), ["orderly 1", "orderly 2"]);
}

#[test]
fn no_position_but_a_messages_own_is_taken() {
    let mut rig = Rig::new(4, 1);
    let real = rig.send(0, &["a", &"b".repeat(40_000)]);
    for _ in ["from the tail", "from the disk"] {
        let near =
            real.iter().flat_map(|position| (1..300).flat_map(|by| [position.0 - by, position.0 + by]));
        for position in near.chain([0, 4096, 1 << 28, 7 << 55, u64::MAX, real[0].0 | 1 << 63]).map(Position) {
            let outcome = rig.run(rig.core().send_back(
                (&Principal::Unrestricted, GROUP),
                position,
                Failure { level: -1, retry_limit: None },
            ));
            assert!(
                real.contains(&position) || outcome.unwrap_err().reason == Reason::NoMessage,
                "{position:?}"
            );
        }
        rig.restart();
    }
    assert_eq!(rig.contents(DEAD_LETTERS).len(), 2);
}

#[test]
fn every_retry_fires_once_and_never_early_through_kills_and_clock_steps() {
    for seed in 0..12 {
        let (mut rig, mut random, mut due) =
            (Rig::new(seed, 2), fastrand::Rng::with_seed(seed), BTreeMap::new());
        for round in 0..12 {
            let names: Vec<_> = (0..random.usize(1..400)).map(|n| format!("{round}-{n}")).collect();
            let positions =
                rig.run(join_all(names.iter().map(|name| rig.sending("T", random.u32(..2), name))));
            let failures = names.into_iter().zip(positions).map(|(name, position)| {
                let level = random.i32(1..4);
                due.insert(name, rig.world.now() + [1000, 5000, 10_000][level as usize - 1]);
                rig.core().send_back(
                    (&Principal::Unrestricted, GROUP),
                    position,
                    Failure { level, retry_limit: None },
                )
            });
            assert!(rig.run(join_all(failures)).iter().all(Result::is_ok));
            // Often this ends just as a flood of timers is firing.
            rig.wait(Duration::from_micros(
                [1_000_000, 5_000_000][random.usize(..2)] - 3000 + random.u64(..5000),
            ));
            match random.u8(..4) {
                0 => rig.world.epoch.update(|epoch| epoch - 20_000),
                1 => rig.world.epoch.update(|epoch| epoch + 7000),
                _ => rig.restart(),
            }
        }
        rig.wait(seconds(400));
        for copy in rig.contents(RETRIES) {
            assert!(copy.stored_at >= due.remove(&copy.body).expect("it fired twice"), "seed {seed}");
        }
        assert!(due.is_empty(), "seed {seed} lost {due:?}");
    }
}
