//! Moving messages to their queues when they are due, unless they have been recalled.
//!
//! A recall is a timer too, due a millisecond before its target. So it takes memory only for that
//! millisecond, and never has to find the target.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use async_lock::Mutex;
use futures_lite::FutureExt;
use futures_util::future::join_all;

use super::kind::{self, MAX_DELAY};
use super::ledger::{Change, Recall};
use super::scan::count_within;
use super::send::Ticket;
use super::shard::Shard;
use super::{Broker, Reason, Refusal};
use crate::runtime::{Bell, Millis};
use crate::store::message::{MAX_PROPERTIES, Message, flag};
use crate::store::{self, Appended, Entry, Position, QueueKey, SegmentId, TopicId};

const TIMERS_AT_ONCE: usize = 256;
/// The first timer goes whatever its size.
const BYTES_AT_ONCE: usize = 1 << 20;
/// How far a look at a shard's pending timers goes.
const TIMERS_LOOKED_AT: usize = 10_000;
const BYTES_LOOKED_AT: usize = 32 << 20;
/// The wall clock may step, so no sleep is longer than this.
const MAX_SLEEP: Duration = Duration::from_secs(1);
/// The queue of a timer that is a recall, whose body is its target's unique key.
const RECALLS: u32 = u32::MAX;

#[derive(Default)]
pub struct Timers {
    scheduled: Bell,
    /// Held from reading timers until they have fired or moved.
    ending: Mutex<()>,
}

impl Broker {
    /// Cancels the timers of `topic` that have this unique key and are due at exactly this time.
    pub async fn recall(self: &Rc<Self>, topic: &str, due: Millis, unique_key: &[u8]) -> Result<(), Refusal> {
        let (topic, key) = (self.topic(topic)?.clone(), unique_key.to_vec());
        if due > self.host.now() + MAX_DELAY || key.len() > MAX_PROPERTIES {
            return Err(Reason::CannotRecall.because("this broker gave out no such recall handle"));
        }
        let queue = QueueKey { topic: topic.id, queue: RECALLS };
        let recall = async move |_: &Rc<Self>, shard: &Rc<Shard>| {
            if due <= shard.host.now() {
                return Err(Reason::CannotRecall.because("the message is due already"));
            }
            // Reading the clock again could move the recall past its target.
            shard.store.schedule(queue, due - 1, &Message { body: &key, ..Message::default() });
            shard.timers.scheduled.ring();
            shard.store.commit().await;
            Ok(())
        };
        // A handle does not say which queue the message is for.
        join_all(topic.shards().map(|shard| self.on_shard(shard, recall.clone()))).await.into_iter().collect()
    }

    /// Serves a send that is only a recall, in the spelling that RocketMQ had before handles.
    pub(super) fn cancel(self: &Rc<Self>, topic: &str, due: Millis, message: &Message<'_>, ticket: Ticket) {
        let target = message.properties.get(kind::CANCELS).unwrap_or_default();
        let key = target.strip_prefix(format!("{topic}+").as_bytes()).unwrap_or(target).to_vec();
        let (broker, topic) = (self.clone(), topic.to_owned());
        self.spawn(async move {
            let outcome = broker.recall(&topic, due, &key).await;
            broker.acknowledge(ticket, outcome.map(|()| Appended::unqueued(Position(0), Position(0))));
        });
    }

    pub(super) async fn fire_timers_forever(self: Rc<Self>, shard: Rc<Shard>) {
        let mut last_round = Position(0);
        loop {
            match shard.store.next_timer().map(|due| due.saturating_sub(self.host.now())) {
                None => shard.timers.scheduled.rung().await,
                Some(0) => {
                    if let Err(error) = self.fire_due(&shard).await {
                        tracing::error!("timers cannot fire: {error}");
                        self.host.sleep(MAX_SLEEP).await;
                    }
                    // With at most two rounds uncommitted, a flood of timers keeps to the pace of the disk.
                    shard.store.committed(std::mem::replace(&mut last_round, shard.store.head())).await;
                    if shard.store.next_timer().is_some_and(|due| due <= self.host.now()) {
                        self.host.pause().await;
                    }
                }
                Some(wait) => {
                    let sleep = self.host.sleep(Duration::from_millis(wait).min(MAX_SLEEP));
                    shard.timers.scheduled.rung().or(sleep).await;
                }
            }
        }
    }

    async fn fire_due(&self, shard: &Shard) -> store::Result<()> {
        let _alone = shard.timers.ending.lock().await;
        let mut timers = shard.store.due_timers(TIMERS_AT_ONCE).await;
        let Some(&Entry { time: earliest, .. }) = timers.first() else { return Ok(()) };
        let (topics, records) = shard.load_timers(&mut timers).await?;

        let (mut recalls, mut due) = (Vec::new(), Vec::new());
        for ((timer, topic), message) in timers.iter().zip(topics).zip(Message::decode_all(&records)) {
            if message.queue == RECALLS {
                recalls.push(Recall { due: timer.time + 1, topic, unique_key: message.body.into() });
            } else if self.catalog.borrow().topic_by_id(topic).is_some() {
                // The timer has claimed the key, from the time of the send.
                let system_flags = message.system_flags & !flag::DEDUPLICATED;
                due.push((
                    timer.time,
                    QueueKey { topic, queue: message.queue },
                    Message { system_flags, ..message },
                ));
            }
        }
        if !recalls.is_empty() || shard.store.ledger().recalls.first().is_some_and(|it| it.due < earliest) {
            // This may safely be repeated, and so need not be atomic with the firing.
            shard.store.change(Change::Recall { added: recalls, spent_before: earliest });
        }
        due.retain(|(time, queue, message)| !shard.is_recalled(*time, queue.topic, message));
        shard
            .store
            .fire(&timers, &due.into_iter().map(|(_, queue, message)| (queue, message)).collect::<Vec<_>>());
        Ok(())
    }

