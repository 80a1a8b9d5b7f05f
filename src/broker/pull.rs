//! Reading a queue from an offset, waiting if there is nothing yet.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::FutureExt;

use super::shard::Shard;
use super::topic::Place;
use super::{Broker, Filter, Permission, Refusal};
use crate::store::{self, Entry, QueueKey};

const MAX_MESSAGES: usize = 1024;
/// The first message goes whatever its size.
const MAX_BYTES: usize = 1 << 20;
const MAX_WAIT: Duration = Duration::from_secs(60);
/// A filter reports its progress after this many entries, so that the client can store it.
const MAX_EXAMINED: u64 = 1 << 20;
/// The entries that a filter looks at before it lets other work have the core.
const EXAMINED_AT_ONCE: usize = 1024;

#[derive(Clone)]
pub struct Pull {
    pub offset: u64,
    pub max_messages: usize,
    pub max_bytes: usize,
    pub filter: Arc<Filter>,
    pub wait: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Status {
    Found,
    NothingNew,
    /// Messages were passed over, and the filter wanted none.
    NoMatch,
    OutOfRange,
}

pub struct Pulled {
    pub status: Status,
    /// Where the next pull should start.
    pub next: u64,
    pub bounds: Range<u64>,
    /// Messages in RocketMQ's layout, end to end.
    pub records: Vec<u8>,
}

impl Broker {
    /// The offsets of the messages that a queue holds.
    pub async fn bounds(self: &Rc<Self>, topic: &str, queue: u32) -> Result<Range<u64>, Refusal> {
        let Place { shard, key } = self.topic(topic)?.place(queue, u32::MAX)?;
        Ok(self.on_shard(shard, async move |_, shard| shard.store.bounds(key)).await)
    }

    /// Each read first waits for a `turn`, by which the caller bounds the replies that it must hold.
    pub async fn pull<Turn>(
        self: &Rc<Self>,
        topic: &str,
        queue: u32,
        mut pull: Pull,
        turn: impl AsyncFn() -> Result<Turn, Refusal>,
    ) -> Result<Pulled, Refusal> {
        let (from, deadline) = (pull.offset, self.host.uptime() + pull.wait.min(MAX_WAIT));
        let mut has_waited = false;
        loop {
            let held = turn().await?;
            let Place { shard, key } = self.readable(topic, queue)?;
            let read = pull.clone();
            let mut pulled = self.on_shard(shard, async move |_, shard| shard.read(key, &read).await).await?;
            drop(held);

            if pulled.status == Status::NothingNew && pulled.next > from {
                pulled.status = Status::NoMatch;
            }
            let is_caught_up = pulled.next == pulled.bounds.end;
            // Arrivals that the filter does not want are no reason to end a wait.
            let waits =
                pulled.status == Status::NothingNew || (pulled.status == Status::NoMatch && has_waited);
            let left = deadline.saturating_sub(self.host.uptime());
            if !waits || !is_caught_up || left.is_zero() {
                return Ok(pulled);
            }
            (pull.offset, has_waited) = (pulled.next, true);
            self.on_shard(shard, async move |broker, shard| {
                shard.store.arrival(key, pulled.next).or(broker.host.sleep(left)).await;
            })
            .await;
        }
    }

    fn readable(&self, topic: &str, queue: u32) -> Result<Place, Refusal> {
        let topic = self.topic(topic)?;
        topic.require(Permission::READ)?;
        topic.place(queue, topic.settings.read_queues)
    }
}

impl Shard {
    async fn read(&self, queue: QueueKey, pull: &Pull) -> store::Result<Pulled> {
        let bounds = self.store.bounds(queue);
        let mut next = pull.offset.clamp(bounds.start, bounds.end);
        if next != pull.offset || next == bounds.end {
            let status = if next == pull.offset { Status::NothingNew } else { Status::OutOfRange };
            return Ok(Pulled { status, next, bounds, records: Vec::new() });
        }

        let (max_bytes, mut wanted) =
            (pull.max_bytes.min(MAX_BYTES), pull.max_messages.clamp(1, MAX_MESSAGES));
        let (mut records, mut is_full) = (Vec::new(), false);
        let is_selective = *pull.filter != Filter::All;
        while wanted > 0 && !is_full && next < bounds.end.min(pull.offset + MAX_EXAMINED) {
            let limit = if is_selective { EXAMINED_AT_ONCE } else { wanted };
            let mut entries = self.store.locate(queue, next, limit).await?;
            let (mut chosen, mut bytes) = (0, records.len());
            entries.retain(|entry: &Entry| {
                let may_match = pull.filter.may_match(entry.tag_hash);
                is_full |= may_match && bytes > 0 && bytes + entry.message_len() > max_bytes;
                if is_full || chosen == wanted {
                    return false;
                }
                next += 1;
                if may_match {
                    (chosen, bytes) = (chosen + 1, bytes + entry.message_len());
                }
                may_match
            });
            records.reserve(bytes - records.len());
            let take = |record: &[u8]| {
                if pull.filter.matches(record) {
                    records.extend_from_slice(record);
                    wanted -= 1;
                }
            };
            self.store.load(&entries, take).await?;
            if is_selective && wanted > 0 && next < bounds.end {
                self.host.pause().await;
            }
        }
        let status = if records.is_empty() { Status::NoMatch } else { Status::Found };
        Ok(Pulled { status, next, bounds: self.store.bounds(queue), records })
    }
}
