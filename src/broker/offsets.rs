//! Stored offsets: where a group starts, how it reports progress, and how it is rewound.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;

use super::catalog::{Group, GroupId, Place, Topic, names};
use super::ledger::{Change, Seat};
use super::members::{Link, StartFrom};
use super::shard::{MAX_PER_CHANGE, Shard};
use super::{Broker, Reason, Refusal};
use crate::runtime::{Bell, Millis};
use crate::store::{self, QueueKey};

/// A topic that is no older than this when a group subscribes is young...
const YOUNG_FOR: Millis = 24 * 3600 * 1000;
/// ...in each queue that has had no more messages than this.
const YOUNG_UP_TO: u64 = 1_000_000;
const GATHERED_FOR: Duration = Duration::from_millis(500);

/// Offsets that need no reply, and so can share one record.
#[derive(Default)]
pub struct Gathered {
    offsets: RefCell<HashMap<Seat, u64>>,
    added: Bell,
}

#[derive(Clone, Copy, Debug)]
pub enum Target {
    Offset(u64),
    /// The first message stored at or after this time.
    Time(Millis),
}

/// What decides where a group with no stored offset starts in a queue.
#[derive(Clone, Copy)]
pub(super) struct Start {
    subscribed_at: Millis,
    /// The queue did not exist when the group subscribed, or holds the group's own retries.
    is_owed_in_full: bool,
    is_young: bool,
}

impl Start {
    pub fn of(group: &Group, topic: &Topic, queue: u32) -> Self {
        let (subscribed_at, queues) =
            group.subscriptions.get(&topic.name).map_or((0, 0), |it| (it.at, it.queues));
        Self {
            subscribed_at,
            is_owed_in_full: queue >= queues
                || topic.created_at > subscribed_at
                || names::group_of_retry(&topic.name).is_some(),
            is_young: subscribed_at <= topic.created_at + YOUNG_FOR,
        }
    }

    pub fn may_pass_over(self, stored_at: Millis) -> bool {
        !self.is_owed_in_full && !self.is_young && stored_at < self.subscribed_at
    }
}

impl Broker {
    /// Where a group goes on in a queue. `None` leaves the choice to the client.
    pub async fn resume_at(
        self: &Rc<Self>,
        link: Link,
        group: &str,
        topic: &str,
        queue: u32,
    ) -> Result<Option<u64>, Refusal> {
        let topic = self.topic(topic)?.clone();
        let (Place { shard, key }, group) =
            (topic.any_queue(queue)?, self.subscribe(group, &topic.name, None).await?);
        let from = self.roster(&group.name).member(link).map(|member| member.start_from);
        let (seat, start) = (Seat { group: group.id, queue: key }, Start::of(&group, &topic, queue));
        Ok(self
            .on_shard(shard, async move |_, shard| match shard.stored_offset(seat) {
                None => shard.starting_offset(key, start, from).await,
                stored => Ok(stored),
            })
            .await?)
    }

    /// The offset that a group has stored for a queue, if any.
    pub async fn stored_offset(
        self: &Rc<Self>,
        group: &str,
        topic: &str,
        queue: u32,
    ) -> Result<Option<u64>, Refusal> {
        let Place { shard, key } = self.topic(topic)?.any_queue(queue)?;
        let Ok(group) = self.group(group).map(|group| group.id) else { return Ok(None) };
        Ok(self.on_shard(shard, async move |_, shard| shard.stored_offset(Seat { group, queue: key })).await)
    }

    /// Stores a group's progress: before this returns if it `is_awaited`, and otherwise within a second.
    pub async fn commit_offset(
        self: &Rc<Self>,
        link: Link,
        (group, topic, queue): (&str, &str, u32),
        offset: u64,
        is_awaited: bool,
    ) -> Result<(), Refusal> {
        let Place { shard, key } = self.topic(topic)?.any_queue(queue)?;
        let seat = Seat { group: self.ensure_group(group).await?.id, queue: key };
        self.on_shard(shard, async move |_, shard| {
            shard.gather(link, seat, offset)?;
            if is_awaited {
                shard.write_gathered();
                shard.store.commit().await;
            }
            Ok(())
        })
        .await
    }

