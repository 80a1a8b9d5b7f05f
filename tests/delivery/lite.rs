use std::collections::BTreeMap;

use futures_lite::future::zip;
use pintle::broker::*;
use pintle::runtime::Host;

use crate::rig::{Consumer, GROUP, Got, Rig, bodies, seconds};

fn rig(seed: u64, queues: u32, lite_expiry: Option<u64>) -> Rig {
    let rig = Rig::new(seed, queues);
    resize(&rig, queues, lite_expiry);
    rig
}

fn resize(rig: &Rig, queues: u32, lite_expiry: Option<u64>) {
    let settings = TopicSettings { message_type: MessageType::Lite, ..TopicSettings::with_queues(queues) };
    rig.run(rig.core().put_topic("T", settings, Policy { lite_expiry, ..Policy::default() })).unwrap();
}

fn set_lite(rig: &Rig, lite: LiteSettings) {
    rig.run(rig.core().put_group(GROUP, GroupSettings::default(), lite)).unwrap();
}

/// Each goes to the lite topic that is named as its first letter.
fn send(rig: &Rig, bodies: &[&str]) {
    bodies.iter().for_each(|body| _ = rig.run(rig.sending_with("T", 0, body, &[(LITE_TOPIC, &body[..1])])));
}

struct Subscriber<'a> {
    rig: &'a Rig,
    consumer: Consumer,
    id: &'static str,
}

impl<'a> Subscriber<'a> {
    fn new(rig: &'a Rig, id: &'static str, names: &str) -> Self {
        let subscriber = Self { rig, consumer: rig.join_as(id, &[], |member| member.only_pops = true), id };
        subscriber.edit(LiteEdit::Replace, names).unwrap();
        subscriber
    }

    fn edit(&self, edit: LiteEdit, names: &str) -> Result<(), Reason> {
        let names: Vec<_> = names.split_whitespace().map(String::from).collect();
        let subscription =
            LiteSubscription { group: GROUP, topic: "T", client_id: self.id, link: self.consumer.link };
        let edited = self.consumer.core.edit_lite_subscription(subscription, edit, &names);
        self.rig.run(edited).map_err(|refusal| refusal.reason)
    }

    fn claim(&self, max_messages: usize) -> Pop<'static> {
        Pop { client_id: Some(self.id), ..self.consumer.claim("*", max_messages) }
    }

    /// Acknowledges all that it can get, and gives the bodies in order of their lite topics.
    fn drain(&self) -> String {
        let mut all = Vec::new();
        while let got = self.consumer.pop(self.claim(32))
            && !got.is_empty()
        {
            got.iter().for_each(|got| self.consumer.acknowledge(got).unwrap());
            all.extend(got);
        }
        all.sort_by_key(|got| got.body.as_bytes()[0]);
        bodies(&all).join(" ")
    }
}

#[test]
fn each_client_gets_its_own_lite_topics_and_the_whole_topic_has_everything_once() {
    let mut rig = rig(1, 4, None);
    send(&rig, &["a1", "b1", "c1", "a2"]);
    let (one, other) = (Subscriber::new(&rig, "one", "a d"), Subscriber::new(&rig, "other", "b"));
    resize(&rig, 64, None);
    send(&rig, &["d1", "a3"]);
    assert_eq!((one.drain(), other.drain()), ("a1 a2 a3 d1".into(), "b1".into()));
    one.edit(LiteEdit::Remove, "a").unwrap();
    send(&rig, &["a4", "d2"]);
    assert_eq!(one.drain(), "d2");
    assert_eq!(rig.run(rig.core().report(GROUP)).unwrap().lag["T"], 2);

    rig.restart();
    let stranger = Subscriber { rig: &rig, consumer: rig.stranger(), id: "one" };
    assert_eq!((stranger.drain(), Subscriber::new(&rig, "one", "a d").drain()), ("".into(), "a4".into()));
    assert_eq!(rig.delivered("T").join(" "), "a1 a2 a3 a4 b1 c1 d1 d2");
}

#[test]
fn a_lite_topic_waits_for_its_batch_and_wakes_only_its_subscribers() {
    let rig = rig(2, 2, None);
    let (one, other) = (Subscriber::new(&rig, "one", "a"), Subscriber::new(&rig, "other", "a b"));
    send(&rig, &["a1", "a2"]);
    let first = one.consumer.pop(one.claim(1));
    assert_eq!((bodies(&first), other.drain()), (vec!["a1"], "".into()));
    let waiting = other.consumer.popping(Pop { wait: seconds(9), ..other.claim(9) });
    let acknowledge = async {
        rig.world.sleep(seconds(1)).await;
        one.consumer.core.acknowledge_popped(first[0].receipts(), vec![0]).await.unwrap();
    };
    assert_eq!(bodies(&rig.run(zip(waiting, acknowledge)).0), ["a2"]);

    let waiting = zip(
        other.consumer.popping(Pop { wait: seconds(5), ..other.claim(9) }),
        one.consumer.popping(Pop { wait: seconds(1), ..one.claim(9) }),
    );
    let ((got, nothing), _) = rig.run(zip(waiting, rig.sending_with("T", 0, "b1", &[(LITE_TOPIC, "b")])));
    assert_eq!((bodies(&got), nothing.len()), (vec!["b1"], 0));
    assert!(rig.world.uptime() < seconds(3));
}

