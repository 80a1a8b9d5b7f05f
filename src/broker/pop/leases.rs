//! What becomes of a message on lease: acknowledged, hidden for longer, buried, or taken back.

use std::num::NonZero;
use std::rc::Rc;

use futures_util::future::join_all;

use super::{Popped, check_invisible};
use crate::broker::catalog::Place;
use crate::broker::ledger::{Change, Holder, Seat};
use crate::broker::shard::Shard;
use crate::broker::{Broker, Reason, Refusal, lite, names};
use crate::runtime::Millis;
use crate::store::message::Message;
use crate::store::{QueueKey, ShardId};

/// Time for a borrower that has only lost its connection to acknowledge what it has done.
const AFTER_DEPARTURE: Millis = 1000;
/// Nobody knows whether the last deliveries before a restart arrived, so none is held for longer.
const AFTER_RESTART: Millis = 30_000;

/// Messages of one queue that were popped together.
pub struct Receipts<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub queue: u32,
    pub token: Millis,
}

#[derive(Clone, Copy)]
pub struct Extension {
    pub invisible: Millis,
    /// The delivery does not count towards the group's limit.
    pub is_uncounted: bool,
}

impl Broker {
    /// Ends leases for good. One that has ended already counts as done; a wrong receipt changes nothing.
    pub async fn acknowledge_popped(
        self: &Rc<Self>,
        receipts: Receipts<'_>,
        mut offsets: Vec<u64>,
    ) -> Result<(), Refusal> {
        let ((shard, seat), token) = (self.seat_of(&receipts)?, receipts.token);
        self.on_shard(shard, async move |broker, shard| {
            let mut refusal = None;
            offsets.retain(|&offset| {
                shard.holds_lease(seat, offset, token).map_err(|wrong| refusal = Some(wrong)) == Ok(true)
            });
            broker.end_leases(shard, seat, offsets);
            shard.store.commit().await;
            refusal.map_or(Ok(()), Err)
        })
        .await
    }

    fn end_leases(self: &Rc<Self>, shard: &Shard, seat: Seat, offsets: Vec<u64>) {
        if !offsets.is_empty() {
            let was_blocked = shard.is_blocked_by_leases(seat);
            shard.store.change(Change::Release(seat, offsets));
            if was_blocked {
                self.call_waiting(shard, seat);
            }
        }
    }

    /// Hides a message from now on. Returns the token of the receipt that replaces the old one.
    pub async fn extend_lease(
        self: &Rc<Self>,
        receipts: Receipts<'_>,
        offset: u64,
        Extension { invisible, is_uncounted }: Extension,
    ) -> Result<Millis, Refusal> {
        check_invisible(invisible)?;
        let ((shard, seat), old) = (self.seat_of(&receipts)?, receipts.token);
        self.on_shard(shard, async move |broker, shard| {
            if !shard.holds_lease(seat, offset, old)? {
                return Err(Reason::NoLease.because(format!("offset {offset} has been acknowledged")));
            }
            let now = broker.host.now();
            let token = now.max(old + 1);
            shard.store.change(Change::Extend { seat, offset, token, until: now + invisible, is_uncounted });
            broker.call_waiting(shard, seat);
            shard.store.commit().await;
            Ok(token)
        })
        .await
    }

    /// Makes a dead letter of a message on lease, unless it is done with.
    pub async fn bury_popped(self: &Rc<Self>, receipts: Receipts<'_>, offset: u64) -> Result<(), Refusal> {
        let ((shard, seat), token) = (self.seat_of(&receipts)?, receipts.token);
        let group = self.group(receipts.group)?;
        self.on_shard(shard, async move |broker, shard| {
            if shard.holds_lease(seat, offset, token)? {
                let record = shard.load_held(Holder::Lease(seat, offset)).await?.unwrap_or_default();
                let deliveries =
                    shard.with_cursor(seat, |it| Some(it.leases.get(&offset)?.deliveries)).flatten();
                let failed =
                    Message::decode(&mut &record[..]).zip(deliveries).map(|(message, deliveries)| Message {
                        reconsumed: message.reconsumed.saturating_add(deliveries),
                        ..message
                    });
                broker.bury(&group, failed.as_slice()).await?;
                // A rewind meanwhile has ended the lease.
                broker.end_leases(shard, seat, deliveries.map(|_| offset).into_iter().collect());
            }
            shard.store.commit().await;
            Ok(())
        })
        .await
    }

