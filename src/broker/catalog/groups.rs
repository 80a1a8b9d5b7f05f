//! Finding, creating and deleting groups.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use super::{Edit, Group, GroupId, GroupSettings, LiteSettings, Subscribed, Topic, names, require_room};
use crate::broker::{Broker, Language, Reason, Refusal};

const MAX_GROUPS: usize = 50_000;

impl Broker {
    pub fn group(&self, name: &str) -> Result<Arc<Group>, Refusal> {
        self.catalog.borrow().group(name).cloned().ok_or_else(|| {
            let missing = || Reason::NoGroup.because(format!("there is no group {name}"));
            names::check_group(name).err().unwrap_or_else(missing)
        })
    }

    /// In the order of their names.
    pub fn groups(&self) -> Vec<Arc<Group>> {
        self.groups_where(|_| true)
    }

    /// Those that have subscribed to `topic`.
    pub fn groups_of(&self, topic: &str) -> Vec<Arc<Group>> {
        self.groups_where(|group| group.subscriptions.contains_key(topic))
    }

    fn groups_where(&self, is_wanted: impl Fn(&Group) -> bool) -> Vec<Arc<Group>> {
        let mut groups: Vec<_> =
            self.catalog.borrow().groups.values().filter(|it| is_wanted(it)).cloned().collect();
        groups.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        groups
    }

    /// Groups appear on first use.
    pub(in crate::broker) async fn ensure_group(self: &Rc<Self>, name: &str) -> Result<Arc<Group>, Refusal> {
        match self.group(name) {
            Err(refusal) if refusal.reason == Reason::NoGroup => {
                Box::pin(self.revise_group(name, |_| {})).await
            }
            found => found,
        }
    }

    pub async fn put_group(
        self: &Rc<Self>,
        name: &str,
        settings: GroupSettings,
        lite: LiteSettings,
    ) -> Result<(), Refusal> {
        settings.check()?;
        lite.check()?;
        self.revise_group(name, move |group| (group.settings, group.lite) = (settings, lite)).await.map(drop)
    }

    /// Says whether members that ask for an assignment of `topic` pop it or pull it.
    pub async fn set_popping(self: &Rc<Self>, group: &str, topic: &str, pops: bool) -> Result<(), Refusal> {
        names::check_topic(topic)?;
        if names::group_of_retry(topic).is_some() {
            return Err(Reason::NoPermission.because("a retry topic is always pulled"));
        }
        let topic = topic.to_owned();
        let set = move |group: &mut Group| {
            let _ = if pops { group.popped_topics.insert(topic) } else { group.popped_topics.remove(&topic) };
        };
        self.revise_group(group, set).await.map(drop)
    }

    /// Notes a group's first subscription to `topic`, and its members' `filters` if those are given.
    pub(in crate::broker) async fn subscribe(
        self: &Rc<Self>,
        group: &str,
        topic: &str,
        filters: Option<BTreeSet<(Language, String)>>,
    ) -> Result<Arc<Group>, Refusal> {
        let is_noted = |group: &Arc<Group>| {
            group
                .subscriptions
                .get(topic)
                .is_some_and(|noted| filters.as_ref().is_none_or(|now| *now == noted.filters))
        };
        if let Some(group) = self.group(group).ok().filter(is_noted) {
            return Ok(group);
        }
        names::check_topic(topic)?;
        let queues = self.topic(topic).map_or(0, |topic| topic.settings.queues());
        let (topic, first) =
            (topic.to_owned(), Subscribed { at: self.host.now(), queues, filters: BTreeSet::new() });
        Box::pin(self.revise_group(group, move |group| {
            let subscribed = group.subscriptions.entry(topic).or_insert(first);
            filters.into_iter().for_each(|filters| subscribed.filters = filters);
        }))
        .await
    }

    /// Its offsets, locks, leases, retries and dead letters go with it.
    pub async fn delete_group(self: &Rc<Self>, name: &str) -> Result<(), Refusal> {
        names::check_group(name)?;
        let (name, topics) =
            (name.to_owned(), vec![names::retry_topic(name), names::dead_letter_topic(name)]);
        self.edit_catalog(move |_, catalog| {
            Ok(catalog.group(&name).map(|_| Edit::Delete { topics, group: Some(name) }))
        })
        .await
    }

    pub(in crate::broker) async fn retry_topic(self: &Rc<Self>, group: &str) -> Result<Arc<Topic>, Refusal> {
        self.ensure_topic(&names::retry_topic(group)).await
    }

    pub(in crate::broker) async fn revise_group(
        self: &Rc<Self>,
        name: &str,
        revise: impl FnOnce(&mut Group) + Send + 'static,
    ) -> Result<Arc<Group>, Refusal> {
        names::check_group(name)?;
        let owned_name = name.to_owned();
        self.edit_catalog(move |_, catalog| {
            let present = catalog.group(&owned_name).map(|group| &**group);
            require_room("groups", catalog.groups.len(), present.is_none().into(), MAX_GROUPS)?;
            let mut group = present.cloned().unwrap_or_else(|| {
                let (settings, subscriptions, popped_topics, lite) = Default::default();
                Group {
                    id: GroupId(catalog.next_id),
                    name: owned_name,
                    settings,
                    subscriptions,
                    popped_topics,
                    lite,
                }
            });
            revise(&mut group);
            Ok((present != Some(&group)).then(|| Edit::PutGroup(Arc::new(group))))
        })
        .await?;
        self.group(name)
    }
}
