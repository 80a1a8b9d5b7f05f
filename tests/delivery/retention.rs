use std::time::Duration;

use futures_util::future::join_all;
use pintle::broker::{
    Backoff, Config, Failure, GroupSettings, Outcome, Policy, Pop, Principal, Reason, Status, TopicSettings,
    WhenFull,
};
use pintle::runtime::Host;

use crate::rig::{self, DEAD_LETTERS, GROUP, RETRIES, Rig, bodies, seconds};
use crate::transactions::{beginning, verdict};
use crate::world::World;

const HOUR: u64 = 3_600_000;
const DISK: u64 = 16 << 20;

fn hours(hours: u64) -> Duration {
    Duration::from_hours(hours)
}

/// On a small disk, with the topic `T`.
fn start(seed: u64, adjust: impl FnOnce(&mut Config)) -> Rig {
    let (world, mut config) = (World::new(seed), rig::config());
    world.storage.total.set(DISK);
    adjust(&mut config);
    let rig = Rig::start(world, config);
    rig.create("T", 2);
    rig
}

/// Offers `count` messages of 10 KB, one after another, and returns how many were taken.
fn fill(rig: &Rig, count: u32) -> usize {
    let body = "x".repeat(10_000);
    let outcomes = (0..count).map(|n| rig.run(rig.offering("T", n % 2, &[(&body, &[])])));
    outcomes
        .filter(|outcome| {
            outcome.as_ref().inspect_err(|&&reason| assert_eq!(reason, Reason::Unavailable)).is_ok()
        })
        .count()
}

fn bounds(rig: &Rig, topic: &str) -> std::ops::Range<u64> {
    rig.run(rig.core().bounds(topic, 0)).unwrap()
}

fn has_first_segments(rig: &Rig) -> bool {
    rig.world
        .storage
        .paths()
        .iter()
        .any(|path| path.ends_with("0000000000.log") && !path.starts_with("data/shard-255"))
}

#[test]
fn messages_expire_after_72_hours_of_running_and_no_jump_or_downtime_counts() {
    let mut rig = start(1, |_| {});
    rig.send(0, &["a", "b"]);
    rig.wait(hours(40));
    rig.world.epoch.update(|epoch| epoch + 1000 * HOUR);
    rig.wait(hours(1));
    rig.world.crash();
    rig.world.run(rig.world.sleep(hours(500)));
    rig.restart();
    rig.send(0, &["c"]);
    rig.wait(hours(30));
    assert_eq!(bodies(&rig.contents("T")), ["a", "b", "c"]);
    rig.world.epoch.update(|epoch| epoch - 2000 * HOUR);
    rig.wait(hours(8));
    assert_eq!((bodies(&rig.contents("T")), bounds(&rig, "T")), (vec!["c"], 2..3));
}

#[test]
fn offsets_and_settings_outlast_their_segments_and_every_checkpoint() {
    let mut rig = start(2, |config| config.retention.age = HOUR);
    let settings = GroupSettings { retry_limit: 3, ..GroupSettings::default() };
    rig.set_group(settings.clone());
    fill(&rig, 100);
    rig.stranger().commit("T", 0, 20).unwrap();
    rig.stranger().commit("T", 1, 50).unwrap();
    for _ in 0..3 {
        rig.wait(hours(3));
        rig.world.storage.remove(rig::is_derived);
        rig.restart_with_derived_files();
        assert!(!has_first_segments(&rig) && rig.world.storage.used() < 1 << 20);
        assert_eq!((bounds(&rig, "T"), &rig.core().group(GROUP).unwrap().settings), (50..50, &settings));
        assert_eq!(rig.run(rig.core().report(GROUP)).unwrap().expired_unread, 30);
    }
    let reader = rig.join("a", &[("T", "*")]);
    rig.send(0, &["new"]);
    assert_eq!((reader.pull("T", 0, 20).0, reader.resume_at("T", 0)), (Status::Moved, Some(50)));
    assert_eq!(reader.pull("T", 0, 50), (Status::Found, 51, "new".into()));
}

#[test]
fn a_topic_may_keep_less_but_not_more_and_a_purge_frees_the_disk() {
    let mut rig = start(3, |_| {});
    let keep = |rig: &Rig, age| {
        rig.run(rig.core().put_topic(
            "U",
            TopicSettings::with_queues(1),
            Policy { retention: Some(age), ..Policy::default() },
        ))
    };
    assert_eq!(keep(&rig, 73 * HOUR).unwrap_err().reason, Reason::BadParameter);
    keep(&rig, 60_000).unwrap();
    let position = rig.run(rig.sending("U", 0, "brief"));
    fill(&rig, 500);
    rig.wait(seconds(58));
    assert_eq!(bounds(&rig, "U"), 0..1);
    rig.wait(seconds(15));
    rig.restart();
    assert_eq!((bounds(&rig, "U"), bounds(&rig, "T")), (1..1, 0..250));
    assert_eq!(rig.run(rig.core().message_at(position)).unwrap_err().reason, Reason::NoMessage);

    let popper = rig.stranger();
    popper.pop(popper.claim("*", 1));
    assert_eq!(rig.run(rig.core().purge("T")), Ok(500));
    rig.wait(seconds(20));
    assert!(rig.world.storage.used() < 1 << 20, "{}", rig.world.storage.used());
    rig.restart();
    let popper = rig.stranger();
    assert!(popper.pop(popper.claim("*", 1)).is_empty() && bounds(&rig, "T") == (250..250));
}

