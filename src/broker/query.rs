//! Looking things up: a queue's bounds and times, and messages by position or key.

use std::ops::{Range, RangeInclusive};
use std::rc::Rc;

use futures_util::future::join_all;

use super::catalog::Place;
use super::shard::Shard;
use super::{Broker, Reason, Refusal};
use crate::runtime::Millis;
use crate::store::properties::{KEYS, split_keys};
use crate::store::{self, Keys, Position, QueueKey, Stored};

const MAX_HITS: usize = 64;
/// The first hit goes whatever its size.
const MAX_HIT_BYTES: usize = 8 << 20;

#[derive(Clone)]
pub struct KeyQuery {
    pub key: Vec<u8>,
    /// Business keys do not count.
    pub is_unique_key: bool,
    pub times: RangeInclusive<Millis>,
    pub limit: usize,
}

impl Broker {
    /// The offsets of the messages that a queue holds.
    pub async fn bounds(self: &Rc<Self>, topic: &str, queue: u32) -> Result<Range<u64>, Refusal> {
        let Place { shard, key } = self.topic(topic)?.any_queue(queue)?;
        Ok(self.on_shard(shard, async move |_, shard| shard.store.bounds(key)).await)
    }

    /// The offset of the first message stored at or after `time`, or the queue's end.
    pub async fn offset_at(self: &Rc<Self>, topic: &str, queue: u32, time: Millis) -> Result<u64, Refusal> {
        let Place { shard, key } = self.topic(topic)?.any_queue(queue)?;
        Ok(self.on_shard(shard, async move |_, shard| shard.store.offset_at(key, time).await).await?)
    }

    /// When the oldest message of a queue was stored.
    pub async fn earliest_time(self: &Rc<Self>, topic: &str, queue: u32) -> Result<Option<Millis>, Refusal> {
        let Place { shard, key } = self.topic(topic)?.any_queue(queue)?;
        let first = self.on_shard(shard, async move |_, shard| {
            shard.store.locate(key, shard.store.bounds(key).start, 1).await
        });
        Ok(first.await?.first().map(|entry| entry.time))
    }

    /// The message at `position` in RocketMQ's layout. The position is a client's word and may be anything.
    pub async fn message_at(self: &Rc<Self>, position: Position) -> Result<Vec<u8>, Refusal> {
        let mut found = None;
        if self.has_shard(position.shard()) {
            found = self
                .on_shard(position.shard(), async move |_, shard| shard.store.message_at(position).await)
                .await?;
        }
        let found = found.filter(|(topic, _)| self.catalog.borrow().topic_by_id(*topic).is_some());
        let missing =
            || Reason::NoMessage.because(format!("no message is stored at position {}", position.0 as i64));
        found.map(|(_, record)| record).ok_or_else(missing)
    }

    /// The newest messages of a topic that have a key, oldest first and in RocketMQ's layout.
    pub async fn find_by_key(self: &Rc<Self>, topic: &str, mut query: KeyQuery) -> Result<Vec<u8>, Refusal> {
        let topic = self.topic(topic)?.clone();
        query.limit = query.limit.clamp(1, MAX_HITS);
        let (id, limit) = (topic.id, query.limit);
        let search = async move |_: &Rc<Self>, shard: &Rc<Shard>| shard.find_by_key(id, &query).await;
        let found = join_all(topic.shards().map(|shard| self.on_shard(shard, search.clone()))).await;
        let mut hits = found.into_iter().collect::<store::Result<Vec<_>>>()?.concat();

        hits.sort_unstable_by_key(|&(order, _)| std::cmp::Reverse(order));
        let sizes = hits.iter().take(limit).map(|(_, record)| record.len());
        let newest = &hits[..super::scan::count_within(sizes, MAX_HIT_BYTES)];
        Ok(newest.iter().rev().map(|(_, record)| &record[..]).collect::<Vec<_>>().concat())
    }
}

impl Shard {
    /// Each hit with its store time and position.
    async fn find_by_key(
        &self,
        topic: store::TopicId,
        query: &KeyQuery,
    ) -> store::Result<Vec<((Millis, u64), Vec<u8>)>> {
        let (mut hits, mut bytes, key) = (Vec::new(), 0, &query.key[..]);
        let take = |stored: Stored<'_>| {
            let message = stored.message();
            let is_business_key =
                || split_keys(message.properties.get(KEYS).unwrap_or_default()).any(|it| it == key);
            let has_expired =
                message.offset < self.store.bounds(QueueKey { topic, queue: message.queue }).start;
            let is_hit =
                !has_expired && (message.unique_key() == key || (!query.is_unique_key && is_business_key()));
            if is_hit && bytes < MAX_HIT_BYTES {
                bytes += stored.bytes.len();
                hits.push(((message.stored_at, message.position), stored.bytes.to_vec()));
            }
            is_hit
        };
        self.store.find_by_key(Keys::All, topic, key, query.times.clone(), query.limit, take).await?;
        Ok(hits)
    }
}
