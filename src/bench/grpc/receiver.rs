//! A simple consumer: it receives from all the queues of a topic, and acknowledges each message by itself.

use slab::Slab;

use super::wire::{Answer, Calls};
use crate::bench::books::{Books, Delivery, Receipt};
use crate::bench::plan::Plan;
use crate::bench::popper::{INVISIBLE_MILLIS, MAX_IN_FLIGHT, POPS_IN_FLIGHT};
use crate::bench::role::{Next, Role};
use crate::bench::schedule::Nanos;
use crate::grpc::codes::{client_type, filter, method, status};
use crate::grpc::framing;
use crate::grpc::messages::{
    Ack, AckRequest, Filter, HeartbeatRequest, Message, MessageQueue, Node, Outcome, ReceiveRequest,
    ReceiveResponse, Resource, Settings, Status, Subscribing, Subscription, Time,
};
use crate::remoting::client::Problem;

const HEARTBEAT_EVERY: Nanos = 10_000_000_000;

enum Request {
    Receive,
    Heartbeat,
    /// Without a receipt, the message is damaged or someone else's.
    Ack(Option<Receipt>),
}

pub struct Receiver<'a> {
    plan: &'a Plan,
    request: ReceiveRequest,
    in_flight: Slab<Request>,
    receives: usize,
    unsent_acks: Vec<(usize, Ack)>,
    next_beat: Nanos,
}

impl<'a> Receiver<'a> {
    pub fn new(plan: &'a Plan, broker_name: &str, group: &str) -> Self {
        let broker = Node { name: broker_name.into(), ..Node::default() };
        let request = ReceiveRequest {
            group: Resource::named(group),
            queue: MessageQueue {
                topic: Resource::named(&plan.topics[0]),
                broker,
                ..MessageQueue::default()
            },
            filter: Filter { language: filter::TAG, expression: "*".into() },
            batch_size: plan.pull_batch as i32,
            invisible: Some(Time::of(INVISIBLE_MILLIS.into())),
            poll_time: Some(Time::of(plan.wait_and_timeout().0.as_millis() as u64)),
            ..ReceiveRequest::default()
        };
        Self { plan, request, in_flight: Slab::new(), receives: 0, unsent_acks: Vec::new(), next_beat: 0 }
    }

    pub fn settings(&self) -> Settings {
        let ReceiveRequest { group, queue, filter, poll_time, .. } = self.request.clone();
        let subscriptions = vec![Subscription { topic: queue.topic, filter }];
        Settings {
            client_type: Some(client_type::SIMPLE_CONSUMER),
            request_timeout: Some(Time::of(3000)),
            subscription: Some(Subscribing { group, subscriptions, poll_time, ..Subscribing::default() }),
            ..Settings::default()
        }
    }

    fn take(&mut self, books: &mut Books, Message { system, body, .. }: Message) {
        // With one topic and one core, a queue's id is its place in the books.
        let queue = usize::try_from(system.queue_id).ok().filter(|&queue| queue < books.queues.len());
        let offset = system.queue_offset.unwrap_or_default() as u64;
        let delivery = Delivery { offset, key: system.message_id.as_bytes(), body: &body };
        let tag = self.in_flight.insert(Request::Ack(queue.and_then(|queue| books.inspect(queue, delivery))));
        let receipt_handle = system.receipt_handle.unwrap_or_default();
        self.unsent_acks.push((tag, Ack { message_id: system.message_id, receipt_handle }));
    }
}

impl Role<Calls> for Receiver<'_> {
    fn write(&mut self, now: Nanos, books: &mut Books, calls: &mut Calls) -> Next {
        if books.is_drained(now, self.plan.timeout, self.in_flight.len() == self.receives) {
            return Next::Finish;
        }
        let (group, topic) = (&self.request.group, &self.request.queue.topic);
        for (tag, ack) in self.unsent_acks.drain(..) {
            calls.start(
                method::ACK,
                tag,
                &AckRequest { group: group.clone(), topic: topic.clone(), entries: vec![ack] },
            );
        }
        if now >= self.next_beat {
            self.next_beat = now + HEARTBEAT_EVERY;
            let heartbeat =
                HeartbeatRequest { group: group.clone(), client_type: client_type::SIMPLE_CONSUMER };
            calls.start(method::HEARTBEAT, self.in_flight.insert(Request::Heartbeat), &heartbeat);
        }
        while self.receives < POPS_IN_FLIGHT && self.in_flight.len() < MAX_IN_FLIGHT {
            self.receives += 1;
            calls.start(method::RECEIVE, self.in_flight.insert(Request::Receive), &self.request);
        }
        Next::Listen
    }

    fn read(&mut self, now: Nanos, books: &mut Books, answer: Answer) -> Result<(), Problem> {
        let (request, Outcome { status: Status { code, message } }) =
            (self.in_flight.remove(answer.tag), answer.first()?);
        match (request, code) {
            (Request::Ack(receipt), status::OK) => {
                receipt.into_iter().for_each(|receipt| books.count(now, receipt))
            }
            (Request::Heartbeat, status::OK) => {}
            (Request::Receive, status::OK | status::MESSAGE_NOT_FOUND | status::TOO_MANY_REQUESTS) => {
                self.receives -= 1;
                if code == status::TOO_MANY_REQUESTS {
                    books.count_refusal(code, &message);
                }
                for bytes in answer.messages {
                    let response: ReceiveResponse = framing::decode(bytes).map_err(Problem::unreadable)?;
                    response.message.into_iter().for_each(|message| self.take(books, message));
                }
            }
            _ => return Err(Problem::Refused { code, remark: message }),
        }
        Ok(())
    }

    fn awaits_reply(&self) -> bool {
        !self.in_flight.is_empty()
    }
}
