//! A connection that pops from all the queues of a topic, and acknowledges each message by itself.

use slab::Slab;

use super::books::{Books, Receipt};
use super::plan::Plan;
use super::role::{Next, Role};
use super::schedule::Nanos;
use super::skim::{self, Skimmer};
use crate::remoting::client::{Problem, decode_reply};
use crate::remoting::codec::codes::{request, response};
use crate::remoting::codec::{Command, Encoding, Frame, FrameWriter, Head};
use crate::runtime::{Host, Machine};
use crate::store::message::Message;

/// Apache refuses a pop that asks for more.
pub const MAX_POP_BATCH: u32 = 32;
pub const POPS_IN_FLIGHT: usize = 8;
/// No pop goes out while this many requests await their answers.
pub const MAX_IN_FLIGHT: usize = 512;
pub const INVISIBLE_MILLIS: u32 = 60_000;
const ALL_QUEUES: i32 = -1;
const FROM_FIRST_OFFSET: u32 = 0;
/// In a handle, this stands for the topic itself and not for its retries.
const FIRST_ATTEMPT: &str = "0";

enum Request {
    Pop,
    /// Without a receipt, the message is damaged or someone else's.
    Ack(Option<Receipt>),
}

pub struct Popper<'a> {
    plan: &'a Plan,
    broker_name: &'a str,
    group: &'a str,
    /// A request's `opaque` is its key here.
    in_flight: Slab<Request>,
    pops: usize,
    unsent_acks: Vec<u8>,
    opaque: Skimmer,
}

impl<'a> Popper<'a> {
    pub fn new(plan: &'a Plan, broker_name: &'a str, group: &'a str) -> Self {
        let opaque = Skimmer::member("opaque");
        Self { plan, broker_name, group, in_flight: Slab::new(), pops: 0, unsent_acks: Vec::new(), opaque }
    }

    fn write_pop(&mut self, out: &mut Vec<u8>) {
        self.pops += 1;
        let opaque = self.in_flight.insert(Request::Pop) as i32;
        FrameWriter::new(out, Head::request(Encoding::Json, request::POP, opaque))
            .field("consumerGroup", self.group)
            .field("topic", &self.plan.topics[0])
            .number("queueId", ALL_QUEUES)
            .number("maxMsgNums", self.plan.pull_batch)
            .number("invisibleTime", INVISIBLE_MILLIS)
            .number("pollTime", self.plan.wait_and_timeout().0.as_millis())
            .number("bornTime", Machine.now())
            .number("initMode", FROM_FIRST_OFFSET)
            .field("expType", "TAG")
            .field("exp", "*")
            .field("order", "false")
            .field("bname", self.broker_name)
            .finish(&[]);
    }

    fn acknowledge_all(&mut self, books: &mut Books, reply: &Command<'_>) -> Result<(), Problem> {
        let mut stem = (None, String::new());
        for message in Message::decode_all(reply.body()) {
            if stem.0 != Some(message.queue) {
                stem = (Some(message.queue), self.handle_stem(reply, message.queue)?);
            }
            // With one topic and one core, a queue's id is its place in the books.
            let queue = Some(message.queue as usize).filter(|&queue| queue < books.queues.len());
            let receipt = queue.and_then(|queue| books.inspect(queue, message.into()));
            let opaque = self.in_flight.insert(Request::Ack(receipt)) as i32;
            FrameWriter::new(&mut self.unsent_acks, Head::request(Encoding::Json, request::ACK, opaque))
                .field("consumerGroup", self.group)
                .field("topic", &self.plan.topics[0])
                .number("queueId", message.queue)
                .number("offset", message.offset)
                .plain_field("extraInfo", |out| {
                    out.extend_from_slice(stem.1.as_bytes());
                    out.extend_from_slice(itoa::Buffer::new().format(message.offset).as_bytes());
                })
                .field("bname", self.broker_name)
                .finish(&[]);
        }
        Ok(())
    }

    /// The handle that the Java client builds for a message of `queue`, up to the message's own offset.
    fn handle_stem(&self, reply: &Command<'_>, queue: u32) -> Result<String, Problem> {
        let prefix = format!("{FIRST_ATTEMPT} {queue} ");
        let start = reply.text("startOffsetInfo")?.split(';').find_map(|entry| entry.strip_prefix(&prefix));
        let start = start
            .ok_or_else(|| Problem::unreadable("a popped message is a retry, or has no start offset"))?;
        let (popped_at, invisible, revive_queue) =
            (reply.text("popTime")?, reply.text("invisibleTime")?, reply.text("reviveQid")?);
        Ok(format!(
            "{start} {popped_at} {invisible} {revive_queue} {FIRST_ATTEMPT} {} {queue} ",
            self.broker_name
        ))
    }

    /// Counts the message, if `opaque` is that of an ack.
    #[inline]
    fn confirm(&mut self, now: Nanos, books: &mut Books, opaque: usize) -> bool {
        let Some(&Request::Ack(receipt)) = self.in_flight.get(opaque) else { return false };
        self.in_flight.remove(opaque);
        receipt.into_iter().for_each(|receipt| books.count(now, receipt));
        true
    }
}

impl Role for Popper<'_> {
    fn write(&mut self, now: Nanos, books: &mut Books, out: &mut Vec<u8>) -> Next {
        if books.is_drained(now, self.plan.timeout, self.in_flight.len() == self.pops) {
            return Next::Finish;
        }
        out.append(&mut self.unsent_acks);
        while self.pops < POPS_IN_FLIGHT && self.in_flight.len() < MAX_IN_FLIGHT {
            self.write_pop(out);
        }
        Next::Listen
    }

    #[inline]
    fn read(&mut self, now: Nanos, books: &mut Books, frame: Frame<'_>) -> Result<(), Problem> {
        let skimmed = skim::success(&frame).and_then(|header| self.opaque.number(header));
        if skimmed.is_some_and(|opaque| self.confirm(now, books, opaque)) {
            return Ok(());
        }
        let Some(reply) = decode_reply(frame)? else { return Ok(()) };
        let (code, opaque) = (reply.head.code, reply.head.opaque as usize);
        if code == response::SUCCESS && self.confirm(now, books, opaque) {
            return Ok(());
        }
        match self.in_flight.try_remove(opaque) {
            Some(Request::Pop) => self.pops -= 1,
            Some(Request::Ack(_)) => return Err(Problem::refused(&reply)),
            None => return Err(Problem::unreadable("it answers no pop or ack")),
        }
        match code {
            response::SUCCESS => self.acknowledge_all(books, &reply)?,
            response::NOTHING_TO_POP | response::NO_NEW_MESSAGE => {}
            response::BUSY | response::FLOW_CONTROL | response::TOO_MANY_WAITING => {
                books.count_refusal(code, &reply.remark());
            }
            _ => return Err(Problem::refused(&reply)),
        }
        Ok(())
    }

    fn awaits_reply(&self) -> bool {
        !self.in_flight.is_empty()
    }
}
