//! POP: the broker lends out messages from any queue, and takes back those that are not acknowledged.
//!
//! A message is delivered again from where it lies. There is no retry topic, so no two groups' retries can mix.

mod counter;
mod lending;
mod lobby;
mod returns;

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub use counter::Counter;
use futures_lite::FutureExt;
use futures_lite::future::poll_once;
pub use lending::MAX_LEASES;
use lending::{Claim, Loan};
pub use lobby::Lobby;

use super::catalog::Place;
use super::filter::fingerprint;
use super::ledger::{Change, Seat};
use super::pull::{MAX_ROOM, MAX_WAIT};
use super::shard::Shard;
use super::{Broker, Filter, Permission, Reason, Refusal};
use crate::runtime::Millis;
use crate::store::ShardId;

/// How far past its wait a pop may go on through messages that it does not want.
const OVERTIME: Duration = Duration::from_secs(1);
const MAX_INVISIBLE: Millis = 12 * 3600 * 1000;

pub struct Pop<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    /// Any, if none is given.
    pub queue: Option<u32>,
    pub max_messages: usize,
    pub invisible: Millis,
    pub filter: Arc<Filter>,
    pub wait: Duration,
    pub starts_at_first: bool,
    pub is_ordered: bool,
    /// An ordered pop that repeats this gets the same messages again.
    pub attempt_id: Option<&'a [u8]>,
}

#[derive(Default)]
pub struct Popped {
    /// With a queue and an offset, this is the receipt for a message.
    pub token: Millis,
    /// Messages in RocketMQ's layout, end to end, those of each queue together.
    pub records: Vec<u8>,
    /// About how many more could be had.
    pub remaining: u64,
}

/// Messages of one queue that were popped together.
pub struct Receipts<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub queue: u32,
    pub token: Millis,
}

fn check_invisible(invisible: Millis) -> Result<(), Refusal> {
    let remark = || format!("an invisible time of {invisible} ms is over the limit of 12 hours");
    if invisible <= MAX_INVISIBLE { Ok(()) } else { Err(Reason::BadParameter.because(remark())) }
}

impl Broker {
    /// Each attempt first waits for a `turn`, by which the caller bounds the replies that it must hold.
    pub async fn pop<Turn>(
        self: &Rc<Self>,
        pop: Pop<'_>,
        turn: impl AsyncFn() -> Result<Turn, Refusal>,
    ) -> Result<Popped, Refusal> {
        check_invisible(pop.invisible)?;
        let (topic, deadline) = (self.topic(pop.topic)?.id, self.host.uptime() + pop.wait.min(MAX_WAIT));
        let group = self.subscribe(pop.group, pop.topic, None).await?.id;
        let mut place = None;
        loop {
            let held = match poll_once(turn()).await {
                Some(held) => held?,
                None => {
                    // A client that is slow to read must not hold up the line.
                    place = None;
                    turn().await?
                }
            };
            // In line before it looks, it cannot miss what comes in between.
            let place = place
                .get_or_insert_with(|| self.lobby.enter((topic, group), (pop.queue, pop.filter.fingerprint)));
            let claim = self.claim(&pop)?;
            let mut retry_at = Millis::MAX;
            for (shard, queue) in claim.stops(self.host.random())? {
                let (claim, token) = (Claim { queue, ..claim.clone() }, self.host.now());
                let lend =
                    async move |broker: &Rc<Self>, shard: &Rc<Shard>| broker.lend(shard, &claim, token).await;
                let Loan { records, remaining, retry_at: there } = self.on_shard(shard, lend).await?;
                if !records.is_empty() {
                    return Ok(Popped { token, records, remaining });
                }
                retry_at = retry_at.min(there);
            }
            drop(held);

            let (left, now) = (deadline.saturating_sub(self.host.uptime()), self.host.now());
            if retry_at == 0 && self.host.uptime() < deadline + OVERTIME {
                self.host.pause().await;
            } else if left.is_zero() {
                return Ok(Popped { token: now, ..Popped::default() });
            } else {
                place
                    .called
                    .rung()
                    .or(self.host.sleep(left.min(Duration::from_millis(retry_at.saturating_sub(now).max(1)))))
                    .await;
            }
        }
    }

    fn claim(&self, pop: &Pop<'_>) -> Result<Claim, Refusal> {
        let (topic, group) = (self.topic(pop.topic)?.clone(), self.group(pop.group)?);
        topic.require(Permission::READ)?;
        group.require_consuming(false)?;
        let attempt = pop.attempt_id.map_or(0, fingerprint);
        Ok(Claim {
            wants: self.wants(&group, &self.roster(pop.group), pop.topic, pop.filter.clone()),
            fingerprint: pop.filter.fingerprint,
            ordered_attempt: (pop.is_ordered || group.settings.is_ordered).then_some(attempt),
            max_messages: pop.max_messages.clamp(1, MAX_ROOM.messages),
            queue: pop.queue,
            invisible: pop.invisible,
            starts_at_first: pop.starts_at_first,
            core: self.outbox.core(),
            topic,
            group,
        })
    }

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
            if !offsets.is_empty() {
                let was_blocked = shard.is_blocked_by_leases(seat);
                shard.store.change(Change::Release(seat, offsets));
                if was_blocked {
                    broker.call_waiting(shard, seat.queue.topic, seat.group);
                }
            }
            shard.store.commit().await;
            refusal.map_or(Ok(()), Err)
        })
        .await
    }

    /// Hides a message for `invisible` from now. Returns the token of the receipt that replaces the old one.
    pub async fn extend_lease(
        self: &Rc<Self>,
        receipts: Receipts<'_>,
        offset: u64,
        invisible: Millis,
    ) -> Result<Millis, Refusal> {
        check_invisible(invisible)?;
        let ((shard, seat), old) = (self.seat_of(&receipts)?, receipts.token);
        self.on_shard(shard, async move |broker, shard| {
            if !shard.holds_lease(seat, offset, old)? {
                return Err(Reason::NoLease.because(format!("offset {offset} has been acknowledged")));
            }
            let now = broker.host.now();
            let token = now.max(old + 1);
            shard.store.change(Change::Extend { seat, offset, token, until: now + invisible });
            broker.call_waiting(shard, seat.queue.topic, seat.group);
            shard.store.commit().await;
            Ok(token)
        })
        .await
    }

    fn seat_of(&self, receipts: &Receipts<'_>) -> Result<(ShardId, Seat), Refusal> {
        let Place { shard, key } = self.topic(receipts.topic)?.any_queue(receipts.queue)?;
        Ok((shard, Seat { group: self.group(receipts.group)?.id, queue: key }))
    }
}

impl Shard {
    /// False if the message was delivered and is done with.
    fn holds_lease(&self, seat: Seat, offset: u64, token: Millis) -> Result<bool, Refusal> {
        let ledger = self.store.ledger();
        match ledger
            .cursors
            .get(&seat)
            .filter(|cursor| offset < cursor.next)
            .map(|cursor| cursor.leases.get(&offset))
        {
            Some(None) => Ok(false),
            Some(Some(lease)) if lease.token == token && token != 0 => Ok(true),
            _ => Err(Reason::NoLease.because(format!("offset {offset} is not on lease under this receipt"))),
        }
    }
}
