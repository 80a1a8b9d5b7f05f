//! Moving from one segment to the next, and the index and checkpoint that follow in the background.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::convert::Infallible;

use event_listener::Event;

use super::folder::Name;
use super::log::record::MAX_GROUP;
use super::{Ledger, Position, Result, Store};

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
}

impl<L: Ledger> Store<L> {
    /// Makes sure that a segment is open for an atomic group of `len` bytes.
    #[inline]
    pub(super) fn make_room(&self, len: usize) {
        assert!(len <= MAX_GROUP, "sizes are checked on arrival");
        if !self.log.has_room(len) || self.state.index.with_open(|index| index.memory()) > self.index_memory {
            self.close_segment();
            self.state.index.open_segment(self.log.open_segment());
        }
    }

    #[cold]
    pub(super) fn close_segment(&self) {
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
            self.log.durable.reached(end).await;
            self.log.committed.reached(end).await;
            self.state.index.seal(end.segment()).await?;
            let checkpoint = sealing.checkpoint.borrow_mut().take_if(|(covered, _)| *covered == end);
            if let Some((_, bytes)) = checkpoint {
                self.folder.replace(Name::Checkpoint, &bytes, 0).await?;
            }
            sealing.closed.borrow_mut().pop_front();
            sealing.changed.notify(usize::MAX);
        }
    }

    /// Makes everything durable, and leaves nothing to replay at the next start unless more is appended.
    pub async fn settle(&self) {
        self.log.flush_and_mark().await;
        self.sealing.log_until_checkpoint.set(0);
        self.close_segment();
        self.log.flush().await;
        while !self.sealing.closed.borrow().is_empty() {
            self.sealing.changed.listen().await;
        }
    }
}
