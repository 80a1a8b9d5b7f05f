//! Group commit: write at once when idle, gather while a write is in flight.

use std::convert::Infallible;
use std::future::poll_fn;
use std::task::{Poll, ready};

use futures_lite::StreamExt;
use futures_util::stream::FuturesOrdered;

use super::record::{self, Kind};
use super::{Flush, Log, State};
use crate::runtime::{BLOCK, DmaBuffer};
use crate::store::folder::Handle;
use crate::store::{Position, Result};

/// A commit this large is worth padding to a block, so that the next can be in flight beside it.
const WORTH_OVERLAPPING: usize = 64 << 10;
/// Commits larger than this lose more to the bandwidth that zeroing takes than they gain from it.
const WORTH_ZEROING: usize = 12 << 10;
const USUAL_WRITE: usize = 1 << 20;
const MAX_WRITE: usize = 8 << 20;
const MAX_WRITES_IN_FLIGHT: usize = 8;

struct Write {
    file: Handle,
    at: usize,
    buffer: DmaBuffer,
    end: Position,
}

impl Log {
    async fn perform(&self, Write { file, at, buffer, end }: Write) -> Result<Position> {
        let begun = self.host.uptime();
        file.write(at, buffer).await?;
        if self.flush == Flush::Sync {
            self.flush_times.borrow_mut().record(self.host.uptime() - begun, 1);
        }
        Ok(end)
    }

    /// Ends at the first failed write, after which nothing more is committed.
    pub async fn write_forever(&self) -> Result<Infallible> {
        // Completions come out in the order of the writes, so only a gap-free prefix ever counts.
        let mut in_flight = FuturesOrdered::new();
        poll_fn(|context| {
            loop {
                while let Poll::Ready(Some(end)) = in_flight.poll_next(context) {
                    self.advance_written(end?);
                }
                match self.next_write(in_flight.len()) {
                    Some(write) => in_flight.push_back(self.perform(write)),
                    None => ready!(self.writer.poll(context)),
                }
            }
        })
        .await
    }

    fn advance_written(&self, end: Position) {
        self.written.advance(end);
        if self.flush == Flush::Sync {
            self.advance_durable(end);
        }
        self.advance_committed();
    }

    fn next_write(&self, in_flight: usize) -> Option<Write> {
        let state = &mut *self.state.borrow_mut();
        let submitted = self.submitted.get();
        if submitted == state.head || in_flight == MAX_WRITES_IN_FLIGHT {
            return None;
        }
        let segment = state.segments.iter().find(|segment| segment.end.is_none_or(|end| end > submitted))?;
        if segment.allocated < state.needed(segment) {
            self.preparer.ring();
            return None;
        }
        let (file, closed_at) = (segment.file.clone()?, segment.end);
        let start = submitted.max(segment.header.start());
        let waiting = closed_at.unwrap_or(state.head).offset() - start.offset();

        // Two writes of one block must never be in flight together: either might land last.
        let may_overlap =
            start.offset().is_multiple_of(BLOCK) && (waiting >= WORTH_OVERLAPPING || closed_at.is_some());
        // A disk that is far behind is slow to flush, and each write costs it one.
        let limit = (waiting / 2).next_multiple_of(BLOCK).clamp(USUAL_WRITE, MAX_WRITE);
        let first_block = start.at(start.offset() / BLOCK * BLOCK);
        let reach = start.plus(waiting.min(limit) + super::CLOSING_ROOM);
        let meets_zeroing = state.zeroing.as_ref().is_some_and(|zeroing| zeroing.start < reach);
        if (in_flight > 0 && !may_overlap) || meets_zeroing {
            return None;
        }

        if closed_at.is_none() {
            self.end_commit(state, waiting);
        }
        let end = closed_at.unwrap_or(state.head).min(first_block.plus(limit));
        let len = end.offset() - first_block.offset();
        let mut buffer = file.buffer(len.next_multiple_of(BLOCK));
        let (records, unused) = buffer.as_bytes_mut().split_at_mut(len);
        state.tail.copy(first_block, records);
        unused.fill(0);
        self.submitted.advance(end);
        Some(Write { file, at: first_block.offset(), buffer, end })
    }

    fn end_commit(&self, state: &mut State, len: usize) {
        self.mark(state);
        if len < WORTH_ZEROING {
            self.zeroer.ring();
        } else if state.is_leading
            && (WORTH_OVERLAPPING..USUAL_WRITE).contains(&len)
            && !state.head.offset().is_multiple_of(BLOCK)
        {
            let payload_at = state.head.offset() + record::HEADER;
            let padding = payload_at.next_multiple_of(BLOCK) - payload_at;
            self.put(state, Kind::Padding, false, padding, |_, payload| payload.fill(0));
        }
    }
}
