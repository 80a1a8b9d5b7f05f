//! How far a group has got in one queue, and which of its messages are out on lease.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZero;

use serde::{Deserialize, Serialize};

use crate::runtime::Millis;
use crate::store::Parked;

/// A message that is left for another member "expires" from here on, in the order of leaving.
const LEFT: Millis = 1 << 63;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    /// The pop time in the holder's receipt handle, or zero if nobody holds it.
    pub token: Millis,
    pub until: Millis,
    pub deliveries: u32,
    pub first_popped_at: Millis,
    /// A copy of the message, once it has expired from its queue.
    pub kept: Option<Parked>,
    /// Stands for the connection with which the lease ends early.
    pub borrower: Option<NonZero<u64>>,
}

/// The outcome of one pop at one queue.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Grant {
    pub token: Millis,
    pub until: Millis,
    /// Set for an ordered pop, to the hash of its attempt id or to zero.
    pub ordered_attempt: Option<u64>,
    /// Whether the same delivery is made again, because its reply was lost.
    pub is_repeat: bool,
    pub leased: Vec<u64>,
    /// Wanted by another member.
    pub left: Vec<u64>,
    pub next: u64,
    pub borrower: Option<NonZero<u64>>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Cursor {
    /// Everything from here on is still to be delivered.
    pub next: u64,
    /// Until a consumer has followed the rewind, the offsets that it reports are stale.
    pub is_rewound: bool,
    pub ordered_attempt: Option<u64>,
    pub leases: BTreeMap<u64, Lease>,
    by_expiry: BTreeSet<(Millis, u64)>,
    times_left: u64,
}

impl Cursor {
    /// The first offset that is not consumed.
    pub fn committed(&self) -> u64 {
        self.leases.keys().next().map_or(self.next, |&first| first)
    }

    /// Earliest first.
    pub fn expired(&self, now: Millis) -> impl Iterator<Item = u64> {
        self.by_expiry.range(..(now, 0)).map(|&(_, offset)| offset)
    }

    pub fn next_expiry(&self) -> Option<Millis> {
        self.by_expiry.first().map(|&(until, _)| until).filter(|&until| until < LEFT)
    }

    /// The messages that were left for others from turn `from` on, each with the turn after its own.
    pub fn left_since(&self, from: u64) -> impl Iterator<Item = (u64, u64)> {
        self.by_expiry.range((LEFT + from, 0)..).map(|&(turn, offset)| (turn - LEFT + 1, offset))
    }

    pub fn is_left(lease: &Lease) -> bool {
        lease.until >= LEFT
    }

    pub fn commit(&mut self, offset: u64) {
        if !self.is_rewound {
            *self = Self { next: offset, times_left: self.times_left, ..Self::default() };
        }
    }

    pub fn rewind(&mut self, offset: u64) {
        *self = Self { next: offset, is_rewound: true, times_left: self.times_left, ..Self::default() };
    }

    pub fn grant(
        &mut self,
        Grant { token, until, ordered_attempt, is_repeat, leased, left, next, borrower }: Grant,
    ) {
        for offset in leased {
            self.revise(offset, |lease| Lease {
                token,
                until,
                borrower,
                deliveries: lease.deliveries.saturating_add((!is_repeat).into()),
                first_popped_at: if lease.deliveries == 0 { token } else { lease.first_popped_at },
                ..lease
            });
        }
        for offset in left {
            let until = LEFT + self.times_left;
            self.revise(offset, |lease| Lease { token: 0, until, borrower: None, ..lease });
            self.times_left += 1;
        }
        (self.next, self.is_rewound, self.ordered_attempt) = (next, false, ordered_attempt);
    }

    pub fn extend(&mut self, offset: u64, token: Millis, until: Millis, is_uncounted: bool) {
        self.revise(offset, |lease| {
            let deliveries = lease.deliveries.saturating_sub(is_uncounted.into());
            Lease { token, until, deliveries, borrower: None, ..lease }
        });
    }

    pub fn release(&mut self, offsets: &[u64]) {
        offsets.iter().for_each(|&offset| _ = self.take(offset));
    }

    fn take(&mut self, offset: u64) -> Option<Lease> {
        let lease = self.leases.remove(&offset)?;
        self.by_expiry.remove(&(lease.until, offset));
        Some(lease)
    }

    fn revise(&mut self, offset: u64, revise: impl FnOnce(Lease) -> Lease) {
        let lease = revise(self.take(offset).unwrap_or_default());
        self.by_expiry.insert((lease.until, offset));
        self.leases.insert(offset, lease);
    }
}
