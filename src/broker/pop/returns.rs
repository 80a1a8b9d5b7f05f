//! Messages that have come back from a lease, or were left for another member: lent again, or buried.

use super::lending::{Claim, Lending, RECHECK};
use crate::broker::Refusal;
use crate::broker::cursor::{Cursor, Grant, Lease};
use crate::broker::ledger::{Change, Holder, Seat};
use crate::broker::scan::Verdict;
use crate::runtime::Millis;
use crate::store::message::{MAX_PROPERTIES, Message};
use crate::store::properties::{self, Properties};

/// On its last delivery, the Java consumer acknowledges a message that fails if it is four hours old.
/// One that could be that old by the end of its lease is buried a delivery early instead.
const DROPPED_BY_CLIENT_AT: Millis = 4 * 3600 * 1000;
const FIRST_POP_TIME: &str = "1ST_POP_TIME";

impl Claim {
    fn is_exhausted(&self, lease: &Lease, message: &Message<'_>, now: Millis) -> bool {
        let limit = self.group.settings.retry_limit;
        let could_be_dropped = self.client_drops_old
            && now + self.invisible >= message.born_at.saturating_add(DROPPED_BY_CLIENT_AT);
        lease.deliveries > limit || (lease.deliveries == limit && limit > 0 && could_be_dropped)
    }
}

/// A lease as it was when a pop set out to take it over.
struct Returned {
    offset: u64,
    lease: Lease,
    /// For one that was left for another member, the turn after its own.
    searched_to: Option<u64>,
}

impl Lending<'_> {
    pub(super) async fn lend_again(&mut self, seat: Seat) -> Result<(), Refusal> {
        let (shard, attempt) = (self.shard, self.claim.ordered_attempt);
        let is_repeat = attempt.is_some_and(|id| id != 0)
            && shard.with_cursor(seat, |it| it.ordered_attempt) == Some(attempt);
        for Returned { offset, lease, searched_to } in self.returned(seat, is_repeat) {
            let record = shard.load_held(Holder::Lease(seat, offset)).await?.unwrap_or_default();
            // It may have been acknowledged, extended or rewound meanwhile.
            let next =
                shard.with_cursor(seat, |it| (it.leases.get(&offset) == Some(&lease)).then_some(it.next));
            let Some(next) = next.flatten() else { continue };
            let Some(mut message) = Message::decode(&mut &record[..]) else {
                // A repair could not keep it.
                self.write(Change::Release(seat, vec![offset]));
                continue;
            };
            let failures = lease.deliveries.saturating_sub(is_repeat.into());
            message.reconsumed = message.reconsumed.saturating_add(failures);

            let (grant, release) = (self.grant(next), Change::Release(seat, vec![offset]));
            match self.claim.wants.judge(&message) {
                _ if !is_repeat && self.claim.is_exhausted(&lease, &message, self.token) => {
                    self.broker.bury(&self.claim.group, &[message]).await?;
                    self.write(release);
                }
                Verdict::Take => {
                    self.deliver_again(message, &lease);
                    self.write(Change::Grant(seat, Grant { leased: vec![offset], is_repeat, ..grant }));
                }
                Verdict::SetAside if attempt.is_some() => {
                    self.retry_by(self.token + RECHECK);
                    break;
                }
                Verdict::Skip if attempt.is_some() => self.write(release),
                _ if searched_to.is_some() => {}
                // Someone wanted it once, so it is kept even if that member is not online now.
                _ => self.write(Change::Grant(seat, Grant { left: vec![offset], ..grant })),
            }
            if let Some(turn) = searched_to {
                shard.counter.searched.borrow_mut().insert((seat, self.claim.fingerprint), turn);
            }
            self.retry_by(0);
            if self.room().messages == 0 {
                break;
            }
        }
        Ok(())
    }

    fn returned(&mut self, seat: Seat, is_repeat: bool) -> Vec<Returned> {
        let (ledger, limit, now) = (self.shard.store.ledger(), self.room().messages, self.token);
        let cursor = &ledger.cursors[&seat];
        let returned = |offset, searched_to| Returned { offset, lease: cursor.leases[&offset], searched_to };
        if self.claim.ordered_attempt.is_none() {
            let searched = self.shard.counter.searched.borrow().get(&(seat, self.claim.fingerprint)).copied();
            let left =
                cursor.left_since(searched.unwrap_or(0)).map(|(turn, offset)| returned(offset, Some(turn)));
            return cursor
                .expired(now)
                .map(|offset| returned(offset, None))
                .chain(left)
                .take(limit)
                .collect();
        }
        // An ordered batch comes back whole or not at all.
        let held = cursor.leases.values().filter(|lease| !Cursor::is_left(lease));
        if let Some(until) = held.map(|lease| lease.until).max().filter(|&until| until >= now && !is_repeat) {
            self.loan.retry_at = self.loan.retry_at.min(until + 1);
            return Vec::new();
        }
        cursor.leases.keys().map(|&offset| returned(offset, None)).take(limit).collect()
    }

    fn deliver_again(&mut self, message: Message<'_>, lease: &Lease) {
        let first_popped_at = if lease.deliveries > 0 { lease.first_popped_at } else { self.token };
        let mut properties = Vec::new();
        properties::push_all(&mut properties, message.properties);
        properties::push(&mut properties, FIRST_POP_TIME, first_popped_at.to_string());
        if properties.len() > MAX_PROPERTIES {
            properties = message.properties.0.into();
        }
        Message { properties: Properties(&properties), ..message }.encode(&mut self.loan.records);
        self.messages_left -= 1;
    }
}
