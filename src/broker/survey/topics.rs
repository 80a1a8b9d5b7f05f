//! Topics, and what their queues hold.

use std::ops::Range;
use std::rc::Rc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::broker::shard::Shard;
use crate::broker::{Broker, Limited, Meter, Policy, Refusal, Topic, TopicSettings, Traffic};
use crate::runtime::Millis;
use crate::store::{self, QueueKey, TopicId};

#[derive(Debug, Serialize, Deserialize)]
pub struct TopicSummary {
    pub name: String,
    pub settings: TopicSettings,
    /// In its queues, read or not.
    pub messages: u64,
    pub received_per_second: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TopicReport {
    pub settings: TopicSettings,
    pub policy: Policy,
    /// In messages a second.
    pub rate_limit: Option<u32>,
    pub received: Traffic,
    pub queues: Vec<QueueState>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct QueueState {
    pub queue: u32,
    pub offsets: Range<u64>,
    pub first_stored_at: Option<Millis>,
    pub last_stored_at: Option<Millis>,
}

impl Broker {
    /// In the order of their names.
    pub async fn topic_summaries(self: &Rc<Self>) -> Vec<TopicSummary> {
        let count = async |broker: &Rc<Self>| {
            let mut held = HashMap::<TopicId, u64>::default();
            for Shard { store, .. } in broker.own_shards().map(|shard| &**shard) {
                for queue in store.stocked_queues(|_| true).into_iter().filter(|queue| !queue.holds_copies())
                {
                    *held.entry(queue.topic).or_default() += store.bounds(queue).count() as u64;
                }
            }
            held
        };
        let (held, readings) = (self.on_every_core(count).await, self.readings(None).await);
        let summarise = |topic: &Topic| TopicSummary {
            name: topic.name.clone(),
            settings: topic.settings.clone(),
            messages: held.iter().filter_map(|core| core.get(&topic.id)).sum(),
            received_per_second: readings.of(Meter::Received(topic.id)).messages.minute.per_second,
        };
        self.topics().iter().map(|topic| summarise(topic)).collect()
    }

    pub async fn topic_report(self: &Rc<Self>, name: &str) -> Result<TopicReport, Refusal> {
        let topic = self.topic(name)?.clone();
        let places = (0..topic.settings.queues()).filter_map(|queue| topic.any_queue(queue).ok());
        let survey = async |shard: &Shard, queues: Vec<QueueKey>| {
            let mut states = Vec::new();
            for queue in queues {
                let offsets = shard.store.bounds(queue);
                let first_stored_at = shard.stored_at(queue, offsets.clone().next()).await?;
                let last_stored_at = shard.stored_at(queue, offsets.clone().next_back()).await?;
                states.push(QueueState { queue: queue.queue, offsets, first_stored_at, last_stored_at });
            }
            store::Result::Ok(states)
        };
        let mut queues = Vec::new();
        for states in self.on_shards_of(places, survey).await {
            queues.extend(states?);
        }
        queues.sort_unstable_by_key(|state| state.queue);
        let received = self.traffic(Meter::Received(topic.id)).await;
        Ok(TopicReport {
            settings: topic.settings.clone(),
            policy: topic.policy,
            rate_limit: self.rate_limit(Limited::Topic(topic.id)),
            received,
            queues,
        })
    }
}
