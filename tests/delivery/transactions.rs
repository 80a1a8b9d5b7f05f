use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::{join, join_all};
use pintle::broker::Outcome::{Committed, RolledBack};
use pintle::broker::{Decision, Outcome, Principal, Reason};
use pintle::runtime::Host;
use pintle::store::Position;

use crate::rig::{Consumer, Rig, Sent, seconds};

/// A half message's body is its id.
pub fn beginning(
    rig: &Rig,
    topic: &str,
    queue: u32,
    id: &str,
) -> impl Future<Output = Result<Sent, Reason>> + use<> {
    rig.offering(topic, queue, &[(id, &[("TRAN_MSG", "true"), ("PGROUP", "P"), ("UNIQ_KEY", id)])])
}

fn begin(rig: &Rig, queue: u32, id: &str) -> Position {
    rig.run(beginning(rig, "T", queue, id)).unwrap().positions[0]
}

pub fn verdict(outcome: Outcome, id: &str, position: Position) -> Decision<'_> {
    Decision {
        giver: &Principal::Unrestricted,
        outcome,
        id: id.as_bytes(),
        position: Some(position),
        topic: None,
        producer_group: Some(b"P"),
    }
}

fn decide(rig: &Rig, decision: Decision<'_>) -> Result<(), Reason> {
    rig.run(rig.core().decide(decision)).map_err(|refusal| refusal.reason)
}

fn producer(rig: &Rig, group: &str) -> Consumer {
    let client = rig.stranger();
    client.core.add_producer(client.link, &client.inbox, group.as_bytes());
    client
}

#[test]
fn the_first_verdict_is_final_also_after_a_restart() {
    let mut rig = Rig::new(1, 2);
    let [paid, failed] = [(0, "paid"), (1, "failed")].map(|(queue, id)| begin(&rig, queue, id));
    rig.restart();
    assert!(rig.delivered("T").is_empty());
    for _ in 0..3 {
        let verdicts = [
            (Committed, "paid", paid),
            (RolledBack, "failed", failed),
            (RolledBack, "paid", paid),
            (Committed, "failed", failed),
        ];
        let answers = verdicts.map(|(outcome, id, position)| decide(&rig, verdict(outcome, id, position)));
        assert_eq!(answers, [Ok(()), Ok(()), Err(Reason::NotOpen), Err(Reason::NotOpen)]);
        assert_eq!(rig.delivered("T"), ["paid"]);
        rig.restart();
    }
}

#[test]
fn a_resent_half_is_the_same_transaction_however_long_it_stays_open() {
    let mut rig = Rig::new(2, 4);
    let sent = rig.run(join_all((0..4).map(|queue| beginning(&rig, "T", queue, "a"))));
    assert!(sent.iter().all(|it| *it == sent[0]));
    let position = sent[0].as_ref().unwrap().positions[0];
    rig.wait(seconds(3600));
    assert_eq!([0, 1].map(|queue| begin(&rig, queue, "a")), [position; 2]);
    rig.restart();
    rig.wait(seconds(3600));
    assert_eq!([0, 1].map(|queue| begin(&rig, queue, "a")), [position; 2]);

    decide(&rig, verdict(Committed, "a", position)).unwrap();
    decide(&rig, verdict(RolledBack, "b", begin(&rig, 1, "b"))).unwrap();
    for queue in 0..4 {
        assert_eq!(rig.run(beginning(&rig, "T", queue, "a")), sent[0]);
        assert_eq!(rig.run(beginning(&rig, "T", queue, "b")), Err(Reason::NotOpen));
        rig.restart();
        rig.wait(seconds(1));
    }
    assert_eq!(
        (rig.delivered("T"), rig.run(rig.core().open_transactions()).unwrap().1),
        (vec!["a".into()], 0)
    );
}

#[test]
fn a_verdict_needs_only_the_id_or_the_position_and_the_right_group() {
    let rig = Rig::new(3, 2);
    let [cut, missing, nameless, confused, bystander] =
        ["cut", "missing", "nameless", "confused", "bystander"].map(|id| begin(&rig, 1, id));
    let stranger = Decision { producer_group: Some(b"Q"), ..verdict(Committed, "cut", cut) };
    assert_eq!(decide(&rig, stranger), Err(Reason::NoPermission));
    assert_eq!(decide(&rig, verdict(Committed, "unknown", bystander)), Err(Reason::NotOpen));
    for decision in [
        verdict(Committed, "cut", Position(cut.0 as u32 as u64)),
        Decision { position: None, ..verdict(Committed, "missing", missing) },
        verdict(Committed, "", nameless),
        verdict(Committed, "confused", bystander),
    ] {
        assert_eq!(decide(&rig, decision), Ok(()));
    }
    assert_eq!(decide(&rig, verdict(RolledBack, "confused", confused)), Err(Reason::NotOpen));
    assert_eq!(rig.delivered("T"), ["confused", "cut", "missing", "nameless"]);
}

