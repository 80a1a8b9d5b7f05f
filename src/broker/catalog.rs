//! Creating and finding topics. The first shard decides, and every core keeps a copy.

use std::cell::Ref;
use std::rc::Rc;
use std::sync::Arc;

use foldhash::HashMap;

use super::ledger::Change;
use super::{Broker, Permission, Reason, Refusal, Topic, TopicSettings, names};
use crate::store::{MAX_SHARDS, ShardId};

pub const SHARD: ShardId = 0;
const MAX_AUTO_CREATED_QUEUES: u32 = 8;

pub type Topics = HashMap<Box<[u8]>, Arc<Topic>>;

#[derive(Clone, Copy, PartialEq)]
enum IfPresent {
    Update,
    Keep,
}

impl Broker {
    /// Let go of the result before the next `await`.
    #[inline]
    pub fn topic(&self, name: impl AsRef<[u8]>) -> Result<Ref<'_, Topic>, Refusal> {
        let name = name.as_ref();
        Ref::filter_map(self.topics.borrow(), |topics| topics.get(name).map(|topic| &**topic)).map_err(|_| {
            let name = String::from_utf8_lossy(name);
            names::check_topic(&name)
                .err()
                .unwrap_or_else(|| Reason::NoTopic.because(format!("there is no topic {name}")))
        })
    }

    /// What a route to `name` says.
    pub fn route(&self, name: &str) -> Option<TopicSettings> {
        if name == names::AUTO_CREATE_TEMPLATE && self.config.auto_create_topics {
            return Some(TopicSettings {
                permission: Permission::ALL,
                ..TopicSettings::with_queues(MAX_AUTO_CREATED_QUEUES)
            });
        }
        self.topic(name).ok().map(|topic| topic.settings.clone())
    }

    /// Creates or updates a topic. It is durable, and known on every core, when this returns.
    pub async fn put_topic(self: &Rc<Self>, name: &str, settings: TopicSettings) -> Result<(), Refusal> {
        if names::is_reserved(name) {
            return Err(Reason::BadParameter.because(format!("the topic name {name} is reserved")));
        }
        self.write_topic(name, settings, IfPresent::Update).await
    }

    /// Creates the topic that a producer is sending to, with up to the `queues` that it asks for.
    pub async fn auto_create_topic(self: &Rc<Self>, name: &str, queues: Option<u32>) -> Result<(), Refusal> {
        if names::is_reserved(name) {
            return Err(
                Reason::NoPermission.because(format!("the topic {name} is reserved and takes no sends"))
            );
        }
        let queues = queues.filter(|_| self.config.auto_create_topics).ok_or_else(|| {
            Reason::NoTopic.because(format!("there is no topic {name}, and it is not created automatically"))
        })?;
        self.write_topic(
            name,
            TopicSettings::with_queues(queues.min(MAX_AUTO_CREATED_QUEUES)),
            IfPresent::Keep,
        )
        .await
    }

    async fn write_topic(
        self: &Rc<Self>,
        name: &str,
        settings: TopicSettings,
        if_present: IfPresent,
    ) -> Result<(), Refusal> {
        names::check_topic(name)?;
        settings.check()?;
        let name = name.to_owned();
        self.on_shard(SHARD, async move |broker, shard| {
            let present = shard.store.ledger().topics.get(&name).cloned();
            let topic = match present {
                Some(topic) if if_present == IfPresent::Keep || topic.settings == settings => topic,
                present => {
                    let topic = Arc::new(broker.revise_topic(name, present.as_deref(), settings));
                    shard.store.change(Change::Topic(topic.clone()));
                    topic
                }
            };
            // Shards recover independently, so none may hold a message of a topic that could be lost.
            shard.store.flush().await;
            broker.publish(vec![topic]).await;
        })
        .await;
        Ok(())
    }

    fn revise_topic(&self, name: String, present: Option<&Topic>, settings: TopicSettings) -> Topic {
        let ledger = self.shard(SHARD).store.ledger();
        let (id, revision, mut placement) = match present {
            Some(topic) => (topic.id, topic.revision + 1, topic.placement.clone()),
            None => (ledger.next_topic_id, 0, Vec::new()),
        };
        // One busy log a core gathers the largest commits, so shards beyond that get no new queues.
        let shards = self.outbox.cores().min(MAX_SHARDS);
        let added = (settings.queues() as usize).saturating_sub(placement.len());
        placement.extend((ledger.queues_placed..).take(added).map(|turn| (turn % shards) as ShardId));
        Topic { id, name, revision, settings, placement }
    }

    pub(super) async fn publish_catalog(self: &Rc<Self>) {
        let topics = self.shard(SHARD).store.ledger().topics.values().cloned().collect();
        self.publish(topics).await;
    }

    async fn publish(self: &Rc<Self>, topics: Vec<Arc<Topic>>) {
        self.on_every_core(async move |broker| {
            let mut known = broker.topics.borrow_mut();
            for topic in topics {
                if known.get(topic.name.as_bytes()).is_none_or(|older| older.revision < topic.revision) {
                    known.insert(topic.name.as_bytes().into(), topic);
                }
            }
        })
        .await;
    }
}
