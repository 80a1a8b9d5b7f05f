//! Finding, creating and deleting topics.

use std::cell::Ref;
use std::rc::Rc;
use std::sync::Arc;

use super::{Catalog, Edit, Permission, Policy, Topic, TopicSettings, names, require_room};
use crate::broker::{Broker, MessageType, Reason, Refusal};
use crate::store::{ARCHIVE, TopicId};

const MAX_AUTO_CREATED_QUEUES: u32 = 8;
const MAX_TOPICS: usize = 200_000;
const MAX_QUEUES_IN_ALL: usize = 10_000_000;

impl TopicSettings {
    /// Of the topic whose route producers borrow for one that is to be created.
    pub fn template() -> Self {
        Self { permission: Permission::ALL, ..Self::with_queues(MAX_AUTO_CREATED_QUEUES) }
    }
}

impl Broker {
    /// Let go of the result before the next `await`.
    #[inline]
    pub fn topic(&self, name: impl AsRef<[u8]>) -> Result<Ref<'_, Arc<Topic>>, Refusal> {
        let name = name.as_ref();
        Ref::filter_map(self.catalog.borrow(), |catalog| catalog.topic(name)).map_err(|_| {
            let name = String::from_utf8_lossy(name);
            let missing = || Reason::NoTopic.because(format!("there is no topic {name}"));
            names::check_topic(&name).err().unwrap_or_else(missing)
        })
    }

    /// In the order of their names.
    pub fn topics(&self) -> Vec<Arc<Topic>> {
        let mut topics: Vec<_> = self.catalog.borrow().topics().cloned().collect();
        topics.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        topics
    }

    /// What a route to `name` says.
    pub fn route(&self, name: &str) -> Option<TopicSettings> {
        if name == names::AUTO_CREATE_TEMPLATE && self.config.auto_create_topics {
            return Some(TopicSettings::template());
        }
        self.catalog.borrow().topic(name).map(|topic| topic.settings.clone())
    }

    /// Creates or updates a topic. It is durable, and known on every core, when this returns.
    pub async fn put_topic(
        self: &Rc<Self>,
        name: &str,
        settings: TopicSettings,
        policy: Policy,
    ) -> Result<(), Refusal> {
        names::check_topic(name)?;
        settings.check()?;
        policy.check(self.config.retention.limit_for(name))?;
        if names::is_reserved(name) {
            return Err(Reason::BadParameter.because(format!("the topic name {name} is reserved")));
        }
        let name = name.to_owned();
        self.edit_catalog(move |broker, catalog| {
            let is_news =
                catalog.topic(&name).is_none_or(|topic| topic.settings != settings || topic.policy != policy);
            is_news.then(|| broker.revise_topic(catalog, name, settings, policy)).transpose()
        })
        .await
    }

    /// Creates the topic that a client is about to use, with up to the `queues` that it asks for.
    pub async fn auto_create_topic(
        self: &Rc<Self>,
        name: &str,
        queues: Option<u32>,
        message_type: MessageType,
    ) -> Result<(), Refusal> {
        if names::is_reserved(name) {
            return Err(
                Reason::NoPermission.because(format!("the topic {name} is reserved and takes no sends"))
            );
        }
        let queues = queues.filter(|_| self.config.auto_create_topics).ok_or_else(|| {
            Reason::NoTopic.because(format!("there is no topic {name}, and it is not created automatically"))
        })?;
        let queues =
            if names::group_of_own(name).is_some() { 1 } else { queues.clamp(1, MAX_AUTO_CREATED_QUEUES) };
        self.create_unless_present(name, TopicSettings { message_type, ..TopicSettings::with_queues(queues) })
            .await
    }

    /// Finds a topic whose name is known to be sound, creating it with one queue if need be.
    pub(in crate::broker) async fn ensure_topic(self: &Rc<Self>, name: &str) -> Result<Arc<Topic>, Refusal> {
        if self.catalog.borrow().topic(name).is_none() {
            self.create_unless_present(name, TopicSettings::with_queues(1)).await?;
        }
        Ok(self.topic(name)?.clone())
    }

    async fn create_unless_present(
        self: &Rc<Self>,
        name: &str,
        settings: TopicSettings,
    ) -> Result<(), Refusal> {
        let name = name.to_owned();
        self.edit_catalog(move |broker, catalog| {
            let is_missing = catalog.topic(&name).is_none();
            is_missing.then(|| broker.revise_topic(catalog, name, settings, Policy::default())).transpose()
        })
        .await
    }

    /// Its messages, keys and offsets go with it. Deleting what is not there succeeds.
    pub async fn delete_topic(self: &Rc<Self>, name: &str) -> Result<(), Refusal> {
        names::check_topic(name)?;
        let name = name.to_owned();
        self.edit_catalog(move |_, catalog| {
            Ok(catalog.topic(&name).map(|_| Edit::Delete { topics: vec![name], group: None }))
        })
        .await
    }

    fn revise_topic(
        &self,
        catalog: &Catalog,
        name: String,
        settings: TopicSettings,
        policy: Policy,
    ) -> Result<Edit, Refusal> {
        let (id, created_at, first_queues, mut placement) = match catalog.topic(&name) {
            Some(topic) => (topic.id, topic.created_at, topic.first_queues, topic.placement.clone()),
            None => (TopicId(catalog.next_id), self.host.now(), settings.queues(), Vec::new()),
        };
        let added = (settings.queues() as usize).saturating_sub(placement.len());
        // A group must always be able to get its own two.
        let is_groups_own =
            names::group_of_own(&name).is_some_and(|group| catalog.group(group).is_some()) && added == 1;
        if !is_groups_own {
            require_room("topics", catalog.topics.len(), placement.is_empty().into(), MAX_TOPICS)?;
            require_room("queues", catalog.queues, added, MAX_QUEUES_IN_ALL)?;
        }
        let shards = if names::is_dead_letters(&name) { &[ARCHIVE] } else { &self.layout.active[..] };
        placement.extend((catalog.queues_placed..).take(added).map(|turn| shards[turn % shards.len()]));
        Ok(Edit::PutTopic(Arc::new(Topic {
            id,
            name,
            created_at,
            settings,
            placement,
            policy,
            first_queues,
        })))
    }
}
