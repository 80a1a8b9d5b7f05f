//! Reading a client's requests, no faster than the disk takes its sends or memory its frames.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, ready};
use std::time::Duration;

use super::codec::{Framer, Malformed};
use super::connection::Connection;
use super::handlers;
use crate::broker::MAX_SEND_WAIT;
use crate::edge::{Line, RETRY};

#[derive(Default)]
pub struct Intake {
    /// A client that has only ever consumed is not slowed down.
    pub has_sent: Cell<bool>,
    /// What is being read has waited too long, so a send that finds no room is refused. That lets the
    /// acknowledgements and renewals behind it through.
    pub is_overdue: Cell<bool>,
}

enum Step {
    Read { len: usize, is_drained: bool },
    AwaitDisk,
    AwaitMemory,
}

/// The bytes that were in the socket when reading first paused, and the uptime by which they must be read.
type Backlog = Option<(usize, Duration)>;

impl Connection {
    /// Returns when the client has left. All connections of a core share the `read_buffer`.
    pub(super) async fn read_requests(
        self: &Rc<Self>,
        read_buffer: &RefCell<Box<[u8]>>,
    ) -> Result<(), Malformed> {
        let (intake, line, rations, host) = (&self.intake, &self.line, &self.line.rations, &self.broker.host);
        let (mut framer, mut backlog, mut finishing, mut is_new) =
            (Framer::default(), Backlog::None, None, true);
        while line.room_to_reply().await {
            let step = poll_fn(|context| {
                if (is_new || intake.has_sent.get())
                    && !intake.is_overdue.get()
                    && !self.broker.has_room_to_send()
                {
                    return Poll::Ready(Ok(Step::AwaitDisk));
                }
                let mut buffer = &mut read_buffer.borrow_mut()[..];
                if rations.unfinished.is_spent() && finishing.is_none() {
                    match Line::SMALL_REQUEST.saturating_sub(framer.buffered()) {
                        0 => return Poll::Ready(Ok(Step::AwaitMemory)),
                        room => buffer = &mut buffer[..room],
                    }
                }
                let len = ready!(line.stream.poll_read(context, buffer)).unwrap_or(0);
                let (is_drained, mut has_finished) = (len < buffer.len(), false);
                let fed = framer.feed(&mut buffer[..len], |command| {
                    has_finished = true;
                    handlers::dispatch(self, command);
                });
                if has_finished {
                    (is_new, finishing) = (false, None);
                }
                line.note_unfinished(|_| framer.allocated(), has_finished);
                Poll::Ready(fed.map(|()| Step::Read { len, is_drained }))
            });
            match step.await? {
                Step::Read { len: 0, .. } => break,
                Step::Read { len, is_drained } => {
                    line.note_read();
                    backlog = backlog
                        .filter(|&(left, _)| left > len)
                        .map(|(left, deadline)| (left - len, deadline));
                    if is_drained {
                        intake.is_overdue.set(false);
                    } else {
                        host.pause().await;
                    }
                }
                Step::AwaitDisk => {
                    let (_, deadline) =
                        *backlog.get_or_insert((line.stream.unread_len(), host.uptime() + MAX_SEND_WAIT));
                    intake.is_overdue.set(!self.broker.room_to_send(deadline).await);
                    backlog = backlog.filter(|&(left, _)| left > 0);
                }
                Step::AwaitMemory => {
                    // The turn would be wasted on a client that has stopped.
                    finishing = rations.finishing.try_lock().filter(|_| line.stream.unread_len() > 0);
                    if finishing.is_none() {
                        host.sleep(RETRY).await;
                    }
                }
            }
        }
        Ok(())
    }
}
