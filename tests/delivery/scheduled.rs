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
    rig.world
        .storage
        .damage(|_, bytes| memchr::memmem::find(bytes, b"rotten").into_iter().for_each(|at| bytes[at] ^= 1));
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
    rig.run(rig.core().put_topic("T", settings, Default::default())).unwrap();
    let send = |priority| rig.run(rig.sending_with("T", 0, priority, &[("_SYS_MSG_PRIORITY_", priority)]));
    let _ = ["1", "0", "9", "2"].map(send);
    let popper = rig.stranger();
    let next = || popper.pop(Pop { invisible: 1000, ..popper.claim("*", 1) }).remove(0);
    assert_eq!((next().body, rig.run(rig.core().bounds("T", 3))), ("9".into(), Ok(0..1)));
    rig.wait(seconds(2));
    assert_eq!(bodies(&[(); 4].map(|()| next())), ["9", "2", "1", "0"]);
}

#[test]
fn a_step_of_the_clock_loses_no_timer_and_fires_none_early() {
    let mut rig = Rig::new(5, 1);
    let start = rig.world.now();
    schedule(&rig, "first", start + 1000);
    schedule(&rig, "fourth", start + 60_000);
    rig.wait(seconds(2));
    rig.world.epoch.update(|epoch| epoch - 3_600_000);
    schedule(&rig, "second", rig.world.now() + 1000);
    schedule(&rig, "third", start + 500);
    rig.restart();
    rig.wait(seconds(100));
    assert_eq!(bodies(&rig.contents("T")), ["first", "second"]);
    rig.world.epoch.update(|epoch| epoch + 7_200_000);
    rig.wait(seconds(2));
    assert_eq!(bodies(&rig.contents("T")), ["first", "second", "third", "fourth"]);
}

#[test]
fn timers_of_many_segments_and_of_the_largest_size_fire_in_one_order() {
    let (mut rig, mut random) = (Rig::new(6, 1), fastrand::Rng::with_seed(6));
    let (first, mut expected) = (rig.world.now() + 60_000, Vec::new());
    for segment in 0..6 {
        let timers: Vec<_> = (0..400).map(|n| (first + random.u64(..50), format!("{segment}-{n}"))).collect();
        timers.iter().for_each(|(due, name)| schedule(&rig, name, *due));
        expected.extend(timers);
        rig.restart();
    }
    let (largest, due) = ("x".repeat(4 << 20), first + 25);
    rig.run(rig.sending_with("T", 0, &largest, &[("TIMER_DELIVER_MS", &due.to_string())]));
    expected.push((due, largest));
    expected.sort_by_key(|(due, _)| *due);
    rig.world.epoch.update(|epoch| epoch + 120_000);
    rig.wait(seconds(2));
    assert!(rig.contents("T").into_iter().map(|got| got.body).eq(expected.into_iter().map(|(_, name)| name)));
}

#[test]
fn a_send_that_names_a_timer_and_its_time_cancels_it() {
    let rig = Rig::new(7, 2);
    let due = rig.world.now() + 5000;
    for body in ["kept", "plain", "qualified"] {
        schedule(&rig, body, due);
    }
    for target in ["plain", "T+qualified"] {
        rig.run(rig.sending_with(
            "T",
            1,
            "x",
            &[("TIMER_DELIVER_MS", &due.to_string()), ("TIMER_DEL_UNIQKEY", target)],
        ));
    }
    rig.wait(seconds(6));
    assert_eq!(rig.delivered("T"), ["kept"]);
}
