//! One attempt of a pop at one shard: first what has come back, then what is new.

use std::num::NonZero;
use std::rc::Rc;
use std::sync::Arc;

use super::{Party, Reader};
use crate::broker::catalog::{Group, Place, Topic};
use crate::broker::cursor::{Cursor, Grant};
use crate::broker::ledger::{Change, Seat};
use crate::broker::members::StartFrom;
use crate::broker::offsets::Start;
use crate::broker::pull::MAX_ROOM;
use crate::broker::scan::{Room, Wants};
use crate::broker::shard::Shard;
use crate::broker::{Broker, MessageType, Reason, Refusal};
use crate::runtime::Millis;
use crate::store::message::Message;
use crate::store::{QueueKey, ShardId};

/// With this many out, a queue lends no new message until some are acknowledged.
pub const MAX_LEASES: usize = 100_000;
/// How soon a pop looks again at an ordered queue whose next message is for another member.
pub(super) const RECHECK: Millis = 1000;

#[derive(Clone)]
pub(super) struct Claim {
    pub topic: Arc<Topic>,
    pub group: Arc<Group>,
    pub party: Party,
    pub queue: Option<u32>,
    pub wants: Wants,
    /// Of the pop's own filter.
    pub fingerprint: u64,
    pub max_messages: usize,
    pub invisible: Millis,
    pub borrower: Option<NonZero<u64>>,
    pub client_drops_old: bool,
    pub starts_at_first: bool,
    pub ordered_attempt: Option<u64>,
    /// Where the pop waits.
    pub core: usize,
}

impl Claim {
    /// Where to look, in turn: each a shard, and one of its queues or any.
    pub fn stops(&self, seed: u64) -> Result<Vec<(ShardId, Option<u32>)>, Refusal> {
        let (topic, only) = (&self.topic, |place: Place| (place.shard, Some(place.key.queue)));
        if let Some(queue) = self.queue {
            return Ok(vec![only(topic.place(queue, topic.settings.read_queues)?)]);
        } else if topic.settings.message_type == MessageType::Priority {
            return Ok(topic.readable_queues().rev().map(only).collect());
        }
        let mut stops: Vec<_> = topic.shards().map(|shard| (shard, None)).collect();
        fastrand::Rng::with_seed(seed).shuffle(&mut stops);
        Ok(stops)
    }
}

pub(super) struct Loan {
    pub records: Vec<u8>,
    pub remaining: u64,
    /// When it is worth trying again without being called. Zero is at once.
    pub retry_at: Millis,
}

/// A loan in the making.
pub(super) struct Lending<'a> {
    pub broker: &'a Rc<Broker>,
    pub shard: &'a Shard,
    pub claim: &'a Claim,
    pub token: Millis,
    pub messages_left: usize,
    pub loan: Loan,
    /// Other pops may now find, or be due, something else.
    has_changed: bool,
    is_at_limit: bool,
}

impl Broker {
    /// The leases are committed when this returns.
    pub(super) async fn lend(
        self: &Rc<Self>,
        shard: &Rc<Shard>,
        claim: &Claim,
        token: Millis,
    ) -> Result<Loan, Refusal> {
        let (topic, party @ Party { group, reader }) = (claim.topic.id, claim.party);
        if let Reader::Subscriber(_) = reader {
            shard.hear_from(topic, party, None)?;
        }
        self.take_stock(shard, topic);
        shard.open_stock(topic, party, claim.topic.placement.len() as u32);
        self.note_interest(shard, topic, party, claim.core);
        let queues = match reader {
            Reader::Ordinary => {
                claim.queue.map_or(0..claim.topic.settings.read_queues, |queue| queue..queue + 1)
            }
            _ => shard.with_lite_table(topic, |table| table.span()).unwrap_or_default(),
        };
        // Starting anywhere keeps a deep queue from starving the rest.
        let first = queues.start + (self.host.random() % queues.len().max(1) as u64) as u32;
        let stocked = [first..queues.end, queues.start..first].into_iter().flat_map(|among| {
            let next = move |from| shard.first_stocked(topic, party, from..among.end);
            std::iter::repeat(())
                .scan(among.start, move |from, ()| next(*from).inspect(|queue| *from = queue + 1))
        });

        let loan = Loan { records: Vec::new(), remaining: 0, retry_at: Millis::MAX };
        let mut lending = Lending {
            broker: self,
            shard,
            claim,
            token,
            messages_left: claim.max_messages,
            loan,
            has_changed: false,
            is_at_limit: false,
        };
        let mut outcome = Ok(());
        for seat in stocked.map(|queue| Seat { group, queue: QueueKey { topic, queue } }) {
            if !shard.counter.busy.borrow_mut().insert(seat) {
                lending.retry_by(token + 1);
                continue;
            }
            outcome = lending.lend_from(seat).await;
            shard.counter.busy.borrow_mut().remove(&seat);
            shard.strike_off_if_empty(party, seat.queue);
            if outcome.is_err() || lending.room().messages == 0 {
                break;
            }
        }
        if lending.has_changed {
            self.call_party(shard, topic, party);
            self.note_interest(shard, topic, party, claim.core);
            shard.store.commit().await;
        }
        if lending.is_at_limit && outcome.is_ok() {
            let remark = format!(
                "{} messages of one shard are on lease, which is all that --memory allows",
                shard.limits.leases
            );
            outcome = Err(Reason::Unavailable.because(remark));
        }
        // What has been leased must be delivered. The fault will show again when nothing else is left.
        if lending.loan.records.is_empty() { outcome.map(|()| lending.loan) } else { Ok(lending.loan) }
    }
}

