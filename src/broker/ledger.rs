//! What a shard's log holds besides messages and timers. Variants and fields are stored by position, so
//! their order is part of the storage format.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::catalog::{Catalog, Edit, GroupId};
use super::cursor::{Cursor, Grant};
use super::transactions::{Transaction, TransactionKey};
use crate::runtime::Millis;
use crate::store::{self, Position, QueueKey, TopicId};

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
}

#[derive(Default, Serialize, Deserialize)]
pub struct Ledger {
    pub catalog: Catalog,
    pub cursors: HashMap<Seat, Cursor>,
    pub locks: HashMap<Seat, String>,
    pub buried: VecDeque<(GroupId, Position)>,
    pub recalls: BTreeSet<Recall>,
    pub transactions: BTreeMap<TransactionKey, Transaction>,
}

impl Ledger {
    fn cursor(&mut self, seat: Seat) -> &mut Cursor {
        self.cursors.entry(seat).or_default()
    }
}

impl store::Ledger for Ledger {
    type Change = Change;

    fn apply(&mut self, change: Change) {
        match change {
            Change::Catalog(edit) => self.catalog.apply(edit),
            Change::Offsets(offsets) => {
                offsets.into_iter().for_each(|(seat, offset)| self.cursor(seat).commit(offset))
            }
            Change::Rewind(offsets) => {
                offsets.into_iter().for_each(|(seat, offset)| self.cursor(seat).rewind(offset))
            }
            Change::Resume(seat) => self.cursor(seat).is_rewound = false,
            Change::Lock(seats, Some(holder)) => {
                self.locks.extend(seats.into_iter().map(|seat| (seat, holder.clone())))
            }
            Change::Lock(seats, None) => seats.iter().for_each(|seat| drop(self.locks.remove(seat))),
            Change::Grant(seat, grant) => self.cursor(seat).grant(grant),
            Change::Release(seat, offsets) => self.cursor(seat).release(&offsets),
            Change::Extend { seat, offset, token, until } => self.cursor(seat).extend(offset, token, until),
            Change::Recall { added, spent_before } => {
                let first_kept = Recall { due: spent_before, topic: TopicId(0), unique_key: Vec::new() };
                self.recalls = self.recalls.split_off(&first_kept);
                self.recalls.extend(added);
            }
            Change::Begin(key, transaction) => drop(self.transactions.insert(key, transaction)),
            Change::Decide(key) => drop(self.transactions.remove(&key)),
            Change::Checked(keys, next) => {
                for key in keys {
                    self.transactions
                        .entry(key)
                        .and_modify(|it| (it.checks, it.check_at) = (it.checks + 1, next));
                }
            }
            Change::Bury(group, origins) => {
                self.buried.extend(origins.into_iter().map(|origin| (group, origin)));
                self.buried.drain(..self.buried.len().saturating_sub(BURIALS_REMEMBERED));
            }
        }
    }
}