#[test]
fn a_verdict_that_has_to_search_is_not_overtaken_by_the_next() {
    let rig = Rig::new(4, 2);
    let (position, core) = (begin(&rig, 1, "a"), rig.core());
    let (first, second) = (verdict(RolledBack, "a", Position(7)), verdict(Committed, "a", position));
    let (first, second) = rig.run(join(core.decide(first), core.decide(second)));
    assert!(first.is_ok() && second.is_err() && rig.delivered("T").is_empty());
}

#[test]
fn one_key_in_two_topics_is_two_transactions() {
    let rig = Rig::new(5, 1);
    rig.create("U", 1);
    let (position, _) = (begin(&rig, 0, "a"), rig.run(beginning(&rig, "U", 0, "a")).unwrap());
    assert_eq!([(); 2].map(|()| decide(&rig, verdict(Committed, "a", position))), [Ok(()), Ok(())]);
    assert_eq!((rig.delivered("T").len(), rig.delivered("U").len()), (1, 0));
    rig.run(rig.core().delete_topic("U")).unwrap();
    assert_eq!(rig.run(rig.core().open_transactions()).unwrap().1, 0);
}

#[test]
fn checks_come_on_time_count_only_when_sent_and_leave_the_transaction_to_an_operator() {
    let mut rig = Rig::new(6, 2);
    let (first, other_group) = (producer(&rig, "P"), producer(&rig, "Q"));
    begin(&rig, 1, "a");
    rig.wait(Duration::from_millis(5990));
    assert!(first.inbox.0.borrow().is_empty());
    rig.wait(Duration::from_millis(20));
    assert_eq!(first.inbox.0.take(), ["check a 1"]);
    rig.wait(seconds(30));
    assert_eq!(first.inbox.0.take(), ["check a 2"]);

    first.leave();
    rig.wait(seconds(1000));
    assert!(other_group.inbox.0.borrow().is_empty());
    rig.restart();
    rig.wait(seconds(1000));
    let second = producer(&rig, "P");
    rig.wait(seconds(1));
    assert_eq!(second.inbox.0.take(), ["check a 3"]);
    rig.wait(seconds(1000));
    assert!(second.inbox.0.take().into_iter().eq((4..=15).map(|number| format!("check a {number}"))));

    rig.restart();
    let third = producer(&rig, "P");
    rig.wait(seconds(100));
    let (listed, _) = rig.run(rig.core().open_transactions()).unwrap();
    assert!(third.inbox.0.borrow().is_empty());
    assert_eq!(
        listed.iter().map(|it| (&*it.id, it.checks, it.is_exhausted)).collect::<Vec<_>>(),
        [("a", 15, true)]
    );
    decide(&rig, Decision { position: None, producer_group: None, ..verdict(Committed, "a", Position(0)) })
        .unwrap();
    assert_eq!(rig.delivered("T"), ["a"]);
}

#[test]
fn no_more_are_open_than_memory_allows() {
    let rig = Rig::new(7, 1);
    let sent = rig.run(join_all((0..6000).map(|id| beginning(&rig, "T", 0, &id.to_string()))));
    let refused = sent.iter().position(|it| *it == Err(Reason::Unavailable)).unwrap();
    decide(&rig, verdict(RolledBack, "0", sent[0].as_ref().unwrap().positions[0])).unwrap();
    assert!(refused > 4000 && rig.run(beginning(&rig, "T", 0, &refused.to_string())).is_ok());
}

#[test]
fn through_kills_racing_verdicts_agree_and_a_commit_is_delivered_once() {
    for seed in 0..20 {
        let (mut rig, mut random) = (Rig::new(seed, 4), fastrand::Rng::with_seed(seed));
        let ids: Vec<_> = (0..100).map(|id| format!("{id:03}")).collect();
        let halves: Vec<_> = ids.iter().map(|id| (id, begin(&rig, random.u32(..4), id))).collect();
        let mut accepted = BTreeMap::new();
        for _ in 0..6 {
            let (patience, rig_now) = (Duration::from_micros(random.u64(..3000)), &rig);
            let attempts = (0..100).map(|_| {
                let (id, position) = halves[random.usize(..halves.len())];
                let position = if random.bool() { position } else { Position(0) };
                let outcome = if random.bool() { Committed } else { RolledBack };
                let attempt = async move {
                    rig_now.core().decide(verdict(outcome, id, position)).await.ok().map(|()| (id, outcome))
                };
                futures_lite::future::or(attempt, async move {
                    rig_now.world.sleep(patience).await;
                    None
                })
            });
            for (id, outcome) in rig.run(join_all(attempts)).into_iter().flatten() {
                assert_eq!(*accepted.entry(id).or_insert(outcome), outcome, "seed {seed}");
            }
            rig.restart();
        }
        let delivered = rig.delivered("T");
        assert!(delivered.is_sorted_by(|one, next| one < next), "seed {seed} delivered one twice");
        assert!(
            accepted.iter().all(|(id, &outcome)| delivered.contains(id) == (outcome == Committed)),
            "seed {seed}"
        );
    }
}
