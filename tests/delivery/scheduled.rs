use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use pintle::broker::{MessageType, Pop, Reason, TopicSettings};
use pintle::runtime::Host;

use crate::rig::{Rig, bodies, seconds};

fn schedule(rig: &Rig, body: &str, due: u64) {
    rig.run(rig.sending_with("T", 0, body, &[("TIMER_DELIVER_MS", &due.to_string()), ("UNIQ_KEY", body)]));
}

#[test]
fn timers_fire_to_the_millisecond_and_in_order_even_a_year_on() {
    let mut rig = Rig::new(1, 2);
    let (now, year) = (rig.world.now(), 365 * 24 * 3_600_000);
    for (body, wait) in
        [("last", year + 1), ("second", 1501), ("first", 1500), ("third", 1501), ("fourth", year)]
    {
        schedule(&rig, body, now + wait);
    }
    rig.wait(seconds(2));
    let fired: Vec<_> = rig.contents("T").into_iter().map(|got| (got.body, got.stored_at - now)).collect();
    for ((body, after), expected) in fired.iter().zip([("first", 1500), ("second", 1501), ("third", 1501)]) {
        assert!(body == expected.0 && (expected.1..expected.1 + 3).contains(after), "{fired:?}");
    }

    // The rest come due while the broker is down.
    rig.world.epoch.update(|epoch| epoch + year);
    rig.restart();
    rig.wait(seconds(1));
    assert_eq!(bodies(&rig.contents("T")), ["first", "second", "third", "fourth", "last"]);
}

#[test]
fn a_recall_cancels_just_its_own_timer_and_only_before_it_is_due() {
    let mut rig = Rig::new(2, 2);
    let due = rig.world.now() + 5000;
    ["kept", "recalled"].into_iter().for_each(|body| schedule(&rig, body, due));
    schedule(&rig, "recalled", due + 1);
    let recall = |rig: &Rig, due, key: &str| {
        rig.run(rig.core().recall("T", due, key.as_bytes())).map_err(|it| it.reason)
    };
    assert_eq!(
        [recall(&rig, due, "recalled"), recall(&rig, u64::MAX, "kept")],
        [Ok(()), Err(Reason::CannotRecall)]
    );
    rig.restart();
    rig.wait(seconds(6));
    assert_eq!(recall(&rig, due, "kept"), Err(Reason::CannotRecall));
    assert_eq!(bodies(&rig.contents("T")), ["kept", "recalled"]);
}

#[test]
fn a_damaged_timer_holds_up_no_other() {
    let mut rig = Rig::new(3, 1);
    let due = rig.world.now() + 5000;
    ["before", "rotten", "after"].into_iter().for_each(|body| schedule(&rig, body, due));
    rig.run(rig.core().stop());
    rig.world.damage(b"rotten");
    rig.restart_with_derived_files();
    rig.wait(seconds(6));
    assert_eq!(bodies(&rig.contents("T")), ["before", "after"]);
}

#[test]
fn through_kills_each_timer_fires_once_unless_it_was_recalled() {
    for seed in 0..12 {
        let (mut rig, mut random) = (Rig::new(seed, 2), fastrand::Rng::with_seed(seed));
        let first = rig.world.now() + 3000;
        let mut timers: BTreeMap<_, _> =
            (0..3000).map(|n| (n.to_string(), first + random.u64(..40))).collect();
        let send = async |(name, due): (&String, &u64)| {
            rig.sending_with("T", 0, name, &[("TIMER_DELIVER_MS", &due.to_string()), ("UNIQ_KEY", name)])
                .await
        };
        rig.run(join_all(timers.iter().map(&send)));
        let recalled: Vec<_> = timers.extract_if(.., |_, _| random.bool()).collect();
        let outcomes = rig
            .run(join_all(recalled.iter().map(|(name, due)| rig.core().recall("T", *due, name.as_bytes()))));
        assert!(outcomes.iter().all(Result::is_ok));

        rig.wait(Duration::from_millis(first - rig.world.now()));
        for _ in 0..8 {
            rig.wait(Duration::from_micros(random.u64(..3000)));
            rig.restart();
        }
        rig.wait(seconds(1));
        let fired = rig.contents("T");
        assert!(fired.is_sorted_by_key(|got| timers.get(&got.body).expect("it was recalled")), "seed {seed}");
        assert!(
            fired.iter().all(|got| timers.remove(&got.body).is_some_and(|due| due <= got.stored_at)),
            "seed {seed}"
        );
        assert!(timers.is_empty(), "seed {seed} lost {timers:?}");
    }
}

#[test]
fn a_priority_topic_is_popped_from_the_top_and_a_retry_keeps_its_priority() {
    let rig = Rig::new(4, 1);
    let settings = TopicSettings { message_type: MessageType::Priority, ..TopicSettings::with_queues(4) };
    rig.run(rig.core().put_topic("T", settings)).unwrap();
    let send = |priority| rig.run(rig.sending_with("T", 0, priority, &[("_SYS_MSG_PRIORITY_", priority)]));
    let _ = ["1", "0", "9", "2"].map(send);
    let popper = rig.stranger();
    let next = || popper.pop(Pop { invisible: 1000, ..popper.claim("*", 1) }).remove(0);
    assert_eq!((next().body, rig.run(rig.core().bounds("T", 3))), ("9".into(), Ok(0..1)));
    rig.wait(seconds(2));
    assert_eq!(bodies(&[(); 4].map(|()| next())), ["9", "2", "1", "0"]);
}
