//! Topics and groups. The first shard's log decides, and every core keeps a copy of what is durable.

mod group;
mod groups;
mod listing;
pub mod names;
mod topic;
mod topics;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use async_lock::Mutex;
use foldhash::HashMap;
pub use group::{Backoff, Group, GroupId, GroupSettings, LiteSettings, Subscribed, delay_of_level};
pub use listing::{Journal, Listing};
use serde::{Deserialize, Serialize};
pub use topic::{MAX_QUEUES, Permission, Place, Policy, Topic, TopicSettings};

use super::ledger::Change;
use super::{Broker, Reason, Refusal};
use crate::runtime::Bell;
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
    /// No id below this is given out, as a repair has lost records that may have used them.
    SkipIds(u32),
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
    queues: usize,
    /// The topics with a retention of their own.
    short_lived: BTreeSet<TopicId>,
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

    pub fn short_lived(&self) -> impl Iterator<Item = &Arc<Topic>> {
        self.short_lived.iter().map(|id| &self.topics[id])
    }

    /// How many topics and groups it has.
    pub fn sizes(&self) -> (usize, usize) {
        (self.topics.len(), self.groups.len())
    }

    pub fn next_id(&self) -> u32 {
        self.next_id
    }

    pub fn has_group(&self) -> impl Fn(GroupId) -> bool + use<> {
        let ids: foldhash::HashSet<_> = self.groups.values().map(|group| group.id).collect();
        move |id| ids.contains(&id)
    }

    pub fn group(&self, name: &str) -> Option<&Arc<Group>> {
        self.groups.get(name)
    }

    pub fn apply(&mut self, edit: Edit) {
        match edit {
            Edit::PutTopic(topic) => {
                self.next_id = self.next_id.max(topic.id.0 + 1);
                let added = topic.placement.len()
                    - self.topics.get(&topic.id).map_or(0, |before| before.placement.len());
                (self.queues_placed, self.queues) = (self.queues_placed + added, self.queues + added);
                self.short_lived.remove(&topic.id);
                self.short_lived.extend(topic.policy.retention.map(|_| topic.id));
                self.topic_ids.insert(topic.name.as_bytes().into(), topic.id);
                self.topics.insert(topic.id, topic);
            }
            Edit::SkipIds(first_free) => self.next_id = self.next_id.max(first_free),
            Edit::PutGroup(group) => {
                self.next_id = self.next_id.max(group.id.0 + 1);
                self.groups.insert(group.name.clone(), group);
            }
            Edit::Delete { topics, group } => {
                for id in topics.iter().filter_map(|name| self.topic_ids.remove(name.as_bytes())) {
                    self.queues -= self.topics.remove(&id).map_or(0, |topic| topic.placement.len());
                    self.short_lived.remove(&id);
                }
                group.and_then(|name| self.groups.remove(&name));
            }
        }
    }
}

fn require_room(what: &str, present: usize, added: usize, limit: usize) -> Result<(), Refusal> {
    let remark =
        || format!("a broker has at most {limit} {what}, and this one has {present}; delete some first");
    if added == 0 || present + added <= limit { Ok(()) } else { Err(Reason::NoPermission.because(remark())) }
}

/// The edits that the first shard has logged and the cores have not been told of.
#[derive(Default)]
pub struct Unpublished {
    edits: RefCell<Vec<Edit>>,
    publishing: Mutex<()>,
    received: Bell,
}

impl Unpublished {
    /// For one that came from the master.
    pub fn add_received(&self, edit: Edit) {
        self.edits.borrow_mut().push(edit);
        self.received.ring();
    }
}

impl Broker {
    /// Logs what `decide` makes of the newest catalog. When this returns, that and all that it saw
    /// is durable and known on every core.
    async fn edit_catalog(
        self: &Rc<Self>,
        decide: impl FnOnce(&Self, &Catalog) -> Result<Option<Edit>, Refusal> + Send + 'static,
    ) -> Result<(), Refusal> {
        self.on_shard(SHARD, async move |broker, shard| {
            let edit = decide(broker, &shard.store.ledger().catalog)?;
            if let Some(edit) = edit {
                if let Some(remark) = shard.refuses_sends.get().filter(|_| broker.is_in_office()) {
                    return Err(Reason::Unavailable.because(remark));
                }
                broker.unpublished.edits.borrow_mut().push(edit.clone());
                shard.store.change(Change::Catalog(edit));
            }
            broker.publish_edits().await;
            Ok(())
        })
        .await
    }

    async fn publish_edits(self: &Rc<Self>) {
        let _in_order = self.unpublished.publishing.lock().await;
        let edits = self.unpublished.edits.take();
        if !edits.is_empty() {
            // Shards recover independently, so none may hold a record of something that could be lost.
            self.shard(SHARD).store.flush().await;
            self.on_every_core(async move |broker| broker.adopt(edits)).await;
        }
    }

    pub(super) async fn publish_received_forever(self: Rc<Self>) {
        loop {
            self.unpublished.received.rung().await;
            self.publish_edits().await;
        }
    }

    fn adopt(&self, edits: Vec<Edit>) {
        let has_deletion = edits.iter().any(|edit| matches!(edit, Edit::Delete { .. }));
        if edits.iter().any(|edit| matches!(edit, Edit::PutTopic(topic) if topic.policy.retention.is_some()))
        {
            self.own_shards().for_each(|shard| shard.upkeep.look_again());
        }
        edits.iter().for_each(|edit| self.journal.note(edit));
        edits.into_iter().for_each(|edit| self.catalog.borrow_mut().apply(edit));
        if has_deletion {
            self.forget_deleted();
        }
    }

    /// Gives every core the catalog and the rules as the first shard has them.
    pub(super) async fn publish_catalog(self: &Rc<Self>) {
        let _in_order = self.unpublished.publishing.lock().await;
        let (catalog, _) = (self.shard(SHARD).store.ledger().catalog.clone(), self.unpublished.edits.take());
        // A replica's log may end in a deletion that is never committed, and it then starts again.
        self.on_every_core(async move |broker| {
            broker.catalog.replace(catalog);
            broker.journal.start_afresh();
            broker.forget_deleted();
        })
        .await;
        let rules = Arc::new(self.shard(SHARD).store.ledger().rules.clone());
        self.adopt_rules(rules).await;
    }

    fn forget_deleted(&self) {
        let catalog = self.catalog.borrow();
        // A follower's other shards can be ahead of its first.
        let (has_group, is_news) =
            (catalog.has_group(), |id| self.config.is_replica && id >= catalog.next_id);
        let keeps_topic = |topic: TopicId| is_news(topic.0) || catalog.topics.contains_key(&topic);
        self.meters.retain(keeps_topic, &has_group);
        for shard in self.own_shards() {
            self.abandon_transactions(shard, |topic| !keeps_topic(topic));
            shard.retain(keeps_topic, |group| is_news(group.0) || has_group(group));
        }
    }
}
