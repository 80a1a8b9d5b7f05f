//! A connection that sends.

use std::ops::RangeInclusive;

use super::wire::{Answer, Calls};
use crate::bench::books::{Books, Pending};
use crate::bench::labels::business_key;
use crate::bench::plan::Plan;
use crate::bench::role::{Next, Role};
use crate::bench::schedule::Nanos;
use crate::bench::window::Window;
use crate::grpc::codes::{encoding, message_type, method, status};
use crate::grpc::consistent_hash;
use crate::grpc::messages::{Message, Resource, SendRequest, SendResponse, SystemProperties, Time};
use crate::remoting::client::Problem;
use crate::runtime::{Host, Machine};

/// Stored, but not flushed or not replicated in time.
const STORED_WITH_WARNING: RangeInclusive<i32> = 50401..=50402;

/// For each queue of a topic with so many, a message group that goes there. The broker picks the queue
/// of any other message, and the books must know it.
pub fn message_groups(queues: u32) -> Vec<String> {
    let (mut groups, mut missing) = (vec![String::new(); queues as usize], queues);
    let mut random = fastrand::Rng::with_seed(1);
    while missing > 0 {
        let group = format!("{:016x}", random.u64(..));
        missing -= u32::from(
            std::mem::replace(&mut groups[consistent_hash(&group, queues) as usize], group).is_empty(),
        );
    }
    groups
}

pub struct Sender<'a> {
    plan: &'a Plan,
    groups: &'a [String],
    window: Window,
}

impl<'a> Sender<'a> {
    pub fn new(plan: &'a Plan, groups: &'a [String], number: u32, start: Nanos) -> Self {
        Self { plan, groups, window: Window::new(plan, number, start) }
    }

    fn request(&self, Pending { queue, first: stamp, .. }: Pending, books: &Books) -> SendRequest {
        let (queue, mut body) = (&books.queues[queue], Vec::with_capacity(self.plan.size));
        books.bodies.write(stamp, &mut body);
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let system = SystemProperties {
            tag: Some("TagA".into()),
            keys: self.plan.keys.then(|| text(&business_key(stamp))).into_iter().collect(),
            message_id: text(&stamp.key()),
            body_encoding: encoding::IDENTITY,
            message_type: message_type::FIFO,
            born_at: Some(Time::of(Machine.now())),
            born_host: "pintle-bench".into(),
            message_group: Some(self.groups[queue.id as usize].clone()),
            ..SystemProperties::default()
        };
        let topic = Resource::named(&self.plan.topics[queue.topic]);
        SendRequest {
            messages: vec![Message { topic, user_properties: Vec::new(), system, body: body.into() }],
        }
    }
}

impl Role<Calls> for Sender<'_> {
    fn write(&mut self, now: Nanos, books: &mut Books, calls: &mut Calls) -> Next {
        while let Some((key, send)) = self.window.take(now, books) {
            calls.start(method::SEND, key, &self.request(send, books));
        }
        self.window.next(now, books)
    }

    fn read(&mut self, now: Nanos, books: &mut Books, answer: Answer) -> Result<(), Problem> {
        let (send, SendResponse { status, entries }) = (self.window.answered(answer.tag)?, answer.first()?);
        if status.code != status::OK {
            books.count_refusal(status.code, &status.message);
        }
        match entries.first() {
            Some(entry) if status.code == status::OK => books.acknowledge(now, send, entry.offset as u64),
            // Such a message has no offset that it could be checked against.
            _ if status.code == status::OK || STORED_WITH_WARNING.contains(&status.code) => {
                return Err(Problem::Refused { code: status.code, remark: status.message });
            }
            _ => books.refuse(send),
        }
        Ok(())
    }

    fn awaits_reply(&self) -> bool {
        !self.window.is_empty()
    }
}
