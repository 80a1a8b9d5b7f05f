//! Keeping a reserve on the disk, so that consuming and deleting can go on when sending cannot.

use super::{Ledger, Store};

/// The disk is asked again after this much, which the segments that are allocated already can take.
const MAX_CREDIT: u64 = 1 << 20;

impl<L: Ledger> Store<L> {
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
