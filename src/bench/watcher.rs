//! A connection that asks how long the queues are, to see scheduled and committed messages appear.
//! That costs the broker next to nothing, where a consumer would take a share of its core.

use super::books::Books;
use super::plan::Plan;
use super::role::{Next, Role};
use super::schedule::Nanos;
use crate::remoting::client::{MAX_PIPELINED, Problem, decode_reply, successful};
use crate::remoting::codec::codes::request;
use crate::remoting::codec::{Encoding, Frame, FrameWriter, Head};

const ROUND_EVERY: Nanos = 20_000_000;
/// Many queues make the rounds rarer.
const TIME_FOR_A_QUEUE: Nanos = 200_000;

pub struct Watcher<'a> {
    plan: &'a Plan,
    /// The places in the books that this round has yet to ask about. A request's `opaque` is its place.
    unasked: std::ops::Range<usize>,
    in_flight: usize,
    next_round: Nanos,
}

impl<'a> Watcher<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        Self { plan, unasked: 0..0, in_flight: 0, next_round: 0 }
    }

    fn is_done(&self, now: Nanos, books: &Books) -> bool {
        let shows_all = || books.queues.iter().all(|queue| queue.ledger.unshown() == 0);
        books.producers_at_work == 0 && (shows_all() || books.is_overdue(now, self.plan.timeout))
    }
}

impl Role for Watcher<'_> {
    fn write(&mut self, now: Nanos, books: &mut Books, out: &mut Vec<u8>) -> Next {
        if self.unasked.is_empty() && self.in_flight == 0 {
            if self.is_done(now, books) {
                books.is_watched = false;
                return Next::Finish;
            }
            if now < self.next_round {
                return Next::WriteAt(self.next_round);
            }
            self.unasked = 0..books.queues.len();
            self.next_round = now + ROUND_EVERY.max(books.queues.len() as Nanos * TIME_FOR_A_QUEUE);
        }
        for place in self.unasked.by_ref().take(MAX_PIPELINED - self.in_flight) {
            let queue = &books.queues[place];
            FrameWriter::new(out, Head::request(Encoding::Json, request::MAX_OFFSET, place as i32))
                .field("topic", &self.plan.topics[queue.topic])
                .number("queueId", queue.id)
                .finish(&[]);
            self.in_flight += 1;
        }
        Next::Listen
    }

    fn read(&mut self, now: Nanos, books: &mut Books, frame: Frame<'_>) -> Result<(), Problem> {
        let Some(reply) = decode_reply(frame)? else { return Ok(()) };
        let place = reply.head.opaque as usize;
        if self.in_flight == 0 || place >= books.queues.len() {
            return Err(Problem::unreadable("it answers no question about a queue"));
        }
        self.in_flight -= 1;
        books.observe(now, place, successful(&reply)?.number("offset")?);
        Ok(())
    }

    fn awaits_reply(&self) -> bool {
        self.in_flight > 0
    }
}