    /// Moves a group, online or not, in one queue of a topic or in all. Returns each queue's new offset.
    pub async fn rewind(
        self: &Rc<Self>,
        group: &str,
        topic: &str,
        queue: Option<u32>,
        target: Target,
    ) -> Result<Vec<(u32, u64)>, Refusal> {
        let (topic, group) = (self.topic(topic)?.clone(), self.group(group)?);
        let places = match (queue, target) {
            (Some(queue), _) => vec![topic.any_queue(queue)?],
            (None, Target::Time(_)) => topic.readable_queues().collect(),
            (None, Target::Offset(_)) => return Err(Reason::BadParameter.because("an offset needs a queue")),
        };
        let group_id = group.id;
        let moved = self
            .on_shards_of(places, async move |shard, queues| shard.rewind(group_id, queues, target).await);
        let mut offsets = moved.await.into_iter().collect::<Result<Vec<_>, _>>()?.concat();
        offsets.sort_unstable();
        self.rewind_broadcast_members(&group.name, &topic.name, &offsets).await;
        Ok(offsets)
    }
}

impl Shard {
    pub(super) fn stored_offset(&self, seat: Seat) -> Option<u64> {
        let gathered = self.gathered.offsets.borrow().get(&seat).copied();
        gathered.or_else(|| self.store.ledger().cursors.get(&seat).map(|cursor| cursor.committed()))
    }

    /// The rule of `docs/consumers.md`. `from` is what the member asked for, if it is known.
    pub(super) async fn starting_offset(
        &self,
        queue: QueueKey,
        start: Start,
        from: Option<StartFrom>,
    ) -> store::Result<Option<u64>> {
        let Range { start: first, end } = self.store.bounds(queue);
        Ok(match from {
            _ if start.is_owed_in_full => Some(first),
            Some(StartFrom::First) => Some(first),
            Some(StartFrom::Time) => None,
            _ if start.is_young && end <= YOUNG_UP_TO => Some(first),
            Some(StartFrom::Last) => Some(self.store.offset_at(queue, start.subscribed_at).await?),
            None => None,
        })
    }

    pub(super) fn gather(&self, link: Link, seat: Seat, offset: u64) -> Result<(), Refusal> {
        let end = self.store.bounds(seat.queue).end;
        if offset > end {
            return Err(
                Reason::BadParameter.because(format!("offset {offset} is beyond the queue's end, {end}"))
            );
        }
        let is_rewound = self.store.ledger().cursors.get(&seat).is_some_and(|cursor| cursor.is_rewound);
        if !is_rewound && !self.readers.is_sidelined(seat, link) && self.stored_offset(seat) != Some(offset) {
            if Some(offset) < self.stored_offset(seat) {
                // There is something to pop again.
                self.store.wake(seat.queue);
            }
            self.gathered.offsets.borrow_mut().insert(seat, offset);
            self.gathered.added.ring();
        }
        Ok(())
    }

    pub(super) fn write_gathered(&self) {
        let offsets: Vec<_> = self.gathered.offsets.borrow_mut().drain().collect();
        offsets.chunks(MAX_PER_CHANGE).for_each(|some| self.store.change(Change::Offsets(some.into())));
    }

    /// For a group that has gone from pulling to popping.
    pub(super) fn write_gathered_if_for(&self, seat: Seat) {
        if self.gathered.offsets.borrow().contains_key(&seat) {
            self.write_gathered();
        }
    }

    pub(super) async fn write_gathered_forever(self: Rc<Self>) {
        loop {
            self.gathered.added.rung().await;
            self.host.sleep(GATHERED_FOR).await;
            self.write_gathered();
        }
    }

    pub(super) async fn rewind(
        &self,
        group: GroupId,
        queues: Vec<QueueKey>,
        target: Target,
    ) -> Result<Vec<(u32, u64)>, Refusal> {
        let mut offsets = Vec::new();
        for queue in queues {
            let Range { start, end } = self.store.bounds(queue);
            let offset = match target {
                Target::Time(time) => self.store.offset_at(queue, time).await?,
                Target::Offset(offset) if (start..=end).contains(&offset) => offset,
                Target::Offset(offset) => {
                    return Err(Reason::BadParameter
                        .because(format!("offset {offset} is not between {start} and {end}")));
                }
            };
            offsets.push((Seat { group, queue }, offset));
        }
        self.write_gathered();
        offsets.chunks(MAX_PER_CHANGE).for_each(|some| self.store.change(Change::Rewind(some.into())));
        self.store.commit().await;
        offsets.iter().for_each(|(seat, _)| self.store.wake(seat.queue));
        Ok(offsets.into_iter().map(|(seat, offset)| (seat.queue.queue, offset)).collect())
    }
}
