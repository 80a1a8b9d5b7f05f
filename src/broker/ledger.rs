//! What a shard's log holds besides messages and timers. Variants and fields are stored by position, so
//! their order is part of the storage format.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

use super::access::{Limited, Rule, Rules};
use super::catalog::{Catalog, Edit, GroupId};
use super::cursor::{Cursor, Grant, Lease};
use super::lite;
use super::transactions::{Transaction, TransactionKey};
use crate::runtime::Millis;
use crate::store::{self, Parked, Position, QueueKey, TopicId};

/// How many of a shard's last dead letters are remembered, so that burying one again adds nothing.
const BURIALS_REMEMBERED: usize = 4096;

/// A group's place at one queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Seat {
    pub group: GroupId,
    pub queue: QueueKey,
}

/// Names timers that must not fire.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Recall {
    pub due: Millis,
    pub topic: TopicId,
    pub unique_key: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Skip {
    pub seat: Seat,
    pub to: u64,
    pub unread: u64,
}

/// What needs a message for longer than its queue keeps it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Holder {
    Transaction(TransactionKey),
    Lease(Seat, u64),
}

impl Holder {
    /// For one whose message is lost.
    pub fn end(self) -> Change {
        match self {
            Self::Transaction(key) => Change::Decide(key),
            Self::Lease(seat, offset) => Change::Release(seat, vec![offset]),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Change {
    /// First shard only.
    Catalog(Edit),
    /// Everything before each offset has been consumed.
    Offsets(Vec<(Seat, u64)>),
    Rewind(Vec<(Seat, u64)>),
    /// A consumer has followed the rewind, and offsets count again.
    Resume(Seat),
    /// Names the client that holds each queue, or none.
    Lock(Vec<Seat>, Option<String>),
    Grant(Seat, Grant),
    /// Leases have ended, because their messages were acknowledged or buried.
    Release(Seat, Vec<u64>),
    Extend {
        seat: Seat,
        offset: u64,
        token: Millis,
        until: Millis,
        is_uncounted: bool,
    },
    /// The dead letters before this in its group came from these positions.
    Bury(GroupId, Vec<Position>),
    /// Recalls take effect, and those whose time has passed are forgotten.
    Recall {
        added: Vec<Recall>,
        spent_before: Millis,
    },
    /// The message that is parked before this in its group waits for a verdict.
    Begin(TransactionKey, Transaction),
    /// The record before this in its group is the committed message, or the mark of the rollback.
    Decide(TransactionKey),
    /// A producer has been asked about each of these, and is next asked at this time.
    Checked(Vec<TransactionKey>, Millis),
    /// Groups pass over messages that are about to expire.
    Skip(Vec<Skip>),
    /// The message that is parked before this in its group takes the place of the one that was held.
    Keep(Holder, Parked),
    /// The queue is now that of the lite topic with this name.
    OpenLite(QueueKey, Arc<str>),
    CloseLite(TopicId, Vec<u32>),
    /// First shard only.
    Rule(Rule),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Ledger {
    pub catalog: Catalog,
    pub cursors: HashMap<Seat, Cursor>,
    pub locks: HashMap<Seat, String>,
    pub buried: VecDeque<(GroupId, Position)>,
    pub recalls: BTreeSet<Recall>,
    pub transactions: BTreeMap<TransactionKey, Transaction>,
    pub expired_unread: HashMap<GroupId, u64>,
    /// In all the cursors.
    pub leases: usize,
    pub lite: HashMap<TopicId, lite::Table>,
    /// In all those tables.
    pub lite_topics: usize,
    pub rules: Rules,
}

impl Ledger {
    fn revise(&mut self, seat: Seat, revise: impl FnOnce(&mut Cursor)) {
        let cursor = self.cursors.entry(seat).or_default();
        self.leases -= cursor.leases.len();
        revise(cursor);
        self.leases += cursor.leases.len();
    }

    fn revise_lite(&mut self, topic: TopicId, revise: impl FnOnce(&mut lite::Table)) {
        let table = self.lite.entry(topic).or_default();
        self.lite_topics -= table.len();
        revise(table);
        self.lite_topics += table.len();
    }

    /// Drops all that concerns other topics and groups.
    pub fn retain(&mut self, keeps_topic: impl Fn(TopicId) -> bool, keeps_group: impl Fn(GroupId) -> bool) {
        let keeps = |seat: &Seat| keeps_topic(seat.queue.topic) && keeps_group(seat.group);
        self.cursors.retain(|seat, _| keeps(seat));
        self.leases = self.cursors.values().map(|cursor| cursor.leases.len()).sum();
        self.lite.retain(|&topic, _| keeps_topic(topic));
        self.lite_topics = self.lite.values().map(lite::Table::len).sum();
        self.locks.retain(|seat, _| keeps(seat));
        self.transactions.retain(|_, transaction| keeps_topic(transaction.topic()));
        self.expired_unread.retain(|&group, _| keeps_group(group));
        self.rules.quotas.retain(|limited, _| match *limited {
            Limited::Topic(topic) => keeps_topic(topic),
            Limited::Group(group) => keeps_group(group),
        });
    }

    fn lease(&self, seat: Seat, offset: u64) -> Option<&Lease> {
        self.cursors.get(&seat)?.leases.get(&offset)
    }

    /// None if the holder has ended.
    pub fn topic_of(&self, holder: Holder) -> Option<TopicId> {
        match holder {
            Holder::Transaction(key) => self.transactions.get(&key).map(Transaction::topic),
            Holder::Lease(seat, offset) => self.lease(seat, offset).map(|_| seat.queue.topic),
        }
    }

    pub fn parked_for(&self, holder: Holder) -> Option<Parked> {
        match holder {
            Holder::Transaction(key) => self.transactions.get(&key).map(|transaction| transaction.half),
            Holder::Lease(seat, offset) => self.lease(seat, offset)?.kept,
        }
    }

    pub fn parked(&self) -> impl Iterator<Item = (Holder, Parked)> {
        let kept = self.cursors.iter().flat_map(|(&seat, cursor)| {
            cursor
                .leases
                .iter()
                .filter_map(move |(&offset, lease)| Some((Holder::Lease(seat, offset), lease.kept?)))
        });
        self.transactions.iter().map(|(&key, it)| (Holder::Transaction(key), it.half)).chain(kept)
    }
}

impl store::Ledger for Ledger {
    type Change = Change;

    fn apply(&mut self, change: Change) {
        match change {
            Change::Catalog(edit) => self.catalog.apply(edit),
            Change::Rule(rule) => self.rules.apply(rule),
            Change::Offsets(offsets) => {
                offsets.into_iter().for_each(|(seat, offset)| self.revise(seat, |it| it.commit(offset)))
            }
            Change::Rewind(offsets) => {
                offsets.into_iter().for_each(|(seat, offset)| self.revise(seat, |it| it.rewind(offset)))
            }
            Change::Resume(seat) => self.revise(seat, |it| it.is_rewound = false),
            Change::Lock(seats, Some(holder)) => {
                self.locks.extend(seats.into_iter().map(|seat| (seat, holder.clone())))
            }
            Change::Lock(seats, None) => seats.iter().for_each(|seat| drop(self.locks.remove(seat))),
            Change::Grant(seat, grant) => self.revise(seat, |it| it.grant(grant)),
            Change::Release(seat, offsets) => self.revise(seat, |it| it.release(&offsets)),
            Change::Extend { seat, offset, token, until, is_uncounted } => {
                self.revise(seat, |it| it.extend(offset, token, until, is_uncounted))
            }
            Change::Bury(group, origins) => {
                self.buried.extend(origins.into_iter().map(|origin| (group, origin)));
                self.buried.drain(..self.buried.len().saturating_sub(BURIALS_REMEMBERED));
            }
            Change::Recall { added, spent_before } => {
                let first_kept = Recall { due: spent_before, topic: TopicId(0), unique_key: Vec::new() };
                self.recalls = self.recalls.split_off(&first_kept);
                self.recalls.extend(added);
            }
            Change::Begin(key, transaction) => _ = self.transactions.insert(key, transaction),
            Change::Decide(key) => _ = self.transactions.remove(&key),
            Change::Checked(keys, next) => {
                for key in keys {
                    self.transactions
                        .entry(key)
                        .and_modify(|it| (it.checks, it.check_at) = (it.checks + 1, next));
                }
            }
            Change::Skip(skips) => {
                for Skip { seat, to, unread } in skips {
                    self.revise(seat, |it| it.next = it.next.max(to));
                    *self.expired_unread.entry(seat.group).or_default() += unread;
                }
            }
            Change::OpenLite(QueueKey { topic, queue }, name) => {
                self.revise_lite(topic, |table| table.open(queue, name))
            }
            Change::CloseLite(topic, queues) => {
                self.revise_lite(topic, |table| queues.iter().for_each(|&queue| table.close(queue)));
                let closed: HashSet<_> = queues.into_iter().map(|queue| QueueKey { topic, queue }).collect();
                self.cursors.retain(|seat, _| !closed.contains(&seat.queue));
            }
            Change::Keep(Holder::Transaction(key), half) => {
                _ = self.transactions.entry(key).and_modify(|it| it.half = half)
            }
            Change::Keep(Holder::Lease(seat, offset), copy) => self
                .revise(seat, |it| _ = it.leases.entry(offset).and_modify(|lease| lease.kept = Some(copy))),
        }
    }
}
