//! The second half of each transaction, as the Java client sends it.

use super::books::Books;
use super::payload::Stamp;
use super::plan::Plan;
use crate::remoting::client::Problem;
use crate::remoting::codec::codes::request;
use crate::remoting::codec::{Command, Encoding, FrameWriter, Head};
use crate::store::message::Message;

/// The `sysFlag` of a half message.
pub const PREPARED: u32 = 4;
const COMMIT: u32 = 8;
/// An offset id ends with the position in the log.
const POSITION_DIGITS: usize = 16;

struct Half<'a> {
    topic: &'a [u8],
    key: &'a [u8],
    offset: i64,
    position: i64,
}

pub struct Commits<'a> {
    plan: &'a Plan,
    broker_name: &'a str,
    group: String,
    pub unsent: Vec<u8>,
}

impl<'a> Commits<'a> {
    pub fn new(plan: &'a Plan, broker_name: &'a str, run: u32) -> Self {
        Self { plan, broker_name, group: plan.producer_group(run), unsent: Vec::new() }
    }

    /// Commits the half message that was acknowledged with this offset and offset id.
    #[inline]
    pub fn commit(&mut self, stamp: Stamp, offset: u64, id: Option<&[u8]>) -> Result<(), Problem> {
        let mut position = [0; POSITION_DIGITS / 2];
        id.and_then(<[u8]>::last_chunk::<POSITION_DIGITS>)
            .and_then(|digits| const_hex::decode_to_slice(digits, &mut position).ok())
            .ok_or_else(|| Problem::unreadable("a half message has no offset id"))?;
        let topic = self.plan.topics[(stamp.queue / self.plan.queues) as usize].as_bytes();
        let position = i64::from_be_bytes(position);
        self.write(Half { topic, key: &stamp.key(), offset: offset as i64, position }, false);
        Ok(())
    }

    /// Answers a request of the broker's own, if it is a check-back.
    pub fn answer(&mut self, books: &mut Books, check: &Command<'_>) -> Result<(), Problem> {
        if check.head.code != request::CHECK_TRANSACTION {
            return Ok(());
        }
        let message = Message::decode(&mut check.body());
        let half = Half {
            topic: message.ok_or_else(|| Problem::unreadable("a check-back has no message"))?.topic,
            key: check.text("msgId")?.as_bytes(),
            offset: check.number("tranStateTableOffset")?,
            position: check.number("commitLogOffset")?,
        };
        self.write(half, true);
        books.check_backs += 1;
        Ok(())
    }

    #[inline]
    fn write(&mut self, half: Half<'_>, was_asked: bool) {
        let head = Head::request(Encoding::Json, request::END_TRANSACTION, 0).one_way();
        FrameWriter::new(&mut self.unsent, head)
            .field("producerGroup", &self.group)
            .field("topic", half.topic)
            .number("tranStateTableOffset", half.offset)
            .number("commitLogOffset", half.position)
            .number("commitOrRollback", COMMIT)
            .field("fromTransactionCheck", if was_asked { "true" } else { "false" })
            .field("msgId", half.key)
            .field("transactionId", half.key)
            .field("bname", self.broker_name)
            .finish(&[]);
    }
}
