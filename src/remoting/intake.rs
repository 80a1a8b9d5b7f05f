//! Reading a client's requests, no faster than the disk takes its sends or memory its frames.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, ready};

use super::codec::{Framer, Malformed};
use super::connection::Connection;
use super::handlers;
use crate::edge::{Line, RETRY};

enum Step {
    Read { len: usize, is_drained: bool },
    AwaitDisk,
    AwaitMemory,
}

impl Connection {
    /// Returns when the client has left. All connections of a core share the `read_buffer`.
    pub(super) async fn read_requests(
        self: &Rc<Self>,
        read_buffer: &RefCell<Box<[u8]>>,
    ) -> Result<(), Malformed> {
        let (line, rations, host) = (&self.line, &self.line.rations, &self.broker.host);
        let (mut framer, mut finishing, mut is_new) = (Framer::default(), None, true);
        while line.room_to_reply().await {
            let step = poll_fn(|context| {
                if line.must_await_disk(is_new) {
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
                    line.note_read(len, is_drained);
                    if !is_drained {
                        host.pause().await;
                    }
                }
                Step::AwaitDisk => line.await_disk().await,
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
