//! Groups, and how far each has read.

use std::ops::Range;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use crate::broker::ledger::Seat;
use crate::broker::shard::Shard;
use crate::broker::{Broker, Meter, Refusal};
use crate::runtime::Millis;
use crate::store::{self, QueueKey};

#[derive(Debug, Serialize, Deserialize)]
pub struct GroupSummary {
    pub name: String,
    pub members: usize,
    /// In all its topics.
    pub lag: u64,
    pub delivered_per_second: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TopicProgress {
    pub topic: String,
    pub delivered_per_second: f64,
    pub queues: Vec<Progress>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Progress {
    pub queue: u32,
    pub offsets: Range<u64>,
    /// The first offset that is not consumed.
    pub consumed: u64,
    /// The first that has never been popped. It is `consumed` for a group that pulls.
    pub delivered: u64,
    /// When the message before `consumed` was stored, and the one at it.
    pub last_consumed_at: Option<Millis>,
    pub waiting_since: Option<Millis>,
}

impl Broker {
    /// In the order of their names.
    pub async fn group_summaries(self: &Rc<Self>) -> Vec<GroupSummary> {
        let (readings, mut summaries) = (self.readings(None).await, Vec::new());
        for group in self.groups() {
            let lag = self.lag(&group).await.values().sum();
            let topics = group.subscriptions.keys().filter_map(|name| Some(self.topic(name).ok()?.id));
            let rates =
                topics.map(|topic| readings.of(Meter::Delivered(topic, group.id)).messages.minute.per_second);
            summaries.push(GroupSummary {
                name: group.name.clone(),
                members: self.roster(&group.name).members.len(),
                lag,
                delivered_per_second: rates.fold(0.0, |sum, rate| sum + rate),
            });
            self.host.pause().await;
        }
        summaries
    }

    /// In those of `topics` that exist, or else in all that the group has subscribed to.
    pub async fn progress(
        self: &Rc<Self>,
        group: &str,
        topics: &[&str],
    ) -> Result<Vec<TopicProgress>, Refusal> {
        let group = self.group(group)?;
        let subscribed = group.subscriptions.keys().map(String::as_str).filter(|_| topics.is_empty());
        let names: std::collections::BTreeSet<_> = topics.iter().copied().chain(subscribed).collect();
        let (id, mut all) = (group.id, Vec::new());
        let survey = async move |shard: &Shard, queues: Vec<QueueKey>| {
            let mut each = Vec::new();
            for queue in queues {
                each.push(shard.progress(Seat { group: id, queue }).await?);
            }
            store::Result::Ok(each)
        };
        for name in names {
            let Ok(topic) = self.topic(name).map(|topic| topic.clone()) else { continue };
            let mut queues = Vec::new();
            for each in self.on_shards_of(topic.readable_queues(), survey).await {
                queues.extend(each?);
            }
            queues.sort_unstable_by_key(|progress| progress.queue);
            let delivered_per_second =
                self.traffic(Meter::Delivered(topic.id, id)).await.messages.minute.per_second;
            all.push(TopicProgress { topic: name.into(), delivered_per_second, queues });
        }
        Ok(all)
    }
}

impl Shard {
    async fn progress(&self, seat: Seat) -> store::Result<Progress> {
        let offsets = self.store.bounds(seat.queue);
        let consumed = self.stored_offset(seat).unwrap_or(0).max(offsets.start);
        let beyond_leases =
            self.with_cursor(seat, |cursor| (!cursor.leases.is_empty()).then_some(cursor.next));
        Ok(Progress {
            queue: seat.queue.queue,
            offsets,
            consumed,
            delivered: beyond_leases.flatten().unwrap_or(consumed),
            last_consumed_at: self.stored_at(seat.queue, consumed.checked_sub(1)).await?,
            waiting_since: self.stored_at(seat.queue, Some(consumed)).await?,
        })
    }
}
