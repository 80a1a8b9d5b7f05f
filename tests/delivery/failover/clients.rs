//! Clients that use whichever node takes itself for the master, and all that they have been told.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use pintle::broker::{
    Broker, Language, Policy, Pull, Pulled, Reason, Refusal, Selection, Status, TopicSettings,
};

use crate::rig::{GROUP, Got, free_turn, offer};

pub const QUEUES: u32 = 3;

#[derive(Default)]
pub struct History {
    /// Of `T`, by queue and offset: what was acknowledged or delivered.
    pub messages: RefCell<BTreeMap<(u32, u64), String>>,
    /// Of `Later`.
    timers: RefCell<BTreeSet<String>>,
    topics: RefCell<BTreeSet<String>>,
    /// By queue, the highest that was stored. Only the end of a queue is ever offered.
    offsets: RefCell<BTreeMap<u32, u64>>,
    /// By queue: who was last told that it has the lock, and when it asked.
    locks: RefCell<BTreeMap<u32, (u64, Duration)>>,
    count: Cell<u64>,
    pub has_damage: Cell<bool>,
}

fn pull<'a>(broker: &Broker, topic: &'a str, queue: u32, offset: u64) -> Pull<'a> {
    let selection = Selection::Given(broker.filter(Language::Tags, "*").unwrap());
    let (link, offset, wait) = (broker.new_link(false), Some(offset), Duration::ZERO);
    Pull {
        link,
        group: GROUP,
        topic,
        queue,
        offset,
        commit: None,
        max_messages: 64,
        max_bytes: 1 << 20,
        selection,
        wait,
    }
}

impl History {
    fn note(&self, place: (u32, u64), body: &str) {
        let name = body.split('.').next().unwrap();
        assert_eq!(
            self.messages.borrow_mut().entry(place).or_insert(name.into()),
            name,
            "two messages at {place:?}"
        );
    }

    fn note_pulled(&self, pulled: &Pulled) {
        Got::all(&pulled.records).iter().for_each(|got| self.note((got.queue, got.offset), &got.body));
    }

    pub fn facts(&self) -> u64 {
        (self.messages.borrow().len() + self.timers.borrow().len() + self.topics.borrow().len()) as u64
    }

    /// One request. It may never return.
    pub async fn act(&self, broker: &Rc<Broker>) {
        if let Err(refusal) = self.try_to_act(broker).await {
            // The only sound copy may be out of reach for now. The final check allows no such thing.
            let is_unmended = self.has_damage.get() && refusal.remark.contains("is damaged");
            assert!(refusal.reason == Reason::Unavailable || is_unmended, "{refusal}");
        }
    }

    async fn try_to_act(&self, broker: &Rc<Broker>) -> Result<(), Refusal> {
        let (host, number) = (&broker.host, self.count.replace(self.count.get() + 1));
        let queue = host.random() as u32 % QUEUES;
        let known = self
            .messages
            .borrow()
            .range((queue, 0)..(queue + 1, 0))
            .next_back()
            .map_or(0, |((_, last), _)| last + 1);
        let somewhere = known.saturating_sub(host.random() % 40);
        if !broker.is_in_office() {
            broker
                .pull_backlog(&pull(broker, "T", queue, somewhere))
                .await
                .iter()
                .for_each(|it| self.note_pulled(it));
            return Ok(());
        }
        let _engagement = broker.engage();
        let create = async |name: &str| {
            broker.put_topic(name, TopicSettings::with_queues(QUEUES), Policy::default()).await
        };
        match host.random() % 20 {
            _ if broker.topic("Later").is_err() => {
                create("T").await?;
                create("Later").await?;
            }
            0 => {
                create(&format!("t{number}")).await?;
                self.topics.borrow_mut().insert(format!("t{number}"));
            }
            1 | 2 => {
                let (body, delay) = (format!("t{number}"), (1 + host.random() % 4000).to_string());
                if offer(broker, "Later", queue, &[(&body, &[("TIMER_DELAY_MS", &delay)])]).await.is_ok() {
                    self.timers.borrow_mut().insert(body);
                }
            }
            3 => {
                let end = broker.bounds("T", queue).await?.end;
                if broker.commit_offset(broker.new_link(false), (GROUP, "T", queue), end, true).await.is_ok()
                {
                    self.offsets.borrow_mut().entry(queue).and_modify(|it| *it = end.max(*it)).or_insert(end);
                }
            }
            4 => {
                let (client, asked_at) = (host.random() % 2, host.uptime());
                if broker.lock(GROUP, &client.to_string(), &[("T", queue)]).await? == [true] {
                    let before = self.locks.borrow_mut().insert(queue, (client, asked_at));
                    let is_shared =
                        |(holder, since)| holder != client && host.uptime() < since + Duration::from_secs(30);
                    assert!(!before.is_some_and(is_shared), "two clients trust the lock of queue {queue}");
                }
            }
            5..=7 => self.note_pulled(&broker.pull(pull(broker, "T", queue, somewhere), free_turn).await?),
            _ => {
                let longest = if host.random().is_multiple_of(12) { 20_000 } else { 900 };
                let body =
                    |part| format!("m{number}-{part}.{}", "x".repeat(host.random() as usize % longest));
                let bodies: Vec<_> = (0..1 + host.random() % 3).map(body).collect();
                let batch: Vec<_> = bodies.iter().map(|body| (&**body, &[][..])).collect();
                if let Ok(sent) = offer(broker, "T", queue, &batch).await {
                    (sent.first_offset..)
                        .zip(&bodies)
                        .for_each(|(offset, body)| self.note((queue, offset), body));
                }
            }
        }
        Ok(())
    }

    /// Holds the master to all that any client was told. Unless it `expires` messages, it must have them all.
    pub async fn check(&self, broker: &Rc<Broker>, expires: bool) {
        self.topics.borrow().iter().for_each(|topic| assert!(broker.topic(topic).is_ok(), "{topic} is lost"));
        let mut fired = Vec::new();
        for queue in 0..QUEUES {
            let bounds = broker.bounds("T", queue).await.unwrap();
            let last = self
                .messages
                .borrow()
                .range((queue, 0)..(queue + 1, 0))
                .next_back()
                .map(|((_, last), _)| *last);
            assert!(last < Some(bounds.end), "queue {queue} ends at {}, and {last:?} is lost", bounds.end);
            assert!(expires || bounds.start == 0);
            for got in read_all(broker, "T", queue).await {
                self.note((queue, got.offset), &got.body);
            }
            fired.extend(read_all(broker, "Later", queue).await.into_iter().map(|got| got.body));
            let stored = broker.stored_offset(GROUP, "T", queue).await.unwrap();
            assert!(
                stored >= self.offsets.borrow().get(&queue).copied(),
                "the offset of queue {queue} is lost"
            );
        }
        let distinct: BTreeSet<_> = fired.iter().cloned().collect();
        assert_eq!(distinct.len(), fired.len(), "a timer has fired twice");
        assert!(expires || self.timers.borrow().is_subset(&distinct), "a timer is lost");
    }
}

async fn read_all(broker: &Rc<Broker>, topic: &str, queue: u32) -> Vec<Got> {
    let (mut all, mut offset) = (Vec::new(), 0);
    loop {
        let pulled = broker.pull(pull(broker, topic, queue, offset), free_turn).await.unwrap();
        let got = Got::all(&pulled.records);
        match pulled.status {
            Status::NothingNew => return all,
            Status::Moved => {}
            _ => assert_eq!(got.len() as u64, pulled.next - offset, "{topic} has a gap after {offset}"),
        }
        all.extend(got);
        offset = pulled.next;
    }
}
