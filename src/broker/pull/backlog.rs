//! Pulls that a follower can serve, so that a backlog is read from another disk than the master's.

use std::rc::Rc;
use std::sync::Arc;

use super::{Pull, Pulled, Selection, Status};
use crate::broker::catalog::{Group, Place, names};
use crate::broker::ledger::Seat;
use crate::broker::scan::Wants;
use crate::broker::{Broker, Filter, Limited, Permission};

impl Broker {
    /// The filter of a group whose members all have the same. Only then need nothing be set aside.
    pub(super) fn sole_filter(&self, group: &Group, topic: &str) -> Option<Arc<Filter>> {
        let filters = &group.subscriptions.get(topic)?.filters;
        let (language, expression) = filters.first().filter(|_| filters.len() == 1)?;
        self.filter(*language, expression).ok()
    }

    /// Changes nothing, and never waits. None if the pull takes more than that, and so needs the master.
    pub async fn pull_backlog(self: &Rc<Self>, pull: &Pull<'_>) -> Option<Pulled> {
        let (group, offset) = (self.group(pull.group).ok()?, pull.offset.filter(|_| pull.commit.is_none())?);
        let topic = self.topic(pull.topic).ok().filter(|_| !names::is_retry(pull.topic.as_bytes()))?.clone();
        topic
            .require(Permission::READ)
            .and(group.require_consuming(false))
            .and(group.require_consuming(true))
            .ok()?;
        if self.rate_limit(Limited::Group(group.id)).is_some() {
            return None;
        }
        let is_agreed = group.subscriptions.get(pull.topic).is_none_or(|it| it.filters.len() <= 1);
        let filter = match &pull.selection {
            Selection::Given(filter) => is_agreed.then(|| filter.clone())?,
            Selection::Subscribed { .. } => self.sole_filter(&group, pull.topic)?,
        };
        let Place { shard, key } = topic.place(pull.queue, topic.settings.read_queues).ok()?;
        let (seat, room) = (Seat { group: group.id, queue: key }, pull.room());
        self.on_shard(shard, async move |broker, shard| {
            let (bounds, begun) = (shard.store.bounds(key), shard.host.uptime());
            if !shard.store.is_confirmed() || !bounds.contains(&offset) || shard.rewound_to(seat).is_some() {
                return None;
            }
            let scanned =
                shard.scan(key, offset..bounds.end, room, &Wants::alone(filter), false).await.ok()?;
            let status = if scanned.taken.is_empty() { Status::NoMatch } else { Status::Found };
            let is_backlog = shard.store.is_cold(key, scanned.next).await.ok()?;
            broker.note_delivery(key.topic, seat.group, &scanned.taken, begun);
            Some(Pulled { status, next: scanned.next, bounds, records: scanned.taken, is_backlog })
        })
        .await
    }
}