    /// Takes back the messages of a pop that have not reached the client.
    pub async fn undo_loan(
        self: &Rc<Self>,
        (group, topic): (&str, &str),
        popped: &Popped,
        extension: Extension,
    ) {
        let topic = if popped.are_retries { &names::retry_topic(group) } else { topic };
        let give_back = Message::decode_all(&popped.records).map(|Message { queue, offset, .. }| {
            self.extend_lease(Receipts { group, topic, queue, token: popped.token }, offset, extension)
        });
        // It fails only for a lease that has ended otherwise.
        join_all(give_back).await;
    }

    /// Ends what is lent to a client that has left.
    pub(in crate::broker) async fn take_back_from(self: &Rc<Self>, borrower: NonZero<u64>) {
        self.on_every_core(async move |broker| {
            for shard in broker.own_shards() {
                let seats = shard.counter.borrowed.borrow_mut().remove(&borrower.get());
                for seat in seats.into_iter().flatten() {
                    shard.cut_short(seat, |other| other == borrower, AFTER_DEPARTURE);
                    broker.call_waiting(shard, seat);
                }
            }
        })
        .await;
    }

    fn seat_of(
        &self,
        Receipts { group, topic, queue, .. }: &Receipts<'_>,
    ) -> Result<(ShardId, Seat), Refusal> {
        let topic = self.topic(topic)?;
        let Place { shard, key } = match lite::shard_of(*queue).filter(|&shard| self.has_shard(shard)) {
            Some(shard) => Place { shard, key: QueueKey { topic: topic.id, queue: *queue } },
            None => topic.any_queue(*queue)?,
        };
        Ok((shard, Seat { group: self.group(group)?.id, queue: key }))
    }
}

impl Shard {
    /// False if the message was delivered and is done with.
    fn holds_lease(&self, seat: Seat, offset: u64, token: Millis) -> Result<bool, Refusal> {
        let ledger = self.store.ledger();
        let cursor = ledger.cursors.get(&seat).filter(|cursor| offset < cursor.next);
        match cursor.map(|cursor| cursor.leases.get(&offset)) {
            Some(None) => Ok(false),
            Some(Some(lease)) if lease.token == token && token != 0 => Ok(true),
            _ => Err(Reason::NoLease.because(format!("offset {offset} is not on lease under this receipt"))),
        }
    }

    /// Call this before any client is served.
    pub(in crate::broker) fn forget_borrowers(&self) {
        let ledger = self.store.ledger();
        let seats: Vec<_> =
            ledger.cursors.iter().filter(|(_, it)| !it.leases.is_empty()).map(|(&seat, _)| seat).collect();
        drop(ledger);
        seats.into_iter().for_each(|seat| self.cut_short(seat, |_| true, AFTER_RESTART));
    }

    /// Receipts stay good until the messages are lent again.
    fn cut_short(&self, seat: Seat, is_gone: impl Fn(NonZero<u64>) -> bool, grace: Millis) {
        let changes = self.with_cursor(seat, |cursor| {
            let leases = cursor.leases.iter().filter(|(_, lease)| lease.borrower.is_some_and(&is_gone));
            let cut = leases.map(|(&offset, lease)| {
                let until = lease.until.min(self.host.now() + grace);
                Change::Extend { seat, offset, token: lease.token, until, is_uncounted: false }
            });
            cut.collect::<Vec<_>>()
        });
        changes.into_iter().flatten().for_each(|change| self.store.change(change));
    }
}
