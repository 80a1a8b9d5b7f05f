//! Moving from one segment to the next, and the index and checkpoint that follow in the background.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::convert::Infallible;
use std::ops::Range;

use async_lock::Mutex;
use event_listener::Event;
use serde::{Deserialize, Serialize};

use super::folder::Name;
use super::log::record::MAX_GROUP;
use super::recovery::unless_full;
use super::{Ledger, Position, Result, SegmentId, Store};

/// A checkpoint is due once the log has grown by this many times the last one's size.
const LOG_PER_CHECKPOINT: usize = 16;

#[derive(Default)]
pub(super) struct Sealing {
    /// The ends of the closed segments that are not sealed yet.
    closed: RefCell<VecDeque<Position>>,
    /// The newest state that is waiting to be stored, and the position that it covers.
    checkpoint: RefCell<Option<(Position, Vec<u8>)>>,
    log_until_checkpoint: Cell<usize>,
    changed: Event,
    /// Held while files are written.
    pub at_work: Mutex<()>,
}

impl Sealing {
    pub fn of(closed: impl Iterator<Item = Position>) -> Self {
        Self { closed: RefCell::new(closed.collect()), ..Self::default() }
    }
}

impl<L: Ledger> Store<L> {
    /// Makes sure that a segment is open for an atomic group of `len` bytes.
    #[inline]
    pub(super) fn make_room(&self, len: usize) {
        assert!(len <= MAX_GROUP, "sizes are checked on arrival");
        if !self.log.has_room(len)
            || self.state.index.with_open(|index| index.memory()) > self.settings.index_memory
        {
            self.close_segment();
            self.open_segment();
        }
    }

    pub(super) fn open_segment(&self) {
        self.state.index.open_segment(self.log.open_segment());
    }

    #[cold]
    pub fn close_segment(&self) {
        if !self.log.is_open() {
            return;
        }
        let (end, sealing) = (self.log.close_segment(), &self.sealing);
        self.state.index.close_segment(end);
        sealing.log_until_checkpoint.update(|left| left.saturating_sub(end.offset()));
        if sealing.log_until_checkpoint.get() == 0 {
            let checkpoint = self.state.checkpoint();
            sealing.log_until_checkpoint.set(checkpoint.len() * LOG_PER_CHECKPOINT);
            sealing.checkpoint.replace(Some((end, checkpoint)));
        }
        sealing.closed.borrow_mut().push_back(end);
        sealing.changed.notify(usize::MAX);
    }

    pub(super) async fn seal_forever(&self) -> Result<Infallible> {
        let sealing = &self.sealing;
        loop {
            let oldest = sealing.closed.borrow().front().copied();
            let Some(end) = oldest else {
                sealing.changed.listen().await;
                continue;
            };
            // Another master could have more of the segment, until the record that says where it ends is agreed.
            if self.settings.is_replica && self.log.is_leading() && !self.log.is_open() {
                self.open_segment();
            }
            self.log.safe.reached(end.plus(self.settings.is_replica.into())).await;
            self.log.committed.reached(end).await;
            let _at_work = sealing.at_work.lock().await;
            self.log.shorten(end).await?;
            self.folder
                .until_there_is_room(&*self.host, async || self.state.index.seal(end.segment()).await)
                .await?;
            let checkpoint = sealing.checkpoint.borrow_mut().take_if(|(covered, _)| *covered == end);
            if let Some((_, bytes)) = checkpoint {
                unless_full(self.folder.replace(Name::Checkpoint, &bytes).await)?;
            }
            sealing.closed.borrow_mut().pop_front();
            sealing.changed.notify(usize::MAX);
        }
    }

    /// Makes everything durable, and leaves nothing to replay at the next start unless more is appended.
    pub async fn settle(&self) {
        if self.settings.is_replica {
            // Its last segment stays open, and what it holds may never be committed.
            return self.log.flush_and_mark().await;
        }
        self.tick(0);
        self.log.flush_and_mark().await;
        self.sealing.log_until_checkpoint.set(0);
        self.close_segment();
        self.sealed(self.log.head()).await;
    }

    /// Waits until the segments that end by `position` are durable and sealed.
    pub async fn sealed(&self, position: Position) {
        self.log.flush().await;
        while self.sealing.closed.borrow().front().is_some_and(|&end| end <= position) {
            self.sealing.changed.listen().await;
        }
    }

    /// Ends the open segment, and commits nothing after it until [`Self::resume`]. With every shard paused
    /// so at once, nothing in one log before its cut can follow from what another has after its own.
    pub fn cut(&self) -> Cut {
        self.close_segment();
        let (end, first) = (self.log.head(), self.state.index.first());
        self.log.set_barrier(Some(end));
        let segments = first.map_or(0, |(first, _)| first.header.id)..self.state.next_segment().max(1);
        Cut { end, segments, checkpoint: self.state.checkpoint() }
    }

    pub fn resume(&self) {
        self.log.set_barrier(None);
    }
}

/// A shard up to the end of a segment.
#[derive(Serialize, Deserialize)]
pub struct Cut {
    pub end: Position,
    pub segments: Range<SegmentId>,
    pub checkpoint: Vec<u8>,
}
