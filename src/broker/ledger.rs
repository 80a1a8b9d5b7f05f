//! What a shard's log holds besides messages. Variants and fields are stored by position, so their
//! order is part of the storage format.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Topic;
use crate::store::{self, TopicId};

#[derive(Debug, Serialize, Deserialize)]
pub enum Change {
    /// A topic was created or updated. First shard only.
    Topic(Arc<Topic>),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Ledger {
    pub topics: BTreeMap<String, Arc<Topic>>,
    pub next_topic_id: TopicId,
    /// New queues are dealt to shards in turn, across topics.
    pub queues_placed: usize,
}

impl store::Ledger for Ledger {
    type Change = Change;

    fn apply(&mut self, change: Change) {
        match change {
            Change::Topic(topic) => {
                self.next_topic_id = self.next_topic_id.max(TopicId(topic.id.0 + 1));
                self.queues_placed += topic.placement.len();
                if let Some(before) = self.topics.insert(topic.name.clone(), topic) {
                    self.queues_placed -= before.placement.len();
                }
            }
        }
    }
}
