//! Gets the disk ready ahead of the log, so that a commit pays for its own bytes alone, and never finds
//! the disk full.

use std::convert::Infallible;

use super::{Flush, Log, SegmentHeader};
use crate::runtime::{Access, BLOCK};
use crate::store::folder::Handle;
use crate::store::{Position, Result, SegmentId};

/// How far ahead of the log zeroed blocks are kept while commits are small.
const ZEROED_AHEAD: usize = 1 << 20;
const ZEROED_AT_ONCE: usize = 256 << 10;
/// Zeroing starts no nearer than this, so that the log seldom has to wait for it.
const ZEROING_GAP: usize = 128 << 10;
/// A segment takes no more than this share of the free space before it needs to.
const SHARE_OF_FREE: u64 = 4;

impl Log {
    /// Creates the file of each planned segment, and allocates it.
    pub async fn prepare_forever(&self) -> Result<Infallible> {
        loop {
            self.folder.until_there_is_room(&*self.host, async || self.prepare_planned().await).await?;
            self.preparer.rung().await;
        }
    }

    pub async fn prepare_planned(&self) -> Result<()> {
        while let Some((id, needed)) = self.next_unprepared() {
            let (header, file, allocated, capacity) = {
                let mut state = self.state.borrow_mut();
                let segment = state.segment(id);
                (segment.header, segment.file.clone(), segment.allocated, segment.capacity)
            };
            let file = match file {
                Some(file) => file,
                None => {
                    header.create(&self.folder).await?;
                    self.open_for_writing(header).await?
                }
            };
            let affordable = allocated + (self.folder.space().free / SHARE_OF_FREE) as usize;
            let len = affordable.min(capacity).max(needed).next_multiple_of(BLOCK);
            file.allocate(len).await?;
            if let Some(segment) = self.state.borrow_mut().segments.iter_mut().find(|it| it.header == header)
            {
                (segment.file, segment.allocated) = (Some(file), len);
            }
            self.writer.ring();
        }
        Ok(())
    }

    pub(super) async fn open_for_writing(&self, header: SegmentHeader) -> Result<Handle> {
        let access = if self.flush == Flush::Sync { Access::WriteThrough } else { Access::Write };
        self.folder.open(header.name(), access).await
    }

    /// The first segment whose file is too short for its records, and how long it must be.
    fn next_unprepared(&self) -> Option<(SegmentId, usize)> {
        let state = self.state.borrow();
        let mut needs = state.segments.iter().map(|segment| (segment, state.needed(segment)));
        let is_written = |end: Position| end <= self.submitted.get();
        let (segment, needed) =
            needs.find(|(it, needed)| it.allocated < *needed && !it.end.is_some_and(is_written))?;
        Some((segment.header.id, needed))
    }

    /// The bytes of records that have no place on the disk yet.
    pub fn unallocated(&self) -> u64 {
        let state = self.state.borrow();
        state
            .segments
            .iter()
            .map(|segment| state.used(segment).saturating_sub(segment.allocated) as u64)
            .sum()
    }

    /// The first write to an allocated block also commits the file system's journal, which doubles the
    /// time of a small commit. Writing zeros first pays that once for many. Large commits ring no bell:
    /// they need the bandwidth more.
    pub async fn zero_forever(&self) -> Result<Infallible> {
        let mut zeroed = Position::default();
        loop {
            self.zeroer.rung().await;
            let (file, start) = {
                let mut state = self.state.borrow_mut();
                let (Some(open), head) = (state.open, state.head) else { continue };
                let start = zeroed.max(head.at((head.offset() + ZEROING_GAP).next_multiple_of(BLOCK)));
                let segment = state.segment(open.id);
                let limit = segment.allocated.min(head.offset() + ZEROED_AHEAD);
                let Some(file) = segment.file.clone().filter(|_| start.offset() + ZEROED_AT_ONCE <= limit)
                else {
                    continue;
                };
                zeroed = start.plus(ZEROED_AT_ONCE);
                state.zeroing = Some(start..zeroed);
                (file, start)
            };
            let mut zeros = file.buffer(ZEROED_AT_ONCE);
            zeros.as_bytes_mut().fill(0);
            file.write(start.offset(), zeros).await?;
            self.state.borrow_mut().zeroing = None;
            self.zeroed.notify(usize::MAX);
            self.writer.ring();
        }
    }

    /// Gives back what a closed and durable segment has allocated past its `end`.
    pub async fn shorten(&self, end: Position) -> Result<()> {
        while self.state.borrow().zeroing.as_ref().is_some_and(|it| it.start.segment() == end.segment()) {
            self.zeroed.listen().await;
        }
        self.folder.shorten(end).await
    }
}
