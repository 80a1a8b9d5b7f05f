use futures_lite::future::zip;
use pintle::broker::{GroupSettings, Pull, Reason, StartFrom, Status, Target};
use pintle::runtime::Host;

use crate::rig::{GROUP, RETRIES, Rig, seconds};

const ALL: &[(&str, &str)] = &[("T", "*")];
const DAY: u64 = 24 * 3600;

#[test]
fn members_hear_of_joins_and_leaves_and_silent_ones_expire() {
    let rig = Rig::new(1, 2);
    let (a, b) = (rig.join("a", ALL), rig.join("b", ALL));
    rig.wait(seconds(2));
    assert!(a.inbox.0.take().contains(&"changed G".into()));
    assert_eq!(a.peers(), ["a", "b"]);
    b.leave();
    rig.wait(seconds(100));
    assert_eq!((a.inbox.0.take()[0].as_str(), a.peers()), ("changed G", vec!["a".into()]));

    let c = rig.join("c", ALL);
    rig.wait(seconds(17));
    assert_eq!(c.peers(), ["a", "c"]);
    rig.wait(seconds(2));
    assert_eq!(c.peers(), ["c"]);
    assert_eq!(a.inbox.0.take().last().unwrap(), "disconnect");
}

#[test]
fn a_young_topic_and_a_new_queue_are_read_from_their_start_and_an_old_topic_from_the_subscription() {
    let mut rig = Rig::new(2, 1);
    rig.send(0, &["old"]);
    rig.wait(seconds(DAY + 1));
    rig.create("Young", 1);
    rig.run(rig.sending("Young", 0, "young"));
    let topics = [("T", "*"), ("Young", "*"), ("Later", "*")];
    rig.join("a", &topics);
    rig.wait(seconds(1));
    rig.create("T", 2);
    rig.create("Later", 1);
    for (topic, queue) in [("T", 0), ("T", 1), ("Later", 0)] {
        rig.run(rig.sending(topic, queue, "since"));
    }

    // Neither time nor a restart changes the answers.
    rig.wait(seconds(DAY + DAY / 2));
    rig.restart();
    let starts = |from| {
        let member = rig.join_as("a", &topics, |member| member.start_from = from);
        [("T", 0), ("Young", 0), ("T", 1), ("Later", 0)].map(|(topic, queue)| member.resume_at(topic, queue))
    };
    assert_eq!(starts(StartFrom::Last), [Some(1), Some(0), Some(0), Some(0)]);
    assert_eq!(starts(StartFrom::First), [Some(0); 4]);
    assert_eq!(starts(StartFrom::Time), [None, None, Some(0), Some(0)]);
    assert_eq!(rig.stranger().resume_at("T", 0), None);
}

#[test]
fn offsets_survive_a_kill_and_made_up_ones_are_refused() {
    let mut rig = Rig::new(3, 2);
    (0..2).for_each(|queue| drop(rig.send(queue, &["a", "b", "c"])));
    let member = rig.join("a", ALL);
    rig.run(member.pulling(Pull { commit: Some(2), ..member.request("T", 1, 3) }));
    rig.wait(seconds(1));
    member.commit("T", 0, 1).unwrap();
    assert_eq!(member.commit("T", 0, 4).unwrap_err().reason, Reason::BadParameter);
    rig.restart();
    assert_eq!([0, 1].map(|queue| rig.stranger().resume_at("T", queue)), [Some(1), Some(2)]);
}

#[test]
fn after_a_restart_a_member_is_served_before_its_next_heartbeat() {
    let mut rig = Rig::new(4, 1);
    rig.send(0, &["a1", "b1"]);
    rig.join("a", &[("T", "b")]);
    rig.restart();
    let returning = rig.stranger();
    assert_eq!(returning.pull("T", 0, 0), (Status::Found, 2, "b1".into()));
    rig.wait(seconds(41));
    let refusal = rig.run(returning.core.pull(returning.request("T", 0, 0), async || Ok(()))).err().unwrap();
    assert_eq!(refusal.reason, Reason::NoSubscription);
}

#[test]
fn deleting_a_topic_or_a_group_leaves_nothing_behind() {
    let mut rig = Rig::new(5, 1);
    let position = rig.send(0, &["a", "b"])[0];
    rig.join("a", ALL).commit("T", 0, 2).unwrap();
    rig.run(rig.core().delete_topic("T")).unwrap();
    assert_eq!(rig.core().route("T"), None);
    rig.create("T", 1);
    rig.send(0, &["new"]);
    for _ in 0..2 {
        assert_eq!(rig.run(rig.core().stored_offset(GROUP, "T", 0)), Ok(None));
        assert_eq!(rig.run(rig.core().message_at(position)).unwrap_err().reason, Reason::NoMessage);
        assert_eq!(rig.contents("T").len(), 1);
        rig.restart();
    }

    assert_eq!(rig.join("a", ALL).drain("T", 0), ["new"]);
    rig.run(rig.core().delete_group(GROUP)).unwrap();
    rig.restart();
    assert_eq!(
        (rig.core().route(RETRIES), rig.core().group(GROUP).unwrap_err().reason),
        (None, Reason::NoGroup)
    );
    assert_eq!(rig.join("a", ALL).drain("T", 0), ["new"]);
}

