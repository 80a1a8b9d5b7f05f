//! Deciding what has expired. Each shard deletes its log from the front, a segment at a time.

mod expiry;
mod survivors;

use std::cell::Cell;
use std::cmp::Reverse;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::FutureExt;
use futures_util::future::join_all;

use super::shard::Shard;
use super::{Broker, Topic, dedup, names};
use crate::runtime::{Bell, Millis};
use crate::store::{self, ARCHIVE, Oldest, ShardId};

const DEAD_LETTERS_KEPT: Millis = 30 * 24 * 3600 * 1000;
/// Ages are measured, and segments closed, in steps of this share of the retention.
const STEPS: Millis = 16;
const MIN_INTERVAL: Millis = 50;
const MAX_INTERVAL: Millis = 60_000;
/// How often sizes are looked at, if there is a limit to them.
const SIZE_INTERVAL: Millis = 250;
const WORTH_HASTE: u64 = 4 << 20;
const BETWEEN_DELETIONS: Duration = Duration::from_millis(20);
/// A log that is mostly alive would otherwise be copied round and round at full speed.
const AFTER_A_FUTILE_LAP: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum WhenFull {
    /// Refuse sends until messages expire or space is freed
    Refuse,
    /// Delete the oldest messages, read or not
    DropOldest,
}

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub age: Millis,
    /// For all shards together.
    pub size: Option<u64>,
    pub when_full: WhenFull,
}

impl Retention {
    /// The longest that a topic of this name can keep its messages.
    pub(super) fn limit_for(&self, topic: &str) -> Millis {
        if names::is_dead_letters(topic) { self.age.max(DEAD_LETTERS_KEPT) } else { self.age }
    }

    fn of(&self, topic: &Topic) -> Millis {
        self.limit_for(&topic.name).min(topic.policy.retention.unwrap_or(Millis::MAX))
    }

    fn watches_sizes(&self) -> bool {
        self.size.is_some() || self.when_full == WhenFull::DropOldest
    }
}

#[derive(Default)]
pub struct Upkeep {
    /// The oldest segment may have nothing left in it before its time.
    may_be_spent: Cell<bool>,
    /// Of the segments that were last deleted, one after another, for little gain.
    futile_bytes: Cell<u64>,
    /// A backup is copying the segments.
    pub is_pinned: Cell<bool>,
    bell: Bell,
}

impl Upkeep {
    pub fn look_again(&self) {
        self.may_be_spent.set(true);
        self.bell.ring();
    }
}

/// What the shards compare when space is short.
#[derive(Clone, Copy)]
struct Standing {
    shard: ShardId,
    /// Without the timers that are pending, which no limit of size may delete.
    bytes: u64,
    /// None if the shard has too little to give up a segment.
    oldest: Option<Oldest>,
    /// How much its disk needs, to stay clear of the reserve.
    shortfall: u64,
}

impl Broker {
    pub(super) async fn expire_forever(self: Rc<Self>, shard: Rc<Shard>) {
        let retention = self.config.retention;
        let age = if shard.id == ARCHIVE { retention.age.max(DEAD_LETTERS_KEPT) } else { retention.age };
        let mut trim_at = Duration::ZERO;
        shard.upkeep.may_be_spent.set(true);
        loop {
            let shortest =
                self.catalog.borrow().short_lived().map(|topic| retention.of(topic)).fold(age, Millis::min);
            let step = (shortest / STEPS).clamp(MIN_INTERVAL, MAX_INTERVAL);
            let interval = if retention.watches_sizes() { step.min(SIZE_INTERVAL) } else { step };
            shard.store.tick(if retention.watches_sizes() { step.min(4 * SIZE_INTERVAL) } else { step });
            shard.store.close_if_older_than(age / STEPS);
            let round = async {
                if self.host.uptime() >= trim_at {
                    trim_at = self.host.uptime() + Duration::from_millis(step);
                    self.trim_short_lived(&shard).await?;
                    self.expire_lite(&shard).await?;
                }
                self.delete_oldest_if_due(&shard, age).await
            };
            match round.await {
                Ok(Some(pause)) => self.host.sleep(pause).await,
                Ok(None) => {
                    shard.upkeep.bell.rung().or(self.host.sleep(Duration::from_millis(interval))).await
                }
                Err(error) => {
                    tracing::error!("old messages cannot be deleted: {error}");
                    self.host.sleep(Duration::from_millis(step.max(1000))).await;
                }
            }
        }
    }

