//! A connection that sends.

use std::ops::RangeInclusive;

use super::books::{Books, Pending};
use super::commits::Commits;
use super::plan::{Plan, Sending};
use super::role::{Next, Role};
use super::schedule::Nanos;
use super::send_frames::{FIRST_OPAQUE, SendFrames};
use super::skim::{self, Skimmer};
use super::window::Window;
use crate::remoting::client::Problem;
use crate::remoting::codec::Frame;
use crate::remoting::codec::codes::response;
use crate::runtime::{Host, Machine};

/// Output goes to the socket at this size, while it is still in the processor's cache.
const FLUSH_AT: usize = 128 << 10;
/// Stored, but not flushed or not replicated in time.
const STORED_WITH_WARNING: RangeInclusive<i32> = 10..=12;

pub struct Producer<'a> {
    /// A request's `opaque` follows from its key here.
    window: Window,
    frames: SendFrames<'a>,
    commits: Option<Commits<'a>>,
    opaque: Skimmer,
    offset: Skimmer,
    id: Skimmer,
}

impl<'a> Producer<'a> {
    pub fn new(plan: &'a Plan, broker_name: &'a str, run: u32, number: u32, start: Nanos) -> Self {
        Self {
            window: Window::new(plan, number, start),
            frames: SendFrames::new(plan, broker_name, run),
            commits: (plan.sending == Sending::Transactions).then(|| Commits::new(plan, broker_name, run)),
            opaque: Skimmer::member("opaque"),
            offset: Skimmer::field("queueOffset"),
            id: Skimmer::field("msgId"),
        }
    }

    /// The opaque and the offset of a success, if they can be had without decoding it.
    #[inline]
    fn skim_success(&self, frame: &Frame<'_>) -> Option<(i32, u64)> {
        let header = skim::success(frame)?;
        Some((self.opaque.number(header)?, self.offset.number(header)?))
    }

    #[inline]
    fn answered(&mut self, opaque: i32) -> Result<Pending, Problem> {
        self.window.answered(opaque.wrapping_sub(FIRST_OPAQUE) as usize)
    }
}

impl Role for Producer<'_> {
    fn write(&mut self, now: Nanos, books: &mut Books, out: &mut Vec<u8>) -> Next {
        if let Some(commits) = &mut self.commits {
            out.append(&mut commits.unsent);
        }
        let mut digits = itoa::Buffer::new();
        let born_at = digits.format(Machine.now());
        while out.len() < FLUSH_AT
            && let Some((key, send)) = self.window.take(now, books)
        {
            self.frames.write(send, FIRST_OPAQUE + key as i32, born_at, books, out);
        }
        match self.window.next(now, books) {
            // The broker may ask about a transaction for as long as its message has not appeared.
            Next::Finish if self.commits.is_some() && books.is_watched => Next::Listen,
            next => next,
        }
    }

    #[inline]
    fn read(&mut self, now: Nanos, books: &mut Books, frame: Frame<'_>) -> Result<(), Problem> {
        if let Some((opaque, offset)) = self.skim_success(&frame) {
            let send = self.answered(opaque)?;
            books.acknowledge(now, send, offset);
            let id = || self.id.text(frame.header_and_body().0);
            return self.commits.as_mut().map_or(Ok(()), |commits| commits.commit(send.first, offset, id()));
        }
        let reply = frame.decode()?;
        if !reply.head.is_reply() {
            return self.commits.as_mut().map_or(Ok(()), |commits| commits.answer(books, &reply));
        }
        let (code, send) = (reply.head.code, self.answered(reply.head.opaque)?);
        if code != response::SUCCESS {
            books.count_refusal(code, &reply.remark());
        }
        if code != response::SUCCESS && !STORED_WITH_WARNING.contains(&code) {
            books.refuse(send);
            return Ok(());
        }
        let (offset, id) = (reply.number("queueOffset")?, reply.field("msgId"));
        books.acknowledge(now, send, offset);
        self.commits.as_mut().map_or(Ok(()), |commits| commits.commit(send.first, offset, id))
    }

    fn awaits_reply(&self) -> bool {
        !self.window.is_empty()
    }
}