#[test]
fn a_group_that_may_not_consume_is_refused() {
    let rig = Rig::new(6, 1);
    let (sharer, broadcaster) =
        (rig.join("a", ALL), rig.join_as("b", ALL, |member| member.is_broadcast = true));
    let is_served = || {
        [&sharer, &broadcaster]
            .map(|it| rig.run(it.core.pull(it.request("T", 0, 0), async || Ok(()))).is_ok())
    };
    assert_eq!(is_served(), [true, true]);
    rig.set_group(GroupSettings { may_broadcast: false, ..GroupSettings::default() });
    assert_eq!(is_served(), [true, false]);
    rig.set_group(GroupSettings { may_consume: false, ..GroupSettings::default() });
    assert_eq!(is_served(), [false, false]);
}

#[test]
fn a_lock_has_one_holder_until_its_lease_ends_even_across_a_restart() {
    let mut rig = Rig::new(7, 2);
    let lock =
        |rig: &Rig, client| rig.run(rig.core().lock(GROUP, client, &[("T", 0), ("T", 1), ("T", 2)])).unwrap();
    let (held, refused) = ([true, true, false], [false; 3]);
    assert_eq!((lock(&rig, "a"), lock(&rig, "b")), (held.into(), refused.into()));
    rig.wait(seconds(50));
    assert_eq!(lock(&rig, "a"), held);

    // The renewal was never logged, and the wall clock is no help either.
    rig.world.epoch.update(|epoch| epoch + 3_600_000);
    rig.restart();
    rig.wait(seconds(59));
    assert_eq!(lock(&rig, "b"), refused);
    rig.wait(seconds(2));
    assert_eq!((lock(&rig, "b"), lock(&rig, "a")), (held.into(), refused.into()));

    rig.run(rig.core().unlock(GROUP, "a", &[("T", 0)]));
    rig.run(rig.core().unlock(GROUP, "b", &[("T", 1)]));
    rig.restart();
    assert_eq!(lock(&rig, "a"), [false, true, false]);
}

#[test]
fn a_rewind_outlasts_stale_commits_and_a_kill_until_a_consumer_follows_it() {
    let mut rig = Rig::new(8, 1);
    rig.send(0, &["a"]);
    rig.wait(seconds(1));
    let between = rig.world.now();
    rig.send(0, &["b", "c"]);
    let member = rig.join("a", ALL);
    assert_eq!(member.drain("T", 0).len(), 3);

    let waiting = member.pulling(Pull { wait: seconds(15), ..member.request("T", 0, 3) });
    let started = rig.world.uptime();
    let ((status, next, _), moved) =
        rig.run(zip(waiting, rig.core().rewind(GROUP, "T", None, Target::Time(between))));
    assert_eq!((status, next, moved), (Status::Moved, 1, Ok(vec![(0, 1)])));
    assert!(rig.world.uptime() < started + seconds(1));
    member.commit("T", 0, 3).unwrap();
    rig.restart();
    let member = rig.join("a", ALL);
    assert_eq!(member.pull("T", 0, 3), (Status::Moved, 1, String::new()));
    assert_eq!(member.drain("T", 0), ["b", "c"]);
    assert_eq!(member.resume_at("T", 0), Some(3));

    let rewind =
        |target| rig.run(rig.core().rewind(GROUP, "T", Some(0), target)).map_err(|refusal| refusal.reason);
    assert_eq!(rewind(Target::Offset(4)), Err(Reason::BadParameter));
    assert_eq!(
        (rewind(Target::Offset(0)), rewind(Target::Time(u64::MAX))),
        (Ok(vec![(0, 0)]), Ok(vec![(0, 3)]))
    );
}

#[test]
fn broadcast_members_are_told_of_a_rewind() {
    let rig = Rig::new(9, 1);
    rig.send(0, &["a"]);
    let members = ["a", "b"].map(|id| rig.join_as(id, ALL, |member| member.is_broadcast = true));
    rig.run(rig.core().rewind(GROUP, "T", None, Target::Time(0))).unwrap();
    for member in members {
        assert!(member.inbox.0.take().contains(&"rewind T [(0, 0)]".into()));
        assert_eq!(member.pull("T", 0, 1).0, Status::NothingNew);
    }
}

#[test]
fn queues_beyond_the_limit_are_refused_until_some_are_deleted() {
    let rig = Rig::new(9, 1);
    let settings = pintle::broker::TopicSettings::with_queues(1_000_000);
    let create = |number: u32| {
        rig.run(rig.core().put_topic(&format!("T{number}"), settings.clone(), Default::default()))
    };
    assert!((0..9).all(|number| create(number).is_ok()));
    assert!(create(9).unwrap_err().remark.contains("at most 10000000 queues"));
    rig.run(rig.core().delete_topic("T0")).unwrap();
    assert_eq!(create(9), Ok(()));
}