    /// Expires the messages of topics with a retention of their own. Their space is freed with their segments.
    async fn trim_short_lived(&self, shard: &Shard) -> store::Result<()> {
        let age_of = |topic: &std::sync::Arc<Topic>| (topic.id, self.config.retention.of(topic));
        let ages: foldhash::HashMap<_, _> = self.catalog.borrow().short_lived().map(age_of).collect();
        if ages.is_empty() {
            return Ok(());
        }
        let mut starts = Vec::new();
        for (number, queue) in
            shard.store.stocked_queues(|topic| ages.contains_key(&topic)).into_iter().enumerate()
        {
            let start = shard.store.offset_younger_than(queue, ages[&queue.topic]).await?;
            starts.extend((start > shard.store.bounds(queue).start).then_some((queue, start)));
            if number % 256 == 255 {
                self.host.pause().await;
            }
        }
        shard.upkeep.may_be_spent.update(|may| may || !starts.is_empty());
        self.expire(shard, starts).await
    }

    /// Returns how long to pause, if it has deleted a segment.
    async fn delete_oldest_if_due(
        self: &Rc<Self>,
        shard: &Shard,
        age: Millis,
    ) -> store::Result<Option<Duration>> {
        let is_forced = self.config.retention.watches_sizes() && self.must_make_room(shard.id).await;
        let Some(oldest) = shard.store.oldest().filter(|it| it.is_sealed && !shard.upkeep.is_pinned.get())
        else {
            return Ok(None);
        };
        let (is_old, is_remembered) =
            (oldest.age >= age, || oldest.age < dedup::longest_window(&self.catalog.borrow()));
        // A replica that comes back needs a segment in common, and each new master adds an almost empty one.
        let is_worth_haste = !self.config.is_replica || shard.store.usage().bytes > WORTH_HASTE;
        if !is_forced
            && (!(is_old || (shard.upkeep.may_be_spent.get() && is_worth_haste))
                || (oldest.has_claims && is_remembered()))
        {
            return Ok(None);
        }
        let remaining = shard.store.remaining_in(oldest.id).await?;
        let is_due = if is_old {
            let has_expired = |id| {
                self.catalog
                    .borrow()
                    .topic_by_id(id)
                    .is_none_or(|it| self.config.retention.of(it) <= oldest.age)
            };
            remaining.iter().all(|(queue, _)| has_expired(queue.topic))
        } else {
            remaining.is_empty() && !shard.has_survivors_in(oldest.id).await?
        };
        if !is_due && !is_forced {
            shard.upkeep.may_be_spent.set(false);
            return Ok(None);
        }

        let before = shard.store.usage().carried;
        self.expire(shard, remaining.into_iter().map(|(queue, offsets)| (queue, offsets.end)).collect())
            .await?;
        if !self.carry_timers(shard, oldest.id).await? {
            return Ok(None);
        }
        shard.carry_parked(oldest.id).await?;
        if shard.upkeep.is_pinned.get() {
            return Ok(None);
        }
        shard.store.drop_oldest(oldest.id).await?;
        let usage = shard.store.usage();
        let gained_little = !is_old && usage.carried - before > oldest.bytes / 2;
        let futile = if gained_little { shard.upkeep.futile_bytes.get() + oldest.bytes } else { 0 };
        shard.upkeep.futile_bytes.set(futile);
        Ok(Some(if futile > usage.bytes { AFTER_A_FUTILE_LAP } else { BETWEEN_DELETIONS }))
    }

    /// Whether this shard's oldest segment is among the oldest that must go for a limit of size to hold.
    async fn must_make_room(self: &Rc<Self>, id: ShardId) -> bool {
        if id == ARCHIVE {
            return false;
        }
        let ask = |shard| self.on_shard(shard, async |_, shard| shard.standing());
        let mut standings = join_all(self.shard_ids().filter(|&shard| shard != ARCHIVE).map(ask)).await;
        standings.sort_by_key(|it| Reverse((it.oldest.map(|oldest| oldest.age), it.bytes)));
        let place = standings.iter().position(|it| it.shard == id).expect("it was asked");
        let freed_by_older = |among: fn(&&Standing) -> bool| -> u64 {
            standings[..place]
                .iter()
                .filter(among)
                .filter_map(|it| it.oldest)
                .map(|oldest| oldest.bytes)
                .sum()
        };
        let Retention { size, when_full, .. } = self.config.retention;
        let excess =
            standings.iter().map(|it| it.bytes).sum::<u64>().saturating_sub(size.unwrap_or(u64::MAX));
        let shortfall = if when_full == WhenFull::DropOldest { standings[place].shortfall } else { 0 };
        standings[place].oldest.is_some()
            && (freed_by_older(|_| true) < excess || freed_by_older(|it| it.shortfall > 0) < shortfall)
    }
}

impl Shard {
    fn standing(&self) -> Standing {
        let usage = self.store.usage();
        let bytes = usage.bytes.saturating_sub(usage.pending_bytes);
        Standing {
            shard: self.id,
            bytes,
            oldest: self
                .store
                .oldest()
                .filter(|it| it.is_sealed && bytes > self.store.settings().segment_capacity as u64),
            // It starts a whole reserve early, so that no send is refused meanwhile.
            shortfall: self.store.settings().reserve.saturating_sub(self.store.spare_space()),
        }
    }
}
