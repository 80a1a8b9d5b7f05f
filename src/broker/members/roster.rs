//! The members of one group at one moment, each with its own subscriptions.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::Link;
use crate::broker::Filter;
use crate::store::message::Message;

/// Where a member wants to start when its group has no stored offset.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StartFrom {
    Last,
    First,
    Time,
}

#[derive(Clone, Debug)]
pub struct Subscription {
    pub filter: Arc<Filter>,
    /// Zero for a consumer that names its filter anew with each pull.
    pub version: i64,
}

impl PartialEq for Subscription {
    fn eq(&self, other: &Self) -> bool {
        (self.filter.fingerprint, self.version) == (other.filter.fingerprint, other.version)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub client_id: String,
    pub is_broadcast: bool,
    /// It takes from every queue, and has no share of them.
    pub only_pops: bool,
    /// Its library hands it messages as they come, and commits for it.
    pub is_pushed: bool,
    pub start_from: StartFrom,
    /// By topic.
    pub subscriptions: BTreeMap<String, Subscription>,
}

impl Member {
    fn divides(&self) -> bool {
        !self.is_broadcast && !self.only_pops
    }

    fn has_same_topics_as(&self, other: &Self) -> bool {
        self.subscriptions.keys().eq(other.subscriptions.keys())
    }

    pub fn wants(&self, topic: &str, message: &Message<'_>) -> bool {
        self.subscriptions.get(topic).is_some_and(|subscription| subscription.filter.matches(message))
    }
}

#[derive(Debug, Default)]
pub struct Roster {
    pub members: Vec<(Link, Arc<Member>)>,
    /// For each topic that anyone subscribes to, the distinct filters of those who share its queues.
    pub filters: BTreeMap<String, Vec<Arc<Filter>>>,
    /// Whether two members may each take the same queue for theirs.
    pub is_split: bool,
    pub changed_at: Duration,
}

impl Roster {
    pub fn member(&self, link: Link) -> Option<&Arc<Member>> {
        self.members.iter().find(|(other, _)| *other == link).map(|(_, member)| member)
    }

    /// The members that share the messages among them.
    pub fn sharers(&self) -> impl Iterator<Item = &Member> + Clone {
        self.members.iter().map(|(_, member)| &**member).filter(|member| !member.is_broadcast)
    }

    /// Those of them that divide the queues.
    pub fn dividers(&self) -> impl Iterator<Item = &Member> + Clone {
        self.sharers().filter(|member| member.divides())
    }

    /// Whether each queue of `topic` has one reader, who wants all that any member does.
    pub fn is_of_one_mind(&self, topic: &str) -> bool {
        !self.is_split && self.filters.get(topic).is_some_and(|filters| filters.len() == 1)
    }

    /// The roster with `member` at `link`, unless that is no change.
    pub(super) fn with(&self, link: Link, member: Option<Member>, now: Duration) -> Option<Self> {
        if self.member(link).map(|present| &**present) == member.as_ref() {
            return None;
        }
        let others = self.members.iter().filter(|(other, _)| *other != link).cloned();
        let members = others.chain(member.map(|member| (link, Arc::new(member)))).collect();
        let mut roster = Self { members, changed_at: now, ..Self::default() };
        for (_, member) in &roster.members {
            for (topic, Subscription { filter, version }) in &member.subscriptions {
                let filters = roster.filters.entry(topic.clone()).or_default();
                if !member.is_broadcast
                    && *version != 0
                    && filters.iter().all(|it| it.fingerprint != filter.fingerprint)
                {
                    filters.push(filter.clone());
                }
            }
        }
        let first = roster.dividers().next();
        let differs = |member: &Member| first.is_some_and(|first| !first.has_same_topics_as(member));
        roster.is_split = roster.dividers().any(differs) || !roster.duplicate_ids().is_empty();
        Some(roster)
    }

    pub(super) fn has_same_readers_as(&self, other: &Self) -> bool {
        let is_there = |(link, member): &(Link, Arc<Member>)| {
            other.member(*link).is_some_and(|it| it.has_same_topics_as(member))
        };
        self.members.len() == other.members.len() && self.members.iter().all(is_there)
    }

    /// The ids among which the member at `link` should divide the queues of its topics.
    ///
    /// Clients use one list for all their topics, and would leave queues to a member that does not read
    /// them. So each is told only of those with its own topics, and each such set covers every queue.
    pub fn peers_of(&self, link: Link) -> BTreeSet<&str> {
        let asker = self.member(link);
        let is_peer = |member: &Member| {
            asker.is_none_or(|asker| {
                asker.is_broadcast == member.is_broadcast
                    && !member.only_pops
                    && asker.has_same_topics_as(member)
            })
        };
        self.members
            .iter()
            .filter(|(_, member)| is_peer(member))
            .map(|(_, member)| &*member.client_id)
            .collect()
    }

    fn duplicate_ids(&self) -> BTreeSet<&str> {
        let mut seen = BTreeSet::new();
        let direct = self.members.iter().filter(|(link, it)| !link.is_forwarded && it.divides());
        direct.map(|(_, member)| &*member.client_id).filter(|id| !seen.insert(*id)).collect()
    }

    /// What an operator should know. Client ids and filters are quoted, as they are users' text.
    pub fn warnings(&self) -> BTreeSet<String> {
        let duplicates =
            self.duplicate_ids().into_iter().map(|id| format!("several members have the client id {id:?}"));
        let mut warnings: BTreeSet<_> = duplicates.collect();
        for (topic, filters) in &self.filters {
            let reader_with = |filter: &Filter| {
                let has_it = |member: &&Member| {
                    member
                        .subscriptions
                        .get(topic)
                        .is_some_and(|it| it.filter.fingerprint == filter.fingerprint)
                };
                self.sharers().find(has_it).map_or("", |member| &member.client_id)
            };
            let [first, rest @ ..] = &filters[..] else { continue };
            let one = reader_with(first);
            for other in rest {
                let (ours, theirs, another) = (&first.expression, &other.expression, reader_with(other));
                warnings
                    .insert(format!("{one:?} filters {topic} by {ours:?}, but {another:?} by {theirs:?}"));
            }
            if let Some(Member { client_id, .. }) =
                self.sharers().find(|member| !member.subscriptions.contains_key(topic))
            {
                warnings.insert(format!("{one:?} subscribes to {topic}, but {client_id:?} does not"));
            }
        }
        warnings
    }
}
