//! What a log does as one of several copies: take another's records as they are, and wait for the others.

use serde::{Deserialize, Serialize};

use super::{CLOSING_ROOM, FIRST_CAPACITY, LiveSegment, Log, SegmentHeader};
use crate::runtime::BLOCK;
use crate::store::{Position, Result};

/// How far a copy of a log reaches, or all of several copies do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    pub written: Position,
    pub durable: Position,
}

impl Extent {
    pub const ENDLESS: Self = Self::at(Position(u64::MAX));

    pub const fn at(position: Position) -> Self {
        Self { written: position, durable: position }
    }

    pub fn min(self, other: Self) -> Self {
        Self { written: self.written.min(other.written), durable: self.durable.min(other.durable) }
    }
}

impl Log {
    /// Nothing is committed beyond what the `others` have.
    pub fn set_others(&self, others: Extent) {
        self.others.set(others);
        self.advance_committed();
    }

    pub fn is_leading(&self) -> bool {
        self.state.borrow().is_leading
    }

    /// From here on the log adds nothing of its own.
    pub fn follow(&self) {
        let mut state = self.state.borrow_mut();
        if std::mem::take(&mut state.is_leading) {
            state.segments.pop_back();
        }
    }

    /// Opens the segment that is being copied from another log. The one before it must be closed.
    pub fn open_copy(&self, header: SegmentHeader) {
        let mut state = self.state.borrow_mut();
        let capacity = self.room_after(state.head.offset());
        state.segments.push_back(LiveSegment::planned(header, capacity));
        (state.open, state.head) = (Some(header), header.start());
        self.preparer.ring();
    }

    /// Goes on in the segment in which the log ends. `from` is the last record that starts by its last block.
    pub async fn reopen(&self, header: SegmentHeader, from: Position) -> Result<()> {
        let (file, end) = (self.open_for_writing(header).await?, self.head());
        let bytes = self.folder.read_log(from..end).await?;
        let state = &mut *self.state.borrow_mut();
        state.tail.extend(from, bytes.len(), from).copy_from_slice(&bytes);
        let (capacity, allocated) = (self.room_after(end.offset()), end.offset().next_multiple_of(BLOCK));
        state.segments.push_back(LiveSegment { header, capacity, allocated, file: Some(file), end: None });
        state.open = Some(header);
        Ok(())
    }

    /// Only the master knows how long a segment will be.
    fn room_after(&self, len: usize) -> usize {
        (2 * len).max(FIRST_CAPACITY).min(self.max_capacity).max(len + len / 8)
    }

    /// Appends a whole record that was checked for this place.
    #[inline]
    pub fn append_copy(&self, record: &[u8]) {
        let state = &mut *self.state.borrow_mut();
        state.tail.extend(state.head, record.len(), self.written.get()).copy_from_slice(record);
        state.head = state.head.plus(record.len());
        let (needed, open) =
            (state.head.offset() + CLOSING_ROOM, state.segments.back_mut().expect("one is open"));
        if open.capacity < needed {
            open.capacity = self.room_after(needed);
        }
        self.writer.ring();
    }
}
