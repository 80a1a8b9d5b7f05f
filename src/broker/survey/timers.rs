//! Messages that wait for their time.

use std::rc::Rc;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::excerpt;
use crate::broker::shard::Shard;
use crate::broker::{Broker, Refusal};
use crate::runtime::Millis;
use crate::store::properties::KEYS;

const MAX_LISTED: usize = 1000;

#[derive(Debug, Serialize, Deserialize)]
pub struct PendingTimer {
    pub id: String,
    pub topic: String,
    pub keys: String,
    pub due: Millis,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PendingTimers {
    pub soonest: Vec<PendingTimer>,
    /// There may be later ones.
    pub is_partial: bool,
}

impl Broker {
    /// Of one topic, or of all.
    pub async fn pending_timers(self: &Rc<Self>, topic: Option<&str>) -> Result<PendingTimers, Refusal> {
        let wanted = topic.map(|name| self.topic(name).map(|topic| topic.id)).transpose()?;
        let list = async move |broker: &Rc<Self>, shard: &Rc<Shard>| {
            let mut listed = Vec::new();
            let seen_until = shard.look_ahead(|due, topic, message| {
                if wanted.is_none_or(|it| it == topic) && broker.catalog.borrow().topic_by_id(topic).is_some()
                {
                    let keys = message.properties.get(KEYS).unwrap_or_default();
                    let [id, topic, keys] = [message.unique_key(), message.topic, keys].map(excerpt);
                    listed.push(PendingTimer { id, topic, keys, due });
                }
            });
            seen_until.await.map(|seen_until| (listed, seen_until))
        };
        let (mut soonest, mut horizon) = (Vec::new(), Millis::MAX);
        for found in join_all(self.shard_ids().map(|shard| self.on_shard(shard, list))).await {
            let (listed, seen_until) = found?;
            soonest.extend(listed);
            horizon = horizon.min(seen_until);
        }
        soonest.retain(|timer| timer.due <= horizon);
        soonest.sort_by_key(|timer| timer.due);
        let is_partial = horizon < Millis::MAX || soonest.len() > MAX_LISTED;
        soonest.truncate(MAX_LISTED);
        Ok(PendingTimers { soonest, is_partial })
    }
}
