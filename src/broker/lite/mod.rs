//! Lite topics: named, ordered queues within a topic, which appear with their first message and go when
//! they are empty.
//!
//! A message is stored in an ordinary queue of its topic, and copied to its lite topic's queue on the
//! same shard in the same step. From there on that is a queue like any other.

mod subscribers;
mod subscribing;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
pub use subscribers::Subscribers;
pub use subscribing::{LiteEdit, LiteStart, LiteSubscription};

use super::catalog::{Place, Topic, names};
use super::ledger::Change;
use super::shard::{MAX_PER_CHANGE, Shard};
use super::{Broker, MessageType, Reason, Refusal};
use crate::store::message::Message;
use crate::store::{self, Appended, QueueKey, ShardId, TopicId};

pub const LITE_TOPIC: &str = "__LITE_TOPIC";
/// The number of a lite queue has its shard above these bits, so that a receipt finds it.
const INDEX_BITS: u32 = 22;
pub const MAX_PER_SHARD: usize = 1 << INDEX_BITS;

/// None for an ordinary queue.
pub fn shard_of(queue: u32) -> Option<ShardId> {
    (queue.checked_sub(QueueKey::FIRST_OF_COPIES)? >> INDEX_BITS).try_into().ok()
}

/// The lite topics that one topic has on one shard.
#[derive(Default, Serialize, Deserialize)]
pub struct Table {
    queues: HashMap<Arc<str>, u32>,
    names: BTreeMap<u32, Arc<str>>,
    /// Queues are used again, so that memory follows the lite topics that are alive. Their offsets go on.
    vacant: Vec<u32>,
}

impl Table {
    pub fn len(&self) -> usize {
        self.names.len()
    }

    pub fn open(&mut self, queue: u32, name: Arc<str>) {
        self.vacant.pop_if(|vacant| *vacant == queue);
        self.close_quietly(queue);
        self.queues.insert(name.clone(), queue);
        self.names.insert(queue, name);
    }

    pub fn close(&mut self, queue: u32) {
        if self.close_quietly(queue) {
            self.vacant.push(queue);
        }
    }

    fn close_quietly(&mut self, queue: u32) -> bool {
        self.names.remove(&queue).and_then(|name| self.queues.remove(&name)).is_some()
    }

    pub fn queue(&self, name: &str) -> Option<u32> {
        self.queues.get(name).copied()
    }

    pub fn name(&self, queue: u32) -> Option<&Arc<str>> {
        self.names.get(&queue)
    }

    pub fn queues(&self) -> impl Iterator<Item = u32> {
        self.names.keys().copied()
    }

    pub fn span(&self) -> Range<u32> {
        let ends = self.names.keys().next().zip(self.names.keys().next_back());
        ends.map_or(0..0, |(&first, &last)| first..last + 1)
    }

    fn next_queue(&self, shard: ShardId) -> u32 {
        let first = QueueKey::FIRST_OF_COPIES + (u32::from(shard) << INDEX_BITS);
        self.vacant.last().copied().unwrap_or(self.span().end.max(first))
    }
}

impl Topic {
    pub fn has_lite_topics(&self) -> bool {
        matches!(self.settings.message_type, MessageType::Lite | MessageType::Mixed)
    }

    /// The ordinary queue beside which a lite topic lives, however many queues are added later.
    pub(super) fn lite_home(&self, name: &str) -> Result<Place, Refusal> {
        names::check_lite_topic(name)?;
        self.any_queue(
            (xxhash_rust::xxh3::xxh3_64(name.as_bytes()) % u64::from(self.first_queues.max(1))) as u32,
        )
    }

    /// The queue for `messages`, which must all be for one lite topic.
    pub(super) fn lite_home_of(&self, messages: &[Message<'_>]) -> Result<u32, Refusal> {
        let name = name_in(&messages[0]);
        if messages[1..].iter().any(|message| name_in(message) != name) {
            return Err(Reason::BadLiteTopic.because("the messages of a batch must be for one lite topic"));
        }
        Ok(self.lite_home(&name)?.key.queue)
    }
}

fn name_in<'a>(message: &Message<'a>) -> std::borrow::Cow<'a, str> {
    String::from_utf8_lossy(message.properties.get(LITE_TOPIC).unwrap_or_default())
}

