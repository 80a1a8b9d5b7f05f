use pintle::broker::{GroupSettings, Pop, Status};

use crate::rig::{GROUP, RETRIES, Rig, bodies, seconds};

#[test]
fn in_a_rolling_deploy_each_message_waits_for_a_member_that_wants_it() {
    let mut rig = Rig::new(1, 2);
    let (old, new) = (rig.join("old", &[("T", "a")]), rig.join("new", &[("T", "b")]));
    rig.send(0, &["a0", "b0", "c0"]);
    rig.send(1, &["a1", "b1", "c1"]);
    assert_eq!([old.drain("T", 0), new.drain("T", 1)], [["a0"], ["b1"]]);
    assert_eq!(old.drain(RETRIES, 0), ["a1"]);
    let warnings = rig.warnings();
    assert_eq!(warnings[0], r#""old" filters T by "a", but "new" by "b""#);
    assert_eq!(warnings[1], "set aside until the reader of %RETRY%G wants them: 1 messages");

    // Even the member that wanted it may be gone for a while.
    rig.restart();
    rig.wait(seconds(60));
    assert_eq!(rig.join("old", &[("T", "a")]).drain(RETRIES, 0), [""; 0]);
    rig.restart();
    assert_eq!(rig.join("new", &[("T", "b")]).drain(RETRIES, 0), ["b0"]);
    assert_eq!(rig.warnings(), [""; 0]);
}

#[test]
fn three_filters_each_get_theirs_once_from_a_deep_shelf() {
    let rig = Rig::new(2, 1);
    let members = ["a", "b", "c"].map(|tag| rig.join(tag, &[("T", tag)]));
    let names: Vec<_> = (0..3000).map(|n| format!("{}{n:01000}", ["a", "b", "c"][n % 3])).collect();
    rig.run(futures_util::future::join_all(names.iter().map(|name| rig.sending("T", 0, name))));
    let mut got = [members[0].drain("T", 0), Vec::new(), Vec::new()];
    for turn in [0, 2, 1, 2, 0] {
        got[turn].extend(members[turn].drain(RETRIES, 0));
    }
    for (turn, mut got) in got.into_iter().enumerate() {
        got.sort();
        assert!(got.iter().eq(names.iter().skip(turn).step_by(3)), "member {turn} got {}", got.len());
    }
}

#[test]
fn right_after_a_restart_a_member_not_yet_heard_from_loses_nothing() {
    let mut rig = Rig::new(3, 1);
    let _ = (rig.join("quick", &[("T", "a")]), rig.join("slow", &[("T", "b")]));
    rig.send(0, &["a", "b"]);
    rig.restart();
    assert_eq!(rig.join("quick", &[("T", "a")]).drain("T", 0), ["a"]);
    assert_eq!(rig.join("slow", &[("T", "b")]).drain(RETRIES, 0), ["b"]);
}

#[test]
fn what_is_set_aside_for_members_that_read_no_retries_is_reported() {
    let rig = Rig::new(10, 1);
    let lite = ["a", "b"]
        .map(|tag| rig.join_as(tag, &[("T", tag)], |member| drop(member.subscriptions.remove(RETRIES))));
    rig.send(0, &["b1", "b2"]);
    lite[0].drain("T", 0);
    assert_eq!(rig.warnings()[1], "waiting in %RETRY%G, to which no member subscribes: 2 messages");
}

#[test]
fn only_an_ordered_queue_waits() {
    let rig = Rig::new(4, 1);
    let (holder, other) = (rig.join("holder", &[("T", "a")]), rig.join("other", &[("T", "b")]));
    rig.send(0, &["a1", "b2", "a3"]);
    rig.run(rig.core().lock(GROUP, "holder", &[("T", 0)])).unwrap();
    assert_eq!(holder.pull("T", 0, 0), (Status::Found, 1, "a1".into()));
    assert_eq!(holder.pull("T", 0, 1), (Status::NothingNew, 1, String::new()));
    other.leave();
    assert_eq!((holder.pull("T", 0, 1), rig.contents(RETRIES).len()), ((Status::Found, 3, "a3".into()), 0));
}

#[test]
fn broadcast_members_just_get_their_own_filter() {
    let rig = Rig::new(5, 1);
    let members = ["a", "b"].map(|tag| rig.join_as(tag, &[("T", tag)], |member| member.is_broadcast = true));
    rig.send(0, &["a1", "b1"]);
    assert_eq!(members.each_ref().map(|member| member.pull("T", 0, 0).2), ["a1", "b1"]);
    assert_eq!((rig.contents(RETRIES).len(), rig.warnings().len()), (0, 0));
}

#[test]
fn a_pop_leaves_a_message_for_the_member_that_wants_it() {
    let mut rig = Rig::new(6, 1);
    let (a, _b) = (rig.join("a", &[("T", "a")]), rig.join("b", &[("T", "b")]));
    rig.send(0, &["b1", "c2", "a3", "b4"]);
    assert_eq!(bodies(&a.pop(a.claim("a", 9))), ["a3"]);
    assert!(a.pop(Pop { wait: seconds(5), ..a.claim("a", 9) }).is_empty());
    rig.restart();
    rig.wait(seconds(6));

    // The lease on a3 has run out, but that makes it no more wanted.
    let b = rig.join("b", &[("T", "b")]);
    let got = b.pop(b.claim("b", 9));
    assert_eq!((bodies(&got), got[0].reconsumed), (vec!["b1", "b4"], 0));
    let a = rig.stranger();
    assert_eq!(a.pop(a.claim("a", 9))[0].reconsumed, 1);
}

#[test]
fn an_ordered_queue_sets_nothing_aside_between_two_holders() {
    let rig = Rig::new(9, 1);
    let (leaving, _staying) = (rig.join("a", &[("T", "a")]), rig.join("b", &[("T", "a || b")]));
    assert_eq!(rig.run(leaving.core.lock(GROUP, "a", &[("T", 0)])), Ok(vec![true]));
    rig.send(0, &["b1", "a2"]);
    rig.run(leaving.core.unlock(GROUP, "a", &[("T", 0)]));
    assert_eq!(leaving.pull("T", 0, 0), (Status::NothingNew, 0, String::new()));
    assert!(rig.contents(RETRIES).is_empty());
}

#[test]
fn an_ordered_pop_stops_at_a_message_for_another_member() {
    let rig = Rig::new(7, 1);
    rig.set_group(GroupSettings { is_ordered: true, ..GroupSettings::default() });
    let (a, b) = (rig.join("a", &[("T", "a")]), rig.join("b", &[("T", "b")]));
    rig.send(0, &["b1", "a2"]);
    assert!(a.pop(a.claim("a", 9)).is_empty());
    b.acknowledge(&b.pop(b.claim("b", 9))[0]).unwrap();
    assert_eq!(bodies(&a.pop(a.claim("a", 9))), ["a2"]);
}

#[test]
fn members_with_different_topics_cover_every_queue_and_read_none_twice() {
    let rig = Rig::new(8, 1);
    rig.create("U", 1);
    let (one, _) = (rig.join("one", &[("T", "*")]), rig.join("its twin", &[("T", "*")]));
    let both = rig.join("both", &[("T", "*"), ("U", "*")]);
    assert_eq!([one.peers(), both.peers()], [vec!["its twin", "one"], vec!["both"]]);
    assert_eq!(rig.warnings(), [r#""both" subscribes to U, but "one" does not"#]);

    rig.send(0, &["1", "2"]);
    assert_eq!(one.drain("T", 0), ["1", "2"]);
    assert_eq!(both.pull("T", 0, 0), (Status::NothingNew, 0, String::new()));
    both.commit("T", 0, 0).unwrap();
    one.leave();
    rig.send(0, &["3"]);
    assert_eq!(both.pull("T", 0, 0), (Status::Moved, 2, String::new()));
    assert_eq!(both.drain("T", 0), ["3"]);
}

#[test]
fn duplicate_ids_and_unread_queues_are_reported() {
    let rig = Rig::new(9, 3);
    let twins = [(); 2].map(|()| rig.join("same\n", &[("T", "*")]));
    assert_eq!(twins[0].peers(), ["same\n"]);
    rig.wait(seconds(30));
    twins[0].pull("T", 1, 0);
    twins[1].pull(RETRIES, 0, 0);
    let expected = [
        r#"several members have the client id "same\n""#,
        "no member is reading 2 of the queues of T: [0, 2]",
    ];
    assert_eq!(rig.warnings(), expected);
}
