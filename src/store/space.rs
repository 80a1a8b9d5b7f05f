//! Keeping a reserve on the disk, so that consuming and deleting can go on when sending cannot.

use super::{Ledger, Store};
use crate::runtime::{Millis, Space};

/// The disk is asked again after this much, which the segments that are allocated already can take.
const MAX_CREDIT: u64 = 1 << 20;

/// What a shard holds, and the disk that it is on.
pub struct Stock {
    pub bytes: u64,
    pub timers: usize,
    /// The store time of the oldest message in its log.
    pub earliest: Option<Millis>,
    pub disk: Space,
}

impl<L: Ledger> Store<L> {
    pub fn stock(&self) -> Stock {
        let (bytes, timers) = (self.usage().bytes, self.state.timers.borrow().pending());
        Stock { bytes, timers, earliest: self.state.index.earliest(), disk: self.folder.space() }
    }

    /// What the disk has beyond its reserve, counting what this log is about to take.
    pub fn spare_space(&self) -> u64 {
        self.folder.space().free.saturating_sub(self.settings.reserve + self.log.unallocated())
    }

    /// Says whether `len` more bytes of new messages leave the reserve whole, and counts them if so.
    #[inline]
    pub fn take_space(&self, len: usize) -> bool {
        let len = len as u64;
        if self.credit.get() < len {
            self.credit.set(self.spare_space().min(len + MAX_CREDIT.min(self.settings.reserve / 16)));
        }
        self.credit.get().checked_sub(len).map(|left| self.credit.set(left)).is_some()
    }
}
