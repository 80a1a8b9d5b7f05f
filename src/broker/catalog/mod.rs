//! Topics and groups. The first shard's log decides, and every core keeps a copy of what is durable.

mod group;
mod groups;
pub mod names;
mod topic;
mod topics;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use async_lock::Mutex;
use foldhash::HashMap;
pub use group::{Backoff, Group, GroupId, GroupSettings, Subscribed, delay_of_level};
use serde::{Deserialize, Serialize};
pub use topic::{Permission, Place, Policy, Topic, TopicSettings};

use super::Broker;
use super::ledger::Change;
use crate::store::{ShardId, TopicId};

pub const SHARD: ShardId = 0;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Edit {
    PutTopic(Arc<Topic>),
    PutGroup(Arc<Group>),
    /// At once, so that a group never goes without its retry and dead-letter topics.
    Delete {
        topics: Vec<String>,
        group: Option<String>,
    },
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Catalog {
    topic_ids: HashMap<Box<[u8]>, TopicId>,
    topics: HashMap<TopicId, Arc<Topic>>,
    groups: HashMap<String, Arc<Group>>,
    /// Topics and groups draw their ids from here, and none is used twice.
    next_id: u32,
    /// New queues are dealt to shards in turn, across topics.
    queues_placed: usize,
}

impl Catalog {
    #[inline]
    pub fn topic(&self, name: impl AsRef<[u8]>) -> Option<&Arc<Topic>> {
        self.topics.get(self.topic_ids.get(name.as_ref())?)
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics.get(&id)
    }

    pub fn topics(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.topics.values()
    }

    pub fn group(&self, name: &str) -> Option<&Arc<Group>> {
        self.groups.get(name)
    }

    pub fn apply(&mut self, edit: Edit) {
        match edit {
            Edit::PutTopic(topic) => {
                self.next_id = self.next_id.max(topic.id.0 + 1);
                self.queues_placed += topic.placement.len();
                self.topic_ids.insert(topic.name.as_bytes().into(), topic.id);
                self.queues_placed -=
                    self.topics.insert(topic.id, topic).map_or(0, |before| before.placement.len());
            }
            Edit::PutGroup(group) => {
                self.next_id = self.next_id.max(group.id.0 + 1);
                self.groups.insert(group.name.clone(), group);
            }
            Edit::Delete { topics, group } => {
                for id in topics.iter().filter_map(|name| self.topic_ids.remove(name.as_bytes())) {
                    self.topics.remove(&id);
                }
                group.and_then(|name| self.groups.remove(&name));
            }
        }
    }
}

/// The edits that the first shard has logged and the cores have not been told of.
#[derive(Default)]
pub struct Unpublished {
    edits: RefCell<Vec<Edit>>,
    publishing: Mutex<()>,
}

impl Broker {
    /// Logs what `decide` makes of the newest catalog. When this returns, that and all that it saw
    /// is durable and known on every core.
    async fn edit_catalog(
        self: &Rc<Self>,
        decide: impl FnOnce(&Self, &Catalog) -> Option<Edit> + Send + 'static,
    ) {
        self.on_shard(SHARD, async move |broker, shard| {
            let Unpublished { edits, publishing } = &broker.unpublished;
            let edit = decide(broker, &shard.store.ledger().catalog);
            if let Some(edit) = edit {
                edits.borrow_mut().push(edit.clone());
                shard.store.change(Change::Catalog(edit));
            }
            let _in_order = publishing.lock().await;
            let edits = edits.take();
            if !edits.is_empty() {
                // Shards recover independently, so none may hold a record of something that could be lost.
                shard.store.flush().await;
                broker.on_every_core(async move |broker| broker.adopt(edits)).await;
            }
        })
        .await;
    }

    fn adopt(&self, edits: Vec<Edit>) {
        let has_deletion = edits.iter().any(|edit| matches!(edit, Edit::Delete { .. }));
        edits.into_iter().for_each(|edit| self.catalog.borrow_mut().apply(edit));
        if has_deletion {
            self.forget_deleted();
        }
    }

    /// Gives every core the catalog as recovered, after which its shards can start their own work.
    pub(super) async fn publish_recovered_catalog(self: &Rc<Self>) {
        let catalog = self.shard(SHARD).store.ledger().catalog.clone();
        self.on_every_core(async move |broker| {
            broker.first_new_group.set(GroupId(catalog.next_id));
            broker.catalog.replace(catalog);
            broker.forget_deleted();
            for shard in broker.own_shards() {
                broker.resume_transactions(shard);
                broker.spawn(broker.clone().fire_timers_forever(shard.clone()));
                broker.spawn(broker.clone().check_back_forever(shard.clone()));
                broker.spawn(broker.clone().recollect_claims(shard.clone()));
            }
        })
        .await;
    }

    fn forget_deleted(&self) {
        let catalog = self.catalog.borrow();
        let groups: foldhash::HashSet<_> = catalog.groups.values().map(|group| group.id).collect();
        for shard in self.own_shards() {
            self.abandon_transactions(shard, |topic| !catalog.topics.contains_key(&topic));
            shard.retain(|topic| catalog.topics.contains_key(&topic), |group| groups.contains(&group));
        }
    }
}
