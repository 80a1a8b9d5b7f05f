//! Leaving a producer's requests unread while the disk is behind, and for no longer than a second.

use std::cell::Cell;
use std::time::Duration;

use super::Line;
use crate::broker::{MAX_SEND_WAIT, Refusal};

#[derive(Default)]
pub(super) struct Throttle {
    /// A client that has only ever consumed is not slowed down.
    has_sent: Cell<bool>,
    /// What is being read has waited too long, so a send that finds no room is refused. That lets the
    /// acknowledgements and renewals behind it through.
    is_overdue: Cell<bool>,
    /// The bytes that were in the socket when reading first paused, and the uptime by which they must be read.
    backlog: Cell<Option<(usize, Duration)>>,
}

impl Line {
    /// `may_send` is for a client that has yet to show what it is.
    #[inline]
    pub fn must_await_disk(&self, may_send: bool) -> bool {
        let Throttle { has_sent, is_overdue, .. } = &self.throttle;
        (may_send || has_sent.get()) && !is_overdue.get() && !self.broker.has_room_to_send()
    }

    pub async fn await_disk(&self) {
        let Throttle { is_overdue, backlog, .. } = &self.throttle;
        let begin = || (self.stream.unread_len(), self.broker.host.uptime() + MAX_SEND_WAIT);
        let (left, deadline) = backlog.get().unwrap_or_else(begin);
        backlog.set((left > 0).then_some((left, deadline)));
        is_overdue.set(!self.broker.room_to_send(deadline).await);
    }

    /// Call this once the requests in `len` bytes have been dealt with.
    pub fn note_read(&self, len: usize, is_drained: bool) {
        let Throttle { is_overdue, backlog, .. } = &self.throttle;
        self.note_heard();
        backlog
            .update(|it| it.filter(|&(left, _)| left > len).map(|(left, deadline)| (left - len, deadline)));
        is_overdue.update(|is_overdue| is_overdue && !is_drained);
    }

    #[inline]
    pub fn admit_send(&self) -> Result<(), Refusal> {
        self.throttle.has_sent.set(true);
        if self.throttle.is_overdue.get() { self.broker.require_room_to_send() } else { Ok(()) }
    }
}