impl Shard {
    pub(super) fn with_lite_table<T>(&self, topic: TopicId, read: impl FnOnce(&Table) -> T) -> Option<T> {
        self.store.ledger().lite.get(&topic).map(read)
    }

    pub(super) fn lite_queues(&self, topic: TopicId) -> Vec<QueueKey> {
        let keys = |table: &Table| table.queues().map(|queue| QueueKey { topic, queue }).collect();
        self.with_lite_table(topic, keys).unwrap_or_default()
    }

    pub(super) fn lite_queue(&self, topic: TopicId, name: &str) -> Option<QueueKey> {
        Some(QueueKey { topic, queue: self.with_lite_table(topic, |table| table.queue(name))?? })
    }

    pub(super) fn append_lite(&self, home: QueueKey, messages: &[Message<'_>]) -> Result<Appended, Refusal> {
        let name = name_in(&messages[0]);
        let queue = match self.lite_queue(home.topic, &name) {
            Some(queue) => queue,
            None => self.open_lite(home.topic, &name)?,
        };
        Ok(self.store.append_with_copies(home, queue, messages))
    }

    fn open_lite(&self, topic: TopicId, name: &str) -> Result<QueueKey, Refusal> {
        let limit = self.limits.lite_topics;
        if self.store.ledger().lite_topics >= limit {
            let remark = format!("one shard has {limit} lite topics, which is all that --memory allows");
            return Err(Reason::TooManyLiteTopics.because(remark));
        }
        let next = self.with_lite_table(topic, |table| table.next_queue(self.id));
        let queue = QueueKey { topic, queue: next.unwrap_or_else(|| Table::default().next_queue(self.id)) };
        if let left @ Range { end, .. } = self.store.bounds(queue)
            && !left.is_empty()
        {
            // A repair has lost their lite topic, and they are not this one's.
            self.store.trim(&[(queue, end)]);
        }
        self.store.change(Change::OpenLite(queue, name.into()));
        Ok(queue)
    }
}

impl Broker {
    /// Empties the lite topics that have had no message for their topic's expiry, and closes the empty ones.
    pub(super) async fn expire_lite(&self, shard: &Shard) -> store::Result<()> {
        shard.forget_silent_subscribers();
        let topics: Vec<_> = shard.store.ledger().lite.keys().copied().collect();
        for topic in topics {
            let expiry = self.catalog.borrow().topic_by_id(topic).and_then(|topic| topic.policy.lite_expiry);
            let (mut idle, mut ends) = (Vec::new(), Vec::new());
            for (number, queue) in shard.lite_queues(topic).into_iter().enumerate() {
                let (end, last_stored_at) = shard.store.last_appended(queue);
                if shard.store.bounds(queue).start == end {
                    idle.push(queue);
                } else if let Some(expiry) =
                    expiry.filter(|expiry| last_stored_at + expiry <= self.host.now())
                    && shard.store.offset_younger_than(queue, expiry).await? == end
                {
                    ends.push((queue, end));
                }
                if number % 1024 == 1023 {
                    self.host.pause().await;
                }
            }
            ends.retain(|&(queue, end)| shard.store.last_appended(queue).0 == end);
            idle.extend(ends.iter().map(|&(queue, _)| queue));
            if !ends.is_empty() {
                self.expire(shard, ends).await?;
                shard.upkeep.look_again();
            }
            shard.close_if_empty(topic, idle);
        }
        Ok(())
    }
}

impl Shard {
    fn close_if_empty(&self, topic: TopicId, mut queues: Vec<QueueKey>) {
        if queues.is_empty() {
            return;
        }
        let ledger = self.store.ledger();
        let leased = ledger.cursors.iter().filter(|(_, cursor)| !cursor.leases.is_empty());
        let leased: foldhash::HashSet<_> = leased.map(|(seat, _)| seat.queue).collect();
        drop(ledger);
        queues.retain(|&queue| {
            !leased.contains(&queue) && self.store.bounds(queue).start == self.store.last_appended(queue).0
        });
        // The next lite topic in each queue has other subscribers.
        queues.iter().for_each(|&queue| {
            self.subscribers_of(queue).into_iter().for_each(|party| self.strike_off(party, queue))
        });
        for some in queues.chunks(MAX_PER_CHANGE) {
            self.store.change(Change::CloseLite(topic, some.iter().map(|key| key.queue).collect()));
        }
    }
}
