//! A connection that looks up random stored messages by their business keys, one at a time.

use super::books::{Books, Delivery};
use super::labels::business_key;
use super::payload::Stamp;
use super::plan::Plan;
use super::role::{Next, Role};
use super::schedule::Nanos;
use crate::remoting::client::{Problem, decode_reply};
use crate::remoting::codec::codes::{request, response};
use crate::remoting::codec::{Encoding, Frame, FrameWriter, Head};
use crate::store::message::Message;
use crate::store::properties::KEYS;

/// What `mqadmin queryMsgByKey` asks for.
const MAX_HITS: u32 = 64;

struct Query {
    /// The queue's place in the books.
    queue: usize,
    /// Enough of the message's stamp to make its keys.
    stamp: Stamp,
    asked_at: Nanos,
}

pub struct Querier<'a> {
    plan: &'a Plan,
    end: Nanos,
    random: fastrand::Rng,
    in_flight: Option<Query>,
}

impl<'a> Querier<'a> {
    pub fn new(plan: &'a Plan, books: &Books) -> Self {
        let random = fastrand::Rng::with_seed(books.run.into());
        Self { plan, end: books.answers.period.end, random, in_flight: None }
    }

    /// The books must hold a message that was not refused.
    fn pick(&mut self, now: Nanos, books: &Books) -> Query {
        loop {
            let place = self.random.usize(..books.queues.len());
            let queue = &books.queues[place];
            let sequence = self.random.u64(..=queue.ledger.issued());
            if sequence < queue.ledger.issued() && !queue.ledger.is_settled(sequence) {
                let stamp = Stamp { run: books.run, queue: queue.number, sequence, ..Stamp::default() };
                return Query { queue: place, stamp, asked_at: now };
            }
        }
    }
}

impl Role for Querier<'_> {
    fn write(&mut self, now: Nanos, books: &mut Books, out: &mut Vec<u8>) -> Next {
        if self.in_flight.is_some() {
            return Next::Listen;
        }
        if now >= self.end || books.sends.total == 0 {
            return Next::Finish;
        }
        let query = self.pick(now, books);
        FrameWriter::new(out, Head::request(Encoding::Json, request::QUERY_BY_KEY, 0))
            .field("topic", &self.plan.topics[books.queues[query.queue].topic])
            .field("key", business_key(query.stamp))
            .number("maxNum", MAX_HITS)
            .number("beginTimestamp", 0)
            .number("endTimestamp", i64::MAX)
            .field("_UNIQUE_KEY_QUERY", "false")
            .finish(&[]);
        self.in_flight = Some(query);
        Next::Listen
    }

    fn read(&mut self, now: Nanos, books: &mut Books, frame: Frame<'_>) -> Result<(), Problem> {
        let Some(reply) = decode_reply(frame)? else { return Ok(()) };
        let query = self.in_flight.take().ok_or_else(|| Problem::unreadable("it answers no query"))?;
        if !matches!(reply.head.code, response::SUCCESS | response::NOT_FOUND) {
            return Err(Problem::refused(&reply));
        }
        books.answers.record(now, query.asked_at, 1);

        let (key, mut hits) = (business_key(query.stamp), 0u64);
        for message in Message::decode_all(reply.body()) {
            // Apache returns whatever has the same hash, and clients drop it.
            if message.properties.get(KEYS) != Some(&key) {
                books.false_hits += 1;
                continue;
            }
            hits += 1;
            // Held against the key that was asked for, another message's body counts as damage.
            books.inspect(query.queue, Delivery { key: &query.stamp.key(), ..message.into() });
        }
        let faults = &mut books.queues[query.queue].ledger.faults;
        faults.lost += u64::from(hits == 0);
        faults.duplicated += hits.saturating_sub(1);
        Ok(())
    }

    fn awaits_reply(&self) -> bool {
        self.in_flight.is_some()
    }
}
