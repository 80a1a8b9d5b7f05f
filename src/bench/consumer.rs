//! A connection that pulls, with one long poll outstanding on each of its queues as a push consumer has.

use super::books::{Books, Delivery};
use super::plan::{GROUP, Plan};
use super::role::{Next, Role};
use super::schedule::{Nanos, nanos};
use crate::remoting::client::{Problem, decode_reply};
use crate::remoting::codec::codes::{pull_flag, request, response};
use crate::remoting::codec::{Encoding, Frame, FrameWriter, Head};
use crate::store::message::Message;
use crate::store::properties::UNIQUE_KEY;

struct Cursor {
    /// The queue's place in the books.
    queue: usize,
    offset: u64,
}

pub struct Consumer<'a> {
    plan: &'a Plan,
    broker_name: &'a str,
    /// A request's `opaque` is its cursor's place here.
    cursors: Vec<Cursor>,
    /// The cursors that have no pull outstanding.
    idle: Vec<usize>,
    /// How many of the first cursors are past the last send.
    finished: usize,
}

impl<'a> Consumer<'a> {
    pub fn new(
        plan: &'a Plan,
        broker_name: &'a str,
        books: &Books,
        queues: impl Iterator<Item = usize>,
    ) -> Self {
        let cursors: Vec<_> =
            queues.map(|queue| Cursor { queue, offset: books.queues[queue].first_offset }).collect();
        Self { plan, broker_name, idle: (0..cursors.len()).collect(), cursors, finished: 0 }
    }

    /// Whether all is read, or whatever is missing has been waited for long enough to be called lost.
    fn is_done(&mut self, now: Nanos, books: &Books) -> bool {
        if books.producers_at_work > 0 {
            return false;
        }
        let is_at_end = |cursor: &&Cursor| cursor.offset >= books.queues[cursor.queue].ledger.end_offset();
        self.finished += self.cursors[self.finished..].iter().take_while(is_at_end).count();
        // Twice the timeout, so that a broker that has gone silent is reported as that.
        self.finished == self.cursors.len() || now > books.last_advance + 2 * nanos(self.plan.timeout)
    }

    fn write_pull(&self, cursor: usize, books: &Books, out: &mut Vec<u8>) {
        let Cursor { queue, offset } = self.cursors[cursor];
        let queue = &books.queues[queue];
        FrameWriter::new(out, Head::request(Encoding::Json, request::PULL, cursor as i32))
            .field("consumerGroup", GROUP)
            .field("topic", &self.plan.topics[queue.topic])
            .number("queueId", queue.id)
            .number("queueOffset", offset)
            .number("maxMsgNums", self.plan.pull_batch)
            .number("maxMsgBytes", i32::MAX)
            .number("sysFlag", pull_flag::MAY_WAIT | pull_flag::HAS_SUBSCRIPTION)
            .number("commitOffset", 0)
            // An idle broker must be heard from well within the timeout.
            .number("suspendTimeoutMillis", self.plan.timeout.as_millis() / 4)
            .field("subscription", "*")
            .number("subVersion", 0)
            .field("expressionType", "TAG")
            .field("bname", self.broker_name)
            .finish(&[]);
    }
}

impl Role for Consumer<'_> {
    fn write(&mut self, now: Nanos, books: &mut Books, out: &mut Vec<u8>) -> Next {
        if self.is_done(now, books) {
            return Next::Finish;
        }
        self.idle.iter().for_each(|&cursor| self.write_pull(cursor, books, out));
        self.idle.clear();
        Next::Listen
    }

    fn read(&mut self, now: Nanos, books: &mut Books, frame: Frame<'_>) -> Result<(), Problem> {
        let Some(reply) = decode_reply(frame)? else { return Ok(()) };
        let Head { code, opaque, .. } = reply.head;
        let cursor = self.cursors.get_mut(opaque as usize);
        let cursor = cursor.ok_or_else(|| Problem::unreadable("it answers no pull"))?;
        match code {
            response::SUCCESS | response::NO_NEW_MESSAGE | response::NO_MATCH | response::OFFSET_MOVED => {
                cursor.offset = reply.number("nextBeginOffset")?;
            }
            response::BUSY | response::FLOW_CONTROL => books.count_refusal(code, &reply.remark()),
            _ => return Err(Problem::refused(&reply)),
        }
        for Message { offset, body, properties, .. } in Message::decode_all(reply.body()) {
            let key =
                properties.iter().find(|(name, _)| *name == UNIQUE_KEY.as_bytes()).unwrap_or_default().1;
            books.deliver(now, cursor.queue, Delivery { offset, key, body });
        }
        self.idle.push(opaque as usize);
        Ok(())
    }

    fn awaits_reply(&self) -> bool {
        self.idle.len() < self.cursors.len()
    }
}
