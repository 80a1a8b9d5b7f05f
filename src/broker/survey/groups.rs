//! Groups, and how far each has read.

use std::ops::Range;
use std::rc::Rc;

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};

use crate::broker::ledger::Seat;
use crate::broker::members::Roster;
use crate::broker::shard::Shard;
use crate::broker::{Broker, Meter, Refusal, names};
use crate::runtime::Millis;
use crate::store::{self, QueueKey};

const QUEUES_AT_ONCE: usize = 256;

#[derive(Debug, Serialize, Deserialize)]
pub struct GroupSummary {
    pub name: String,
    pub members: usize,
    /// In all its topics.
    pub lag: u64,
    /// Of members that disagree.
    pub warnings: usize,
    pub delivered_per_second: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct TopicProgress {
    pub topic: String,
    pub delivered_per_second: f64,
    pub queues: Vec<Progress>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Progress {
    pub queue: u32,
    pub offsets: Range<u64>,
    /// The first offset that is not consumed.
    pub consumed: u64,
    /// The first that has never been popped. It is `consumed` for a group that pulls.
    pub delivered: u64,
    /// When the message before `consumed` was stored, and the one at it.
    pub last_consumed_at: Option<Millis>,
    pub waiting_since: Option<Millis>,
    /// The client id of the member that pulls it.
    pub reader: Option<String>,
}

/// What a rewind would do in one topic, in messages.
#[derive(Debug, Serialize, Deserialize)]
pub struct Effect {
    pub topic: String,
    pub delivered_again: u64,
    pub skipped: u64,
}

impl Broker {
    /// In `topic`, or else in all that the group has subscribed to but its retries.
    pub async fn preview_rewind(
        self: &Rc<Self>,
        group: &str,
        topic: Option<&str>,
        time: Millis,
    ) -> Result<Vec<Effect>, Refusal> {
        let is_meant = |it: &TopicProgress| topic.is_some() || names::group_of_own(&it.topic).is_none();
        let mut effects = Vec::new();
        for TopicProgress { topic, queues, .. } in
            self.progress(group, topic.as_slice()).await?.into_iter().filter(is_meant)
        {
            let mut effect = Effect { topic, delivered_again: 0, skipped: 0 };
            for some in queues.chunks(QUEUES_AT_ONCE) {
                let targets =
                    try_join_all(some.iter().map(|it| self.offset_at(&effect.topic, it.queue, time))).await?;
                for (Progress { consumed, .. }, target) in some.iter().zip(targets) {
                    effect.delivered_again += consumed.saturating_sub(target);
                    effect.skipped += target.saturating_sub(*consumed);
                }
            }
            effects.push(effect);
        }
        Ok(effects)
    }

    /// In the order of their names, and without the one that tools read as.
    pub async fn group_summaries(self: &Rc<Self>) -> Vec<GroupSummary> {
        let (readings, mut summaries) = (self.readings(None).await, Vec::new());
        for group in self.groups().into_iter().filter(|group| group.name != names::TOOLS) {
            let lag = self.lag(&group).await.values().sum();
            let topics = group.subscriptions.keys().filter_map(|name| Some(self.topic(name).ok()?.id));
            let rates =
                topics.map(|topic| readings.of(Meter::Delivered(topic, group.id)).messages.minute.per_second);
            let roster = self.roster(&group.name);
            summaries.push(GroupSummary {
                name: group.name.clone(),
                members: roster.members.len(),
                warnings: roster.warnings().len(),
                lag,
                delivered_per_second: rates.fold(0.0, |sum, rate| sum + rate),
            });
            self.host.pause().await;
        }
        summaries
    }

    /// In those of `topics` that exist, or else in all that the group has subscribed to.
    pub async fn progress(
        self: &Rc<Self>,
        group: &str,
        topics: &[&str],
    ) -> Result<Vec<TopicProgress>, Refusal> {
        let group = self.group(group)?;
        let subscribed = group.subscriptions.keys().map(String::as_str).filter(|_| topics.is_empty());
        let names: std::collections::BTreeSet<_> = topics.iter().copied().chain(subscribed).collect();
        let (id, roster, mut all) = (group.id, self.roster(&group.name), Vec::new());
        let survey = async move |shard: &Shard, queues: Vec<QueueKey>| {
            let mut each = Vec::new();
            for queue in queues {
                each.push(shard.progress(Seat { group: id, queue }, &roster).await?);
            }
            store::Result::Ok(each)
        };
        for name in names {
            let Ok(topic) = self.topic(name).map(|topic| topic.clone()) else { continue };
            let mut queues = Vec::new();
            for each in self.on_shards_of(topic.readable_queues(), survey.clone()).await {
                queues.extend(each?);
            }
            queues.sort_unstable_by_key(|progress| progress.queue);
            let delivered_per_second =
                self.traffic(Meter::Delivered(topic.id, id)).await.messages.minute.per_second;
            all.push(TopicProgress { topic: name.into(), delivered_per_second, queues });
        }
        Ok(all)
    }
}

impl Shard {
    async fn progress(&self, seat: Seat, roster: &Roster) -> store::Result<Progress> {
        let offsets = self.store.bounds(seat.queue);
        let consumed = self.stored_offset(seat).unwrap_or(0).max(offsets.start);
        let beyond_leases =
            self.with_cursor(seat, |cursor| (!cursor.leases.is_empty()).then_some(cursor.next));
        Ok(Progress {
            queue: seat.queue.queue,
            offsets,
            consumed,
            delivered: beyond_leases.flatten().unwrap_or(consumed),
            last_consumed_at: self.stored_at(seat.queue, consumed.checked_sub(1)).await?,
            waiting_since: self.stored_at(seat.queue, Some(consumed)).await?,
            reader: self
                .readers
                .reader(seat, self.host.uptime())
                .and_then(|it| Some(roster.member(it)?.client_id.clone())),
        })
    }
}