impl Shard {
    pub(in crate::broker) fn with_cursor<T>(&self, seat: Seat, read: impl FnOnce(&Cursor) -> T) -> Option<T> {
        self.store.ledger().cursors.get(&seat).map(read)
    }

    /// Whether a queue lends nothing new until leases end.
    pub(super) fn is_blocked_by_leases(&self, seat: Seat) -> bool {
        let limit = |cursor: &Cursor| if cursor.ordered_attempt.is_some() { 1 } else { MAX_LEASES };
        self.with_cursor(seat, |cursor| cursor.leases.len() >= limit(cursor)).unwrap_or(false)
    }
}

impl Lending<'_> {
    pub fn room(&self) -> Room {
        let bytes = MAX_ROOM.bytes.saturating_sub(self.loan.records.len());
        Room { messages: if bytes == 0 { 0 } else { self.messages_left }, bytes }
    }

    pub fn retry_by(&mut self, time: Millis) {
        self.loan.retry_at = self.loan.retry_at.min(time);
    }

    pub fn write(&mut self, change: Change) {
        if let (Change::Grant(seat, _), Some(borrower)) = (&change, self.claim.borrower) {
            self.shard.counter.borrowed.borrow_mut().entry(borrower.get()).or_default().insert(*seat);
        }
        self.shard.store.change(change);
        self.has_changed = true;
    }

    pub fn grant(&self, next: u64) -> Grant {
        let (token, &Claim { ordered_attempt, borrower, invisible, .. }) = (self.token, self.claim);
        Grant { token, until: token + invisible, ordered_attempt, borrower, next, ..Grant::default() }
    }

    async fn lend_from(&mut self, seat: Seat) -> Result<(), Refusal> {
        self.shard.write_gathered_if_for(seat);
        if self.shard.with_cursor(seat, |cursor| !cursor.leases.is_empty()) == Some(true) {
            self.lend_again(seat).await?;
        }
        let is_ordered = self.claim.ordered_attempt.is_some();
        let (out, expiry) = self
            .shard
            .with_cursor(seat, |cursor| (cursor.leases.len(), cursor.next_expiry()))
            .unwrap_or_default();
        if out < if is_ordered { 1 } else { MAX_LEASES } {
            self.lend_new(seat, is_ordered).await?;
        }
        if let Some(expiry) = expiry.filter(|_| !is_ordered) {
            self.retry_by(expiry + 1);
        }
        Ok(())
    }

    async fn lend_new(&mut self, seat: Seat, is_ordered: bool) -> Result<(), Refusal> {
        let (shard, claim) = (self.shard, self.claim);
        let stored = shard.with_cursor(seat, |cursor| cursor.next);
        let from = match stored {
            Some(next) => next,
            None => {
                let from = if claim.starts_at_first { StartFrom::First } else { StartFrom::Last };
                let start = Start::of(&claim.group, &claim.topic, seat.queue.queue);
                shard.starting_offset(seat.queue, start, Some(from)).await?.unwrap_or_default()
            }
        };
        let bounds = shard.store.bounds(seat.queue);
        let (from, end) = (from.max(bounds.start), bounds.end);
        if stored.is_some() && from >= end {
            return Ok(());
        } else if shard.store.ledger().leases >= shard.limits.leases {
            // What has come back in other queues can still be lent.
            self.is_at_limit = true;
            return Ok(());
        }
        let scanned = shard.scan(seat.queue, from..end, self.room(), &claim.wants, is_ordered).await?;
        if shard.with_cursor(seat, |cursor| cursor.next) != stored
            || shard.store.bounds(seat.queue).start > from
        {
            // The group was rewound during the read, or what was read has expired.
            self.retry_by(0);
            return Ok(());
        }

        let offsets =
            |records| Message::decode_all(records).map(|message| message.offset).collect::<Vec<_>>();
        let grant = Grant {
            leased: offsets(&scanned.taken),
            left: offsets(&scanned.set_aside),
            ..self.grant(scanned.next)
        };
        self.messages_left -= grant.leased.len();
        self.loan.remaining += end.saturating_sub(scanned.next);
        if stored != Some(scanned.next) {
            self.write(Change::Grant(seat, grant));
        }
        if scanned.is_held_up {
            self.retry_by(self.token + RECHECK);
        } else if scanned.next < end {
            // The scan has used up the room or its time, and the next queue would only add to the wait.
            (self.loan.retry_at, self.messages_left) = (0, 0);
        }
        if self.loan.records.is_empty() {
            self.loan.records = scanned.taken;
        } else {
            self.loan.records.extend_from_slice(&scanned.taken);
        }
        Ok(())
    }
}
