//! A shard as one of several copies: giving out its log, taking in another's, and changing between the two.

use std::ops::{ControlFlow, Range};

use super::log::record::{Kind, Record};
use super::log::{Extent, Groups};
use super::{Error, Ledger, Position, Result, SegmentHeader, Store};

/// What follows a position in the log.
pub enum Next {
    /// These bytes of a segment.
    Bytes(SegmentHeader, Range<Position>),
    Nothing,
}

/// The bytes of one segment on their way into this log.
pub struct Intake(Groups);

impl<L: Ledger> Store<L> {
    /// How far this copy reaches.
    pub fn extent(&self) -> Extent {
        Extent { written: self.log.written.get(), durable: self.log.durable.get() }
    }

    /// How far every copy that counts reaches.
    pub fn agreed(&self) -> Extent {
        Extent { written: self.log.committed.get(), durable: self.log.safe.get() }
    }

    pub fn bytes_after(&self, position: Position) -> u64 {
        self.state.index.bytes_between(position, self.head())
    }

    /// Nothing is committed beyond what the `others` have.
    pub fn set_others(&self, others: Extent) {
        self.log.set_others(others);
    }

    /// Whether the log as it was found at the start is known to be committed, so that readers may see it.
    pub fn is_confirmed(&self) -> bool {
        self.log.committed.get() >= self.recovered_end
    }

    /// Starts a segment of this node's own. Nothing more is committed until [`Self::set_others`].
    pub fn lead(&self, identity: u64) {
        self.close_segment();
        self.log.set_others(Extent::default());
        self.log.lead(SegmentHeader::new(
            identity,
            self.head().shard(),
            self.state.next_segment(),
            &*self.host,
        ));
        self.opened_at.set((self.host.uptime(), self.state.clock.borrow().last_tick()));
        self.open_segment();
    }

    /// From here on nothing may be appended but by [`Self::receive`].
    pub fn follow(&self) {
        // An end is not a fact until a record says so.
        if self.log.is_leading() && !self.log.is_open() {
            self.open_segment();
        }
        self.log.follow();
    }

    /// Waits until this copy is written up to `position`.
    pub async fn written(&self, position: Position) {
        self.log.written.reached(position).await;
    }

    /// Waits until this copy reaches further than `known`.
    pub async fn grown_beyond(&self, known: Extent) {
        let Extent { written, durable } = known;
        futures_lite::future::or(self.written(written.plus(1)), self.log.durable.reached(durable.plus(1)))
            .await;
    }

    /// Waits until a write has begun that goes beyond `position`.
    pub async fn submitted_beyond(&self, position: Position) {
        self.log.submitted.reached(position.plus(1)).await;
    }

    /// Up to `limit` bytes that lie together after `position`, and whose write has begun.
    pub fn after(&self, position: Position, limit: usize) -> Result<Next> {
        let submitted = self.log.submitted.get();
        if position >= submitted || submitted.offset() == 0 {
            return Ok(Next::Nothing);
        }
        let mut segment = self.state.index.summary(position.segment())?;
        if position >= segment.end {
            segment = self.state.index.summary(position.segment() + 1)?;
        }
        let (start, tail) = (position.max(segment.header.start()), self.log.tail());
        let together = match tail.from(start) {
            Some(bytes) => start.plus(bytes.len()),
            None => tail.start().unwrap_or(submitted),
        };
        Ok(Next::Bytes(
            segment.header,
            start..together.min(segment.end).min(submitted).min(start.plus(limit)),
        ))
    }

    /// What `take` makes of bytes that [`Self::after`] has just named, if they are in memory.
    pub fn with_recent<T>(&self, bytes: &Range<Position>, take: impl FnOnce(&[u8]) -> T) -> Option<T> {
        Some(take(&self.log.tail().from(bytes.start)?[..bytes.end.offset() - bytes.start.offset()]))
    }

    /// The same from the disk, unchecked, and past the cache.
    pub async fn read_old(&self, bytes: Range<Position>) -> Result<Vec<u8>> {
        let segment = bytes.start.segment();
        let read = self.folder.read_log(bytes).await;
        self.state.index.blame(segment, read).inspect_err(|_| self.suspect(segment))
    }

    /// For the segment in which this log ends, or the next.
    pub fn intake(&self, header: SegmentHeader) -> Intake {
        let is_open = self.state.index.last().is_some_and(|last| last.header == header) && self.log.is_open();
        Intake(Groups::from(header, if is_open { self.head() } else { header.start() }))
    }

    /// Appends and applies the groups that `bytes` complete, and shows `note` each change in them.
    pub fn receive(
        &self,
        Intake(groups): &mut Intake,
        bytes: &[u8],
        mut note: impl FnMut(&L::Change),
    ) -> Result<()> {
        assert!(!self.log.is_leading(), "a master takes no records");
        let header = groups.header;
        let take = |position, record: Record<'_>, bytes: &[u8]| {
            if position == header.start() {
                if record.position_if(Kind::Start) != Some(self.head())
                    || header.id != self.state.next_segment()
                {
                    return Ok(ControlFlow::Break(()));
                }
                self.close_segment();
                self.log.open_copy(header);
                self.state.index.open_segment(header);
            }
            assert_eq!(position, self.head(), "a log has one intake at a time");
            self.log.append_copy(bytes);
            if let Some((queue, next)) = self.state.apply(&self.folder, position, record, &mut note)? {
                self.visibility.hide_until(self.head(), queue, next);
            }
            Ok(ControlFlow::Continue(()))
        };
        let flow = groups.feed(bytes, take)?;
        if self.state.index.oldest_dropped().is_some() {
            self.has_dropped.ring();
        }
        if flow.is_break() { Err(Error::Unsound(groups.end)) } else { Ok(()) }
    }
}