#[test]
fn a_subscription_can_name_its_start() {
    let rig = rig(3, 2, None);
    send(&rig, &["a1", "a2"]);
    rig.wait(seconds(1));
    let (later, subscriber) = (rig.world.now(), Subscriber::new(&rig, "one", ""));
    send(&rig, &["a3", "a4", "a5"]);
    for (start, expected) in [
        (Some(LiteStart::Last(0)), ""),
        (Some(LiteStart::Last(2)), "a4 a5"),
        (None, ""),
        (Some(LiteStart::Time(later)), "a3 a4 a5"),
        (Some(LiteStart::Offset(4)), "a5"),
        (Some(LiteStart::Offset(99)), ""),
        (Some(LiteStart::Last(99)), "a1 a2 a3 a4 a5"),
    ] {
        subscriber.edit(LiteEdit::Add(start), "a").unwrap();
        assert_eq!(subscriber.drain(), expected, "{start:?}");
    }
}

#[test]
fn an_exclusive_takeover_tells_the_loser_and_stands() {
    let rig = rig(4, 2, None);
    set_lite(&rig, LiteSettings { is_exclusive: true, rewinds_on_takeover: true, ..LiteSettings::default() });
    let (loser, winner) = (Subscriber::new(&rig, "loser", "a b"), Subscriber::new(&rig, "winner", ""));
    send(&rig, &["a1"]);
    assert_eq!(loser.drain(), "a1");
    winner.edit(LiteEdit::Add(None), "a").unwrap();
    loser.edit(LiteEdit::Replace, "a b").unwrap();
    send(&rig, &["a2", "b1"]);
    assert_eq!((loser.drain(), winner.drain()), ("b1".into(), "a1 a2".into()));
    assert_eq!(loser.consumer.inbox.0.borrow().iter().filter(|notice| *notice == "lost a").count(), 2);
}

#[test]
fn a_wildcard_group_reads_all_and_limits_are_named() {
    let rig = rig(5, 2, None);
    set_lite(&rig, LiteSettings { quota: Some(3), ..LiteSettings::default() });
    let subscriber = Subscriber::new(&rig, "one", "a b");
    for (edit, names, expected) in [
        (LiteEdit::Add(None), "b c", Ok(())),
        (LiteEdit::Add(None), "d", Err(Reason::TooManySubscriptions)),
        (LiteEdit::Replace, "w x y z", Err(Reason::TooManySubscriptions)),
        (LiteEdit::Add(None), "a.b", Err(Reason::BadLiteTopic)),
    ] {
        assert_eq!(subscriber.edit(edit, names), expected, "{names}");
    }
    let mixed = rig.offering("T", 0, &[("a", &[(LITE_TOPIC, "a")]), ("b", &[])]);
    assert_eq!(rig.run(mixed), Err(Reason::BadLiteTopic));

    send(&rig, &["x1", "y1"]);
    set_lite(&rig, LiteSettings { topic: Some("T".into()), reads_all: true, ..LiteSettings::default() });
    assert_eq!(subscriber.drain(), "x1 y1");
    send(&rig, &["z1"]);
    assert_eq!(subscriber.drain(), "z1");
}

#[test]
fn an_idle_lite_topic_expires_and_its_queue_shows_the_next_to_nobody_else() {
    let mut rig = rig(6, 1, Some(60_000));
    let old = Subscriber::new(&rig, "old", "a");
    send(&rig, &["a1"]);
    let first = old.consumer.pop(old.claim(9));
    old.consumer.acknowledge(&first[0]).unwrap();
    send(&rig, &["a2"]);
    for _ in 0..6 {
        send(&rig, &["k1"]);
        old.edit(LiteEdit::Replace, "a").unwrap();
        rig.wait(seconds(50));
    }
    send(&rig, &["b1"]);
    assert_eq!((old.drain(), rig.run(rig.core().report(GROUP)).unwrap().expired_unread), ("".into(), 1));

    rig.restart();
    let new = Subscriber::new(&rig, "new", "a b");
    let got = new.consumer.pop(new.claim(9));
    assert_eq!((bodies(&got), got[0].queue), (vec!["b1"], first[0].queue));
    assert_eq!(Subscriber::new(&rig, "busy", "k").drain(), ["k1"; 6].join(" "));
}

#[test]
fn order_and_ownership_hold_through_kills_and_lost_replies() {
    for seed in 0..20 {
        let (mut rig, mut random) = (rig(seed, 3, None), fastrand::Rng::with_seed(seed));
        let (mut sent, mut done) = (BTreeMap::<u8, Vec<String>>::new(), BTreeMap::<u8, Vec<String>>::new());
        for round in 0..12 {
            let subscribers = [("one", "a b c"), ("other", "c d e")]
                .map(|(id, names)| (Subscriber::new(&rig, id, names), names));
            for number in 0..if round < 8 { 10 } else { 0 } {
                let body = format!("{}{round}.{number}", random.char('a'..='e'));
                send(&rig, &[&body]);
                sent.entry(body.as_bytes()[0]).or_default().push(body);
            }
            for (subscriber, names) in subscribers.iter().cycle().take(if round < 8 { 6 } else { 40 }) {
                let got: Vec<Got> = subscriber.consumer.pop(subscriber.claim(random.usize(1..5)));
                for got in got.iter().take(if round < 8 && random.u8(..4) == 0 { 0 } else { 9 }) {
                    assert!(names.contains(&got.body[..1]), "seed {seed}");
                    subscriber.consumer.acknowledge(got).unwrap();
                    done.entry(got.body.as_bytes()[0]).or_default().push(got.body.clone());
                }
            }
            drop(subscribers);
            rig.wait(seconds(6));
            rig.restart();
        }
        assert_eq!(done, sent, "seed {seed}");
    }
}
