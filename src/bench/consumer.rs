//! A connection that pulls, with one long poll outstanding on each of its queues as a push consumer has.

use super::books::{Books, Delivery};
use super::member::SUBSCRIPTION_VERSION;
use super::plan::{Extent, Plan};
use super::role::{Next, Role};
use super::schedule::Nanos;
use crate::remoting::client::{Problem, decode_reply};
use crate::remoting::codec::codes::{pull_flag, request, response};
use crate::remoting::codec::{Encoding, Frame, FrameWriter, Head};
use crate::store::message::Message;
use crate::store::properties::UNIQUE_KEY;

struct Cursor {
    /// The queue's place in the books.
    queue: usize,
    offset: u64,
    asked_at: Nanos,
}

pub struct Consumer<'a> {
    plan: &'a Plan,
    broker_name: &'a str,
    group: &'a str,
    /// The end of a run that sends nothing.
    idle_until: Option<Nanos>,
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
        group: &'a str,
        books: &Books,
        queues: impl Iterator<Item = usize>,
    ) -> Self {
        let cursors: Vec<_> = queues
            .map(|queue| Cursor { queue, offset: books.queues[queue].first_offset, asked_at: 0 })
            .collect();
        let idle_until = matches!(plan.extent, Extent::Idle(_)).then_some(books.answers.period.end);
        Self {
            plan,
            broker_name,
            group,
            idle_until,
            idle: (0..cursors.len()).collect(),
            cursors,
            finished: 0,
        }
    }

    /// Whether all is read, or whatever is missing has been waited for long enough.
    fn is_done(&mut self, now: Nanos, books: &Books) -> bool {
        if let Some(end) = self.idle_until {
            return now >= end;
        }
        if books.is_growing() {
            return false;
        }
        let is_at_end = |cursor: &&Cursor| books.queues[cursor.queue].ledger.ends_by(cursor.offset);
        self.finished += self.cursors[self.finished..].iter().take_while(is_at_end).count();
        self.finished == self.cursors.len() || books.is_overdue(now, self.plan.timeout)
    }

    fn write_pull(&self, cursor: usize, books: &Books, out: &mut Vec<u8>) {
        let Cursor { queue, offset, .. } = self.cursors[cursor];
        let queue = &books.queues[queue];
        let pull = FrameWriter::new(out, Head::request(Encoding::Json, request::PULL, cursor as i32))
            .field("consumerGroup", self.group)
            .field("topic", &self.plan.topics[queue.topic])
            .number("queueId", queue.id)
            .number("queueOffset", offset)
            .number("maxMsgNums", self.plan.pull_batch)
            .number("maxMsgBytes", i32::MAX)
            .number("commitOffset", 0)
            .number("suspendTimeoutMillis", self.plan.wait_and_timeout().0.as_millis())
            .number("subVersion", SUBSCRIPTION_VERSION)
            .field("bname", self.broker_name);
        match self.plan.filter() {
            // The heartbeat has the expression. Apache would compile one in the pull each time.
            Some(filter) => {
                pull.number("sysFlag", pull_flag::MAY_WAIT).field("expressionType", filter.expression_type())
            }
            None => pull
                .number("sysFlag", pull_flag::MAY_WAIT | pull_flag::HAS_SUBSCRIPTION)
                .field("subscription", "*")
                .field("expressionType", "TAG"),
        }
        .finish(&[]);
    }
}

impl<'a> From<Message<'a>> for Delivery<'a> {
    #[inline]
    fn from(Message { offset, body, properties, .. }: Message<'a>) -> Self {
        let key = properties.iter().find(|(name, _)| *name == UNIQUE_KEY.as_bytes()).unwrap_or_default().1;
        Self { offset, key, body }
    }
}

impl Role for Consumer<'_> {
    fn write(&mut self, now: Nanos, books: &mut Books, out: &mut Vec<u8>) -> Next {
        if self.is_done(now, books) {
            return Next::Finish;
        }
        for &cursor in &self.idle {
            self.cursors[cursor].asked_at = now;
            self.write_pull(cursor, books, out);
        }
        self.idle.clear();
        Next::Listen
    }

    fn read(&mut self, now: Nanos, books: &mut Books, frame: Frame<'_>) -> Result<(), Problem> {
        let Some(reply) = decode_reply(frame)? else { return Ok(()) };
        let Head { code, opaque, .. } = reply.head;
        let cursor = self.cursors.get_mut(opaque as usize);
        let cursor = cursor.ok_or_else(|| Problem::unreadable("it answers no pull"))?;
        let asked_from = cursor.offset;
        match code {
            response::SUCCESS | response::NO_NEW_MESSAGE | response::NO_MATCH | response::OFFSET_MOVED => {
                cursor.offset = reply.number("nextBeginOffset")?;
            }
            response::BUSY | response::FLOW_CONTROL => books.count_refusal(code, &reply.remark()),
            _ => return Err(Problem::refused(&reply)),
        }
        let mut returned = 0;
        for message in Message::decode_all(reply.body()) {
            books.deliver(now, cursor.queue, message.into());
            returned += 1;
        }
        let end = cursor.offset.min(books.queues[cursor.queue].ledger.end_offset());
        books.pass_over(now, end.saturating_sub(asked_from + returned) as u32);
        if self.idle_until.is_some() {
            books.answers.record(now, cursor.asked_at, 1);
        }
        self.idle.push(opaque as usize);
        Ok(())
    }

    fn awaits_reply(&self) -> bool {
        self.idle.len() < self.cursors.len()
    }
}
