//! Which clients want which of a shard's lite topics. It is in memory alone: clients repeat it every 30 s.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use crate::broker::catalog::GroupId;
use crate::broker::pop::Party;
use crate::broker::shard::Shard;
use crate::broker::{Link, Reason, Refusal};
use crate::store::{QueueKey, TopicId};

const SILENT_FOR: Duration = Duration::from_secs(180);

type Parties = SmallVec<[Party; 1]>;

#[derive(Default)]
struct Subscriber {
    names: HashSet<Arc<str>>,
    /// Where it last changed them.
    link: Option<Link>,
    heard_at: Duration,
}

#[derive(Default)]
pub struct Subscribers {
    by_party: RefCell<HashMap<(TopicId, Party), Subscriber>>,
    by_name: RefCell<HashMap<(TopicId, Arc<str>), Parties>>,
    subscriptions: Cell<usize>,
}

impl Shard {
    fn require_room_to_subscribe(&self) -> Result<(), Refusal> {
        let (Subscribers { by_party, subscriptions, .. }, limit) =
            (&self.subscribers, self.limits.lite_topics);
        let remark =
            || format!("one shard has {limit} lite subscriptions, which is all that --memory allows");
        let has_room = by_party.borrow().len() + subscriptions.get() < limit;
        if has_room { Ok(()) } else { Err(Reason::TooManySubscriptions.because(remark())) }
    }

    /// Notes that a subscriber is alive, and at `link` if that is given.
    pub(in crate::broker) fn hear_from(
        &self,
        topic: TopicId,
        party: Party,
        link: Option<Link>,
    ) -> Result<(), Refusal> {
        if !self.subscribers.by_party.borrow().contains_key(&(topic, party)) {
            self.require_room_to_subscribe()?;
        }
        let mut by_party = self.subscribers.by_party.borrow_mut();
        let subscriber = by_party.entry((topic, party)).or_default();
        (subscriber.heard_at, subscriber.link) = (self.host.uptime(), link.or(subscriber.link));
        Ok(())
    }

    pub(super) fn subscribed_names(&self, topic: TopicId, party: Party) -> HashSet<Arc<str>> {
        self.subscribers.by_party.borrow().get(&(topic, party)).map(|it| it.names.clone()).unwrap_or_default()
    }

    pub(super) fn subscription_count(&self, topic: TopicId, party: Party) -> usize {
        self.subscribers.by_party.borrow().get(&(topic, party)).map_or(0, |it| it.names.len())
    }

    pub(super) fn link_of(&self, topic: TopicId, party: Party) -> Option<Link> {
        self.subscribers.by_party.borrow().get(&(topic, party))?.link
    }

    pub(super) fn subscribers_to(&self, topic: TopicId, name: &Arc<str>) -> Parties {
        self.subscribers.by_name.borrow().get(&(topic, name.clone())).cloned().unwrap_or_default()
    }

    pub(in crate::broker) fn subscribers_of(&self, QueueKey { topic, queue }: QueueKey) -> Parties {
        let of = |table: &super::Table| Some(self.subscribers_to(topic, table.name(queue)?));
        self.with_lite_table(topic, of).flatten().unwrap_or_default()
    }

    /// The party must have been heard from.
    pub(super) fn add_subscription(
        &self,
        topic: TopicId,
        party: Party,
        name: &Arc<str>,
    ) -> Result<(), Refusal> {
        if self.subscribers_to(topic, name).contains(&party) {
            return Ok(());
        }
        self.require_room_to_subscribe()?;
        let Subscribers { by_party, by_name, subscriptions } = &self.subscribers;
        by_party.borrow_mut().entry((topic, party)).or_default().names.insert(name.clone());
        by_name.borrow_mut().entry((topic, name.clone())).or_default().push(party);
        subscriptions.update(|count| count + 1);
        self.lite_queue(topic, name).into_iter().for_each(|queue| self.store.wake(queue));
        Ok(())
    }

    /// Says whether there was one.
    pub(super) fn remove_subscription(&self, topic: TopicId, party: Party, name: &Arc<str>) -> bool {
        let Subscribers { by_party, by_name, subscriptions } = &self.subscribers;
        if !by_party.borrow_mut().get_mut(&(topic, party)).is_some_and(|it| it.names.remove(name)) {
            return false;
        }
        let (mut by_name, key) = (by_name.borrow_mut(), (topic, name.clone()));
        let parties = by_name.entry(key.clone()).or_default();
        parties.retain(|other| *other != party);
        if parties.is_empty() {
            by_name.remove(&key);
        }
        subscriptions.update(|count| count - 1);
        self.lite_queue(topic, name).into_iter().for_each(|queue| self.strike_off(party, queue));
        true
    }

    pub(super) fn forget_silent_subscribers(&self) {
        self.forget_subscribers(|_, _, heard_at| heard_at + SILENT_FOR <= self.host.uptime());
    }

    pub(in crate::broker) fn forget_subscribers(&self, is_gone: impl Fn(TopicId, GroupId, Duration) -> bool) {
        let by_party = self.subscribers.by_party.borrow();
        let gone = by_party.iter().filter(|((topic, party), it)| is_gone(*topic, party.group, it.heard_at));
        let gone: Vec<_> = gone.map(|(&key, _)| key).collect();
        drop(by_party);
        for (topic, party) in gone {
            self.subscribed_names(topic, party)
                .iter()
                .for_each(|name| _ = self.remove_subscription(topic, party, name));
            self.subscribers.by_party.borrow_mut().remove(&(topic, party));
            self.counter.forget(topic, party);
        }
    }
}
