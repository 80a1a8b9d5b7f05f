//! What has become of one message in each group, and so why it has not been consumed.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use crate::broker::catalog::{Group, Place, names};
use crate::broker::cursor::Cursor;
use crate::broker::ledger::Seat;
use crate::broker::offsets::Start;
use crate::broker::shard::Shard;
use crate::broker::{Broker, KeyQuery, Refusal, Topic};
use crate::runtime::Millis;
use crate::store::Position;
use crate::store::message::Message;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum Fate {
    /// Each member of a group that broadcasts keeps its own place, as does the reader of a lite topic.
    Untracked,
    /// No filter of the group, as they are now, wants it.
    Filtered,
    /// The group's first subscription came after it.
    BeforeStart,
    /// The group has not got past it, and has yet to consume so many of its queue first.
    Waiting {
        behind: u64,
        members: usize,
    },
    Leased {
        deliveries: u32,
        until: Millis,
    },
    RetryDue {
        failures: u32,
        at: Millis,
    },
    /// In the group's retry queue.
    Retrying {
        failures: u32,
    },
    DeadLetter {
        failures: u32,
    },
    /// Or passed over by a rewind.
    Consumed {
        doubt: Option<Doubt>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Doubt {
    /// The group may have started after it.
    OlderThanSubscription,
    /// A retry may be among those that were not looked through.
    TooManyTimers,
}

/// The last copy of a message in one of a group's own topics.
struct Copy {
    failures: u32,
    is_unread: bool,
}

impl Broker {
    /// By the names of the groups that have subscribed to its topic.
    pub async fn fates(self: &Rc<Self>, position: Position) -> Result<Vec<(String, Fate)>, Refusal> {
        let record = self.message_at(position).await?;
        let message = Message::decode(&mut &record[..]).expect("it was checked");
        let (topic, mut fates) = (self.topic(message.topic)?.clone(), Vec::new());
        for group in self.groups_of(&topic.name) {
            fates.push((group.name.clone(), self.fate(&group, &topic, &message).await?));
        }
        Ok(fates)
    }

    async fn fate(
        self: &Rc<Self>,
        group: &Group,
        topic: &Topic,
        message: &Message<'_>,
    ) -> Result<Fate, Refusal> {
        let (roster, filters) = (self.roster(&group.name), &group.subscriptions[&topic.name].filters);
        let wants =
            |(language, text): &(_, String)| self.filter(*language, text).is_ok_and(|it| it.matches(message));
        let broadcasts = !roster.members.is_empty() && roster.sharers().next().is_none();
        if broadcasts || group.reads_lite_topics_of(&topic.name) {
            return Ok(Fate::Untracked);
        } else if !filters.is_empty() && !filters.iter().any(wants) {
            return Ok(Fate::Filtered);
        }
        let Place { shard, key } = topic.any_queue(message.queue)?;
        let (seat, offset, members) =
            (Seat { group: group.id, queue: key }, message.offset, roster.members.len());
        let start = Start::of(group, topic, message.queue);
        let from = roster.sharers().next().map(|member| member.start_from);
        let in_queue = self.on_shard(shard, async move |_, shard| {
            let waiting = |next: u64| Fate::Waiting { behind: offset.saturating_sub(next), members };
            let lease = shard.with_cursor(seat, |cursor| cursor.leases.get(&offset).copied()).flatten();
            let popped = shard
                .with_cursor(seat, |cursor| (!cursor.leases.is_empty()).then_some(cursor.next))
                .flatten();
            crate::store::Result::Ok(match (lease, popped.or(shard.stored_offset(seat))) {
                (Some(lease), _) if Cursor::is_left(&lease) || lease.until <= shard.host.now() => {
                    Some(waiting(offset))
                }
                (Some(lease), _) => Some(Fate::Leased { deliveries: lease.deliveries, until: lease.until }),
                (None, Some(next)) => {
                    (next <= offset).then(|| waiting(next.max(shard.store.bounds(key).start)))
                }
                (None, None) => match shard.starting_offset(key, start, from).await? {
                    Some(first) if first > offset => Some(Fate::BeforeStart),
                    first => Some(waiting(first.unwrap_or(shard.store.bounds(key).start))),
                },
            })
        });
        match in_queue.await? {
            Some(fate) => Ok(fate),
            None => {
                let doubt = start.may_pass_over(message.stored_at).then_some(Doubt::OlderThanSubscription);
                self.later_fate(group, message, doubt).await
            }
        }
    }

    /// Of a message that the group has got past. It is looked for in the order in which it travels, so that it
    /// cannot slip through by moving on meanwhile.
    async fn later_fate(
        self: &Rc<Self>,
        group: &Group,
        message: &Message<'_>,
        mut doubt: Option<Doubt>,
    ) -> Result<Fate, Refusal> {
        let retries = names::retry_topic(&group.name);
        if let Ok(Place { shard, key }) = self.topic(&retries).map(|topic| topic.first_queue()) {
            let id = message.unique_key().to_vec();
            let look = async move |_: &Rc<Self>, shard: &Rc<Shard>| {
                let mut found = None;
                let seen_until = shard.look_ahead(|at, topic, copy| {
                    if topic == key.topic && copy.unique_key() == id {
                        found = Some(Fate::RetryDue { failures: copy.reconsumed, at });
                    }
                });
                seen_until.await.map(|seen_until| (found, seen_until))
            };
            match self.on_shard(shard, look).await? {
                (Some(fate), _) => return Ok(fate),
                (None, Millis::MAX) => {}
                (None, _) => doubt = Some(Doubt::TooManyTimers),
            }
        }
        let retry = self.last_copy(&retries, message, self.stored_offset(&group.name, &retries, 0)).await?;
        let letters = names::dead_letter_topic(&group.name);
        let letter =
            self.last_copy(&letters, message, async { Ok(Some(self.dead_letters(group).await.start)) });
        Ok(match (letter.await?, retry) {
            (Some(Copy { failures, is_unread: true }), _) => Fate::DeadLetter { failures },
            (_, Some(Copy { failures, is_unread: true })) => Fate::Retrying { failures },
            _ => Fate::Consumed { doubt },
        })
    }

    async fn last_copy(
        self: &Rc<Self>,
        topic: &str,
        message: &Message<'_>,
        first_unread: impl Future<Output = Result<Option<u64>, Refusal>>,
    ) -> Result<Option<Copy>, Refusal> {
        if self.topic(topic).is_err() {
            return Ok(None);
        }
        let (key, times) = (message.unique_key().into(), message.stored_at..=self.host.now());
        let records = self.find_by_key(topic, KeyQuery { key, is_unique_key: true, times, limit: 1 }).await?;
        let first_unread = first_unread.await?.unwrap_or(0);
        let last = Message::decode_all(&records).last();
        Ok(last.map(|copy| Copy { failures: copy.reconsumed, is_unread: copy.offset >= first_unread }))
    }
}
