//! What an operator needs to see why a group is not consuming as expected.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::broker::catalog::{Group, names};
use crate::broker::ledger::Seat;
use crate::broker::shard::Shard;
use crate::broker::{Broker, Limited, Refusal};
use crate::store::QueueKey;

/// Clients rebalance at least every 20 s, so a queue is not called unread sooner after a change.
const SETTLING: Duration = Duration::from_secs(25);
const MAX_QUEUES_NAMED: usize = 20;

#[derive(Debug, Serialize, Deserialize)]
pub struct GroupReport {
    /// Each member's client id, and its filter for each topic.
    pub members: Vec<(String, BTreeMap<String, String>)>,
    /// For each topic, the messages that the group has yet to consume.
    pub lag: BTreeMap<String, u64>,
    pub warnings: Vec<String>,
    pub expired_unread: u64,
    /// In messages a second.
    pub rate_limit: Option<u32>,
    /// The offsets of those that have not been sent back.
    pub dead_letters: Range<u64>,
}

impl Broker {
    pub async fn report(self: &Rc<Self>, name: &str) -> Result<GroupReport, Refusal> {
        let (group, roster) = (self.group(name)?, self.roster(name));
        let mut warnings: Vec<_> = roster.warnings().into_iter().collect();
        let should_be_read = self.host.uptime() >= roster.changed_at + SETTLING
            && roster.sharers().all(|member| !member.only_pops);
        for (topic, _) in roster.filters.iter().filter(|(_, filters)| should_be_read && !filters.is_empty()) {
            let Ok(topic) = self.topic(topic).map(|topic| topic.clone()) else { continue };
            let id = group.id;
            let find = async move |shard: &Shard, mut queues: Vec<QueueKey>| {
                queues.retain(|&queue| {
                    shard.readers.reader(Seat { group: id, queue }, shard.host.uptime()).is_none()
                });
                queues
            };
            let mut unread: Vec<_> = self
                .on_shards_of(topic.readable_queues(), find)
                .await
                .iter()
                .flatten()
                .map(|it| it.queue)
                .collect();
            if !unread.is_empty() && !group.popped_topics.contains(&topic.name) {
                unread.sort_unstable();
                let (count, named) = (unread.len(), &unread[..unread.len().min(MAX_QUEUES_NAMED)]);
                warnings
                    .push(format!("no member is reading {count} of the queues of {}: {named:?}", topic.name));
            }
        }
        let retry_topic = names::retry_topic(name);
        if let shelved @ 1.. = self.shelved(&group).await {
            warnings
                .push(format!("set aside until the reader of {retry_topic} wants them: {shelved} messages"));
        }
        if !roster.members.is_empty() && !roster.filters.contains_key(&retry_topic) {
            let (end, read) =
                (self.bounds(&retry_topic, 0).await?.end, self.stored_offset(name, &retry_topic, 0).await?);
            if let unread @ 1.. = end.saturating_sub(read.unwrap_or(0)) {
                warnings.push(format!(
                    "waiting in {retry_topic}, to which no member subscribes: {unread} messages"
                ));
            }
        }
        let (expired_unread, dead_letters) =
            (self.expired_unread(&group).await, self.dead_letters(&group).await);
        let members = roster.members.iter().map(|(_, member)| {
            let filters =
                member.subscriptions.iter().map(|(topic, it)| (topic.clone(), it.filter.expression.clone()));
            (member.client_id.clone(), filters.collect())
        });
        Ok(GroupReport {
            members: members.collect(),
            lag: self.lag(&group).await,
            warnings,
            expired_unread,
            rate_limit: self.rate_limit(Limited::Group(group.id)),
            dead_letters,
        })
    }

    pub(in crate::broker) async fn lag(self: &Rc<Self>, group: &Group) -> BTreeMap<String, u64> {
        let mut lag = BTreeMap::new();
        for name in group.subscriptions.keys() {
            let Ok(topic) = self.topic(name).map(|topic| topic.clone()) else { continue };
            let (id, topic_id, is_lite) = (group.id, topic.id, group.reads_lite_topics_of(name));
            let count = async move |shard: &Shard, mut queues: Vec<QueueKey>| {
                if is_lite {
                    queues = shard.lite_queues(topic_id);
                }
                shard.write_gathered();
                queues.into_iter().map(|queue| shard.unconsumed(Seat { group: id, queue })).sum::<u64>()
            };
            lag.insert(
                name.clone(),
                self.on_shards_of(topic.readable_queues(), count).await.into_iter().sum(),
            );
        }
        lag
    }
}

impl Shard {
    fn unconsumed(&self, seat: Seat) -> u64 {
        let bounds = self.store.bounds(seat.queue);
        let (next, leased) =
            self.with_cursor(seat, |cursor| (cursor.next, cursor.leases.len())).unwrap_or_default();
        bounds.end.saturating_sub(next.max(bounds.start)) + leased as u64
    }
}