#[test]
fn timers_transactions_retries_and_leases_outlive_retention_and_dead_letters_last_30_days() {
    let mut rig = start(4, |config| config.retention.age = 24 * HOUR);
    rig.set_group(GroupSettings { backoff: Backoff::Steps(vec![1000]), ..GroupSettings::default() });
    rig.create("P", 1);
    let due = rig.world.now() + 200 * HOUR;
    for name in ["timer", "recalled"] {
        rig.run(rig.sending_with(
            "T",
            0,
            name,
            &[("TIMER_DELIVER_MS", &due.to_string()), ("UNIQ_KEY", name)],
        ));
    }
    rig.run(rig.core().recall("T", due, b"recalled")).unwrap();
    let half = rig.run(beginning(&rig, "T", 0, "half")).unwrap().positions[0];
    for (position, level) in rig.send(1, &["read", "retry", "dead"]).into_iter().zip([0, 0, -1]) {
        rig.run(rig.core().send_back(
            (&Principal::Unrestricted, GROUP),
            position,
            Failure { level, retry_limit: None },
        ))
        .unwrap();
    }
    rig.wait(seconds(2));
    rig.stranger().commit(RETRIES, 0, 1).unwrap();
    rig.run(rig.sending("P", 0, "leased"));
    let pop = |rig: &Rig| {
        let popper = rig.stranger();
        popper.pop(Pop { topic: "P", ..popper.claim("*", 9) })
    };
    pop(&rig);

    for _ in 0..3 {
        rig.wait(hours(60));
        rig.restart();
    }
    assert!(!has_first_segments(&rig) && rig.delivered("T").is_empty() && rig.delivered("P").is_empty());
    assert_eq!((bodies(&rig.contents(RETRIES)), bodies(&pop(&rig))), (vec!["retry"], vec!["leased"]));
    rig.wait(hours(21));
    rig.run(rig.core().decide(verdict(Outcome::Committed, "half", half))).unwrap();
    assert_eq!(bodies(&rig.contents("T")), ["timer", "half"]);
    assert_eq!(rig.run(rig.core().report(GROUP)).unwrap().expired_unread, 0);

    rig.wait(hours(29 * 24 - 201));
    assert_eq!(bodies(&rig.contents(DEAD_LETTERS)), ["dead"]);
    rig.wait(hours(4 * 24));
    assert_eq!((bounds(&rig, DEAD_LETTERS), rig.run(rig.core().redrive(GROUP))), (1..1, Ok(0)));
}

#[test]
fn a_limit_of_size_deletes_the_oldest_and_spares_what_is_pending() {
    let rig = start(5, |config| config.retention.size = Some(4 << 20));
    let (body, delay) = ("t".repeat(10_000), [("TIMER_DELAY_SEC", "1000")]);
    rig.run(join_all((0..100).map(|_| rig.sending_with("T", 0, &body, &delay))));
    for _ in 0..40 {
        assert_eq!(fill(&rig, 50), 50);
        rig.wait(seconds(1));
    }
    rig.wait(seconds(30));
    let kept = rig.delivered("T").len();
    assert!((100..420).contains(&kept) && rig.world.storage.used() < 6 << 20, "{kept}");
    let steps = rig.world.storage.steps.get();
    rig.wait(seconds(10));
    assert!(rig.world.storage.steps.get() < steps + 300, "it goes on copying");
    rig.wait(seconds(1000));
    assert_eq!(rig.delivered("T").iter().filter(|it| **it == body).count(), 100);
}

#[test]
fn a_full_disk_refuses_sends_and_nothing_else_and_then_resumes() {
    let mut rig = start(6, |config| config.retention.age = HOUR);
    let taken = fill(&rig, 2000);
    assert!((900..1500).contains(&taken), "{taken}");
    for foreign in [0, DISK] {
        rig.world.storage.foreign.set(foreign.min(DISK - rig.world.storage.used()));
        rig.restart_with_derived_files();
        let popper = rig.stranger();
        assert!(
            popper.pop(popper.claim("*", 5)).iter().map(|got| popper.acknowledge(got).unwrap()).count() > 0
        );
        assert_eq!((fill(&rig, 2), rig.delivered("T").len()), (0, taken));
    }
    rig.wait(hours(2));
    assert_eq!(fill(&rig, 500), 500);
}

#[test]
fn dropping_the_oldest_is_a_choice_that_keeps_sends_going() {
    let rig = start(7, |config| config.retention.when_full = WhenFull::DropOldest);
    for _ in 0..60 {
        assert_eq!(fill(&rig, 50), 50);
        rig.wait(Duration::from_millis(500));
    }
    assert!(
        bounds(&rig, "T").end == 1500 && (250..700).contains(&bounds(&rig, "T").count()),
        "{:?}",
        bounds(&rig, "T")
    );
}

#[test]
fn a_pinned_cut_keeps_its_segments() {
    let rig = start(8, |config| config.retention.age = HOUR);
    fill(&rig, 10);
    let cuts = rig.run(rig.core().pin());
    rig.wait(hours(3));
    assert!(cuts.len() == 3 && has_first_segments(&rig));
    rig.run(rig.core().unpin());
    rig.wait(hours(1));
    assert!(!has_first_segments(&rig));
}
