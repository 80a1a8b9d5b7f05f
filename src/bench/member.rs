//! Membership of a group, which pops, filtered pulls and transactions need.

use serde_json::json;

use super::books::Books;
use super::filter::Filter;
use super::plan::{Plan, Reading};
use super::role::{Next, Role};
use super::schedule::Nanos;
use crate::remoting::client::{Client, Error, Problem, successful};
use crate::remoting::codec::codes::request;
use crate::remoting::codec::{Encoding, Frame, FrameWriter, Head};

/// A group's subscription never changes, since each run has a group of its own.
pub const SUBSCRIPTION_VERSION: u64 = 1;
const HEARTBEAT_EVERY: Nanos = 30_000_000_000;

pub async fn join(heartbeat: &[u8], client: &mut Client) -> Result<(), Error> {
    let reply = client.call(request::HEARTBEAT, |frame| frame.finish(heartbeat)).await?;
    successful(&reply).map(drop).map_err(|problem| client.error(problem))
}

/// Plays a role, and sends heartbeats as well.
pub struct Member<R> {
    role: R,
    heartbeat: Vec<u8>,
    next_beat: Nanos,
}

impl<R> Member<R> {
    /// For a client that has just joined.
    pub fn new(role: R, heartbeat: Vec<u8>, now: Nanos) -> Self {
        Self { role, heartbeat, next_beat: now + HEARTBEAT_EVERY }
    }
}

impl<R: Role> Role for Member<R> {
    fn write(&mut self, now: Nanos, books: &mut Books, out: &mut Vec<u8>) -> Next {
        if now >= self.next_beat {
            self.next_beat = now + HEARTBEAT_EVERY;
            // One-way, so that every reply is the role's.
            let head = Head::request(Encoding::Json, request::HEARTBEAT, 0).one_way();
            FrameWriter::new(out, head).finish(&self.heartbeat);
        }
        self.role.write(now, books, out)
    }

    #[inline]
    fn read(&mut self, now: Nanos, books: &mut Books, frame: Frame<'_>) -> Result<(), Problem> {
        self.role.read(now, books, frame)
    }

    fn awaits_reply(&self) -> bool {
        self.role.awaits_reply()
    }
}

/// The body of the heartbeat of the run's producer with this `number`.
pub fn producer_heartbeat(group: &str, number: u32) -> Vec<u8> {
    let (client, producer) = (format!("{group}@producer-{number}"), json!({"groupName": group}));
    json!({"clientID": client, "producerDataSet": [producer], "consumerDataSet": []}).to_string().into_bytes()
}

/// The body of the heartbeat of the run's consumer with this `number`.
pub fn consumer_heartbeat(plan: &Plan, group: &str, number: u32) -> Vec<u8> {
    let filter = plan.filter();
    let tags: &[&str] = if filter == Some(Filter::Tag) { &[Filter::Tag.expression()] } else { &[] };
    let codes: Vec<_> = tags.iter().copied().map(java_hash).collect();
    let subscription = |topic| {
        json!({
            "topic": topic,
            "expressionType": filter.unwrap_or(Filter::Tag).expression_type(),
            "subString": filter.map_or("*", Filter::expression),
            "tagsSet": tags,
            "codeSet": codes,
            "subVersion": SUBSCRIPTION_VERSION,
        })
    };
    let consumer = json!({
        "groupName": group,
        "consumeType": if plan.reading == Reading::Pop { "CONSUME_POP" } else { "CONSUME_PASSIVELY" },
        "messageModel": "CLUSTERING",
        "consumeFromWhere": "CONSUME_FROM_FIRST_OFFSET",
        "subscriptionDataSet": plan.topics.iter().map(subscription).collect::<Vec<_>>(),
    });
    let client = format!("{group}@{number}");
    json!({"clientID": client, "producerDataSet": [], "consumerDataSet": [consumer]}).to_string().into_bytes()
}

/// Apache matches tags by the hashes that the client gives it.
fn java_hash(ascii: &str) -> i32 {
    ascii.bytes().fold(0, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()))
}
