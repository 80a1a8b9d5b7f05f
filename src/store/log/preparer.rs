//! Gets the disk ready ahead of the log, so that a commit pays for its own bytes alone.

use std::convert::Infallible;

use super::{Flush, Log};
use crate::runtime::{Access, BLOCK};
use crate::store::{Position, Result};

/// How far ahead of the log zeroed blocks are kept while commits are small.
const ZEROED_AHEAD: usize = 1 << 20;
const ZEROED_AT_ONCE: usize = 256 << 10;
/// Zeroing starts no nearer than this, so that the log seldom has to wait for it.
const ZEROING_GAP: usize = 128 << 10;

impl Log {
    /// Creates the file of each planned segment.
    pub async fn prepare_forever(&self) -> Result<Infallible> {
        loop {
            self.prepare_planned().await?;
            self.preparer.rung().await;
        }
    }

    pub async fn prepare_planned(&self) -> Result<()> {
        let next_planned = || {
            let state = self.state.borrow();
            state.segments.iter().find(|segment| segment.file.is_none()).map(|it| (it.header, it.capacity))
        };
        while let Some((header, capacity)) = next_planned() {
            header.create(&self.folder, capacity).await?;
            let access = if self.flush == Flush::Sync { Access::WriteThrough } else { Access::Write };
            let file = self.folder.open(header.name(), access).await?;
            self.state.borrow_mut().segment(header.id).file = Some(file);
            self.writer.ring();
        }
        Ok(())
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
                let limit = segment.capacity.min(head.offset() + ZEROED_AHEAD);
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
            self.writer.ring();
        }
    }
}