    /// Writes the pending timers of `segment` to the log again. Says false if some must fire first.
    pub(super) async fn carry_timers(&self, shard: &Shard, segment: SegmentId) -> store::Result<bool> {
        loop {
            let alone = shard.timers.ending.lock().await;
            let mut timers = shard.store.pending_timers(segment, TIMERS_AT_ONCE).await?;
            if timers.first().is_none_or(|first| first.time <= self.host.now()) {
                return Ok(timers.is_empty());
            }
            let (topics, records) = shard.load_timers(&mut timers).await?;
            let loaded = timers.iter().zip(topics).zip(Message::decode_all(&records));
            let moves: Vec<_> = loaded
                .filter(|((_, topic), _)| self.catalog.borrow().topic_by_id(*topic).is_some())
                .map(|((timer, topic), message)| {
                    (timer.time, QueueKey { topic, queue: message.queue }, message)
                })
                .collect();
            shard.store.reschedule(&timers, &moves);
            drop(alone);
            shard.store.commit().await;
        }
    }
}

impl Shard {
    pub(super) fn schedule(&self, queue: QueueKey, due: Millis, message: &Message<'_>) -> Appended {
        self.timers.scheduled.ring();
        self.store.schedule(queue, due.max(self.host.now()), message)
    }

    /// Shows `visit` the timers that will fire soonest, in order. Returns the time up to which that was all of them.
    pub(super) async fn look_ahead(
        &self,
        mut visit: impl FnMut(Millis, TopicId, &Message<'_>),
    ) -> store::Result<Millis> {
        let mut timers = self.store.soonest_timers(TIMERS_LOOKED_AT + 1).await?;
        let sizes = timers.iter().take(TIMERS_LOOKED_AT).map(|timer| timer.size as usize);
        let seen_until =
            timers.split_off(count_within(sizes, BYTES_LOOKED_AT)).first().map_or(Millis::MAX, |it| it.time);
        let (mut rest, mut recalls) = (&timers[..], BTreeSet::new());
        while !rest.is_empty() {
            let mut some = rest[..rest.len().min(TIMERS_AT_ONCE)].to_vec();
            let (topics, records) = store::unless_expired(self.load_timers(&mut some).await)?;
            for ((timer, topic), message) in some.iter().zip(topics).zip(Message::decode_all(&records)) {
                let recall = |due, key: &[u8]| Recall { due, topic, unique_key: key.into() };
                if message.queue == RECALLS {
                    recalls.insert(recall(timer.time + 1, message.body));
                } else if !recalls.contains(&recall(timer.time, message.unique_key()))
                    && !self.is_recalled(timer.time, topic, &message)
                {
                    visit(timer.time, topic, &message);
                }
            }
            rest = &rest[some.len()..];
            self.host.pause().await;
        }
        Ok(seen_until)
    }

    fn is_recalled(&self, due: Millis, topic: TopicId, message: &Message<'_>) -> bool {
        let recalls = &self.store.ledger().recalls;
        !recalls.is_empty()
            && recalls.contains(&Recall { due, topic, unique_key: message.unique_key().into() })
    }

    /// The topics and records of `timers`. Those are cut short before a damaged one, or down to it if it
    /// comes first, and then it has no record: it can never be delivered, and must not hold up the rest.
    async fn load_timers(&self, timers: &mut Vec<Entry>) -> store::Result<(Vec<TopicId>, Vec<u8>)> {
        timers.truncate(count_within(timers.iter().map(|timer| timer.size as usize), BYTES_AT_ONCE));
        self.store.prefetch(timers).await;
        let (mut topics, mut records) = (Vec::new(), Vec::new());
        let copy = |stored: store::Stored<'_>| {
            topics.push(stored.topic);
            stored.message().encode(&mut records);
        };
        match self.store.load(timers, copy).await {
            Ok(()) => {}
            Err(_) if !topics.is_empty() => timers.truncate(topics.len()),
            // A read of several can fail for any of them.
            Err(_) if timers.len() > 1 => {
                timers.truncate(1);
                return Box::pin(self.load_timers(timers)).await;
            }
            Err(error) if self.store.is_lost(&error) => tracing::error!("a timer is lost: {error}"),
            Err(error) => {
                if error.is_damage() {
                    self.store.put_off_timers(timers[0].position.segment());
                }
                return Err(error);
            }
        }
        Ok((topics, records))
    }
}
