//! Taking messages from producers.

use std::cell::RefCell;
use std::rc::Rc;

use slab::Slab;
use smallvec::SmallVec;

use super::catalog::Place;
use super::dedup::{self, Guard};
use super::kind::{self, Handling};
use super::meters::Stopwatch;
use super::routing::{Letter, Mail};
use super::unique_key::UniqueKeys;
use super::{Broker, Permission, Reason, Refusal, Topic};
use crate::runtime::{Host, Millis};
use crate::store::message::{MAX_BODY, MAX_PROPERTIES, Message, body_crc, flag};
use crate::store::properties::{self, CLUSTER, Properties, UNIQUE_KEY};
use crate::store::{Appended, MAX_GROUP, Position, TopicId};

pub const REGION: &str = "DefaultRegion";

/// Hears how sends ended. Sends are too many to give each a task.
pub trait Acknowledge {
    /// `tag` is the one given to [`Broker::send`]. This may be called before that returns.
    fn acknowledge(&self, tag: u64, outcome: Result<Receipt<'_>, Refusal>);
}

pub struct Receipt<'a> {
    pub queue: u32,
    pub first_offset: u64,
    pub positions: &'a [Position],
    /// Of the first message.
    pub unique_key: &'a [u8],
    /// For a message that can be recalled: its topic, and when it is due.
    pub recall: Option<(&'a str, Millis)>,
}

/// Finds a send again on the core that took it.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    core: u32,
    pub slot: u32,
}

/// What a shard is told to do with the messages of a send.
#[derive(Clone, Copy)]
pub(super) struct Order {
    pub place: Place,
    pub handling: Handling,
    pub ticket: Ticket,
}

/// Java's keys are 32 or 56 digits long.
type UniqueKey = SmallVec<[u8; 56]>;

struct InFlight {
    sender: Rc<dyn Acknowledge>,
    tag: u64,
    queue: u32,
    size: usize,
    unique_key: UniqueKey,
    recall: Option<(TopicId, Millis)>,
    guard: Guard,
    stopwatch: Option<Stopwatch>,
}

/// The sends that this core has taken and not yet answered.
pub(super) struct Sends {
    in_flight: RefCell<Slab<InFlight>>,
    unique_keys: RefCell<UniqueKeys>,
    /// Room for the properties of the send at hand.
    scratch: RefCell<Vec<u8>>,
}

impl Sends {
    pub fn new(host: &dyn Host) -> Self {
        Self {
            in_flight: RefCell::default(),
            unique_keys: RefCell::new(UniqueKeys::new(host)),
            scratch: RefCell::default(),
        }
    }

    pub fn are_answered(&self) -> bool {
        self.in_flight.borrow().is_empty()
    }
}

impl Broker {
    /// Stores `drafts` together in one queue, or in any if `queue` is `None`. `sender` hears the
    /// outcome once, unless the send is refused right here. A core's sends to a queue keep their order.
    pub fn send(
        self: &Rc<Self>,
        topic: &Topic,
        queue: Option<u32>,
        drafts: &[Message<'_>],
        sender: Rc<dyn Acknowledge>,
        tag: u64,
    ) -> Result<(), Refusal> {
        topic.require(Permission::WRITE)?;
        let mut scratch = self.sends.scratch.borrow_mut();
        let (mut one, mut many);
        let messages: &mut [_] = if let &[only] = drafts {
            one = [only];
            &mut one
        } else {
            many = drafts.to_vec();
            &mut many
        };
        let (unique_key, mut handling) = self.complete(topic, messages, &mut scratch)?;
        if handling == Handling::Lite && !topic.has_lite_topics() {
            handling = Handling::Now;
        }
        let writable = topic.settings.write_queues.max(1);
        let queue = match handling {
            Handling::Prioritised(priority) => priority.min(writable - 1),
            Handling::Lite => topic.lite_home_of(messages)?,
            _ => queue.unwrap_or_else(|| (self.host.random() % u64::from(writable)) as u32),
        };
        let place = topic.place(queue, topic.settings.queues())?;
        let size = handling.stored_size(messages);
        if size > MAX_GROUP {
            let remark =
                format!("the batch would take {size} bytes when stored, over the limit of {MAX_GROUP}");
            return Err(Reason::BadMessage.because(remark));
        }

        let sender = self.pace_send(topic.id, messages.len(), sender)?;
        let recall = if let Handling::Timed(due) = handling { Some((topic.id, due)) } else { None };
        let stopwatch = self.meters.time_send(self.sends.in_flight.borrow().len(), &*self.host);
        let in_flight =
            InFlight { sender, tag, queue, size, unique_key, recall, guard: Guard::default(), stopwatch };
        let slot = self.sends.in_flight.borrow_mut().insert(in_flight);
        self.admission.take(slot as u32, size, &*self.host);
        let order =
            Order { place, handling, ticket: Ticket { core: self.outbox.core() as u32, slot: slot as u32 } };
        match handling {
            Handling::Cancelling(due) => self.cancel(&topic.name, due, &messages[0], order.ticket),
            _ => match dedup::window(topic, handling.is_half()) {
                Some(window) => self.hold_for_claims(order, window, messages),
                None => self.dispatch(order, messages),
            },
        }
        Ok(())
    }

    #[inline]
    pub(super) fn dispatch(&self, order: Order, messages: &[Message<'_>]) {
        match &self.shards[usize::from(order.place.shard)] {
            Some(shard) => shard.append(self, order, messages),
            None => {
                let attach = |out: &mut Vec<u8>| messages.iter().for_each(|message| message.encode(out));
                self.outbox.post_with(self.core_of(order.place.shard), Mail(Letter::Send(order)), attach);
            }
        }
    }

    pub(super) fn set_guard(&self, ticket: Ticket, guard: Guard) {
        self.sends.in_flight.borrow_mut()[ticket.slot as usize].guard = guard;
    }

    /// Checks the messages and adds what the broker owes them. Returns the first one's key, and their handling.
    #[inline]
    pub(super) fn complete<'a>(
        &self,
        topic: &'a Topic,
        messages: &mut [Message<'a>],
        scratch: &'a mut Vec<u8>,
    ) -> Result<(UniqueKey, Handling), Refusal> {
        let (mut lengths, mut first) = (SmallVec::<[usize; 1]>::new(), None);
        scratch.clear();
        for Message { body, properties, .. } in &*messages {
            check_body(body)?;
            let start = scratch.len();
            let (key, handling) = self.complete_properties(*properties, scratch)?;
            if messages.len() > 1 && !handling.is_immediate() {
                return Err(Reason::BadMessage.because("a batch cannot be scheduled or transactional"));
            }
            let (_, shared) = first.get_or_insert((key, handling));
            *shared = match (*shared, handling) {
                (Handling::Lite, _) | (_, Handling::Lite) => Handling::Lite,
                (one, other) if one == other => one,
                _ => Handling::Now,
            };
            lengths.push(scratch.len() - start);
        }
        let mut packed = &scratch[..];
        for (message, &len) in messages.iter_mut().zip(&lengths) {
            message.topic = topic.name.as_bytes();
            message.body_crc = body_crc(message.body);
            // These are for the broker to set.
            message.system_flags &= !(flag::TRANSACTION | flag::DEDUPLICATED);
            message.properties = Properties(packed.split_off(..len).expect("each length was measured"));
        }
        first.ok_or_else(|| Reason::BadMessage.because("the batch is empty"))
    }

    /// Appends to `out` the properties that are stored for `given`.
    #[inline]
    fn complete_properties(
        &self,
        given: Properties<'_>,
        out: &mut Vec<u8>,
    ) -> Result<(UniqueKey, Handling), Refusal> {
        // A message that is sent on must not keep the marks of its last delivery.
        let is_stale = |name: &[u8]| matches!(name, b"CLUSTER" | b"DELAY" | b"MSG_REGION" | b"POP_CK");
        let (start, mut unique_key, mut is_plain) = (out.len(), None, true);
        for (name, value) in given.iter() {
            is_plain &= !is_stale(name) && !kind::affects_handling(name);
            if name == UNIQUE_KEY.as_bytes() {
                unique_key = Some(UniqueKey::from_slice(value));
            }
        }
        if is_plain {
            properties::push_all(out, given);
        } else {
            given
                .iter()
                .filter(|(name, _)| !is_stale(name))
                .for_each(|(name, value)| properties::push(out, name, value));
        }
        let unique_key = unique_key.unwrap_or_else(|| {
            let made = self.sends.unique_keys.borrow_mut().next(self.host.now());
            properties::push(out, UNIQUE_KEY, made);
            UniqueKey::from_slice(&made)
        });
        let handling = if is_plain { Handling::Now } else { Handling::of(given, self.host.now())? };
        if let Some(due) = handling.due() {
            properties::push(out, kind::DUE, itoa::Buffer::new().format(due));
        }
        // Java traces the consumption only of a message that has this.
        properties::push(out, "MSG_REGION", REGION);
        properties::push(out, CLUSTER, &self.config.cluster_name);
        match out.len() - start {
            ..=MAX_PROPERTIES => Ok((unique_key, handling)),
            len => Err(Reason::BadMessage
                .because(format!("properties of {len} bytes are over the limit of {MAX_PROPERTIES}"))),
        }
    }

    /// Tells the sender, through the core that took the send.
    #[inline]
    pub(super) fn acknowledge(&self, ticket: Ticket, outcome: Result<Appended, Refusal>) {
        if ticket.core as usize != self.outbox.core() {
            return self.outbox.post(ticket.core as usize, Mail(Letter::Acknowledge(ticket, outcome)));
        }
        let InFlight { sender, tag, mut queue, size, unique_key, mut recall, guard, stopwatch } =
            self.sends.in_flight.borrow_mut().remove(ticket.slot as usize);
        self.admission.give_back(ticket.slot, size, &*self.host);
        self.release_guard(&guard, outcome.is_ok());
        stopwatch.into_iter().for_each(|stopwatch| self.meters.stop(stopwatch, &*self.host));
        match outcome {
            Ok(Appended { mut first_offset, mut positions, .. }) => {
                if let Some(first) = guard.first_earlier() {
                    (queue, first_offset) = (first.queue, first.offset);
                    recall = recall.zip(first.due).map(|((topic, _), due)| (topic, due));
                }
                guard.merge(&mut positions);
                let catalog = self.catalog.borrow();
                let recall = recall.and_then(|(topic, due)| Some((&*catalog.topic_by_id(topic)?.name, due)));
                let receipt =
                    Receipt { queue, first_offset, positions: &positions, unique_key: &unique_key, recall };
                sender.acknowledge(tag, Ok(receipt));
            }
            Err(refusal) => sender.acknowledge(tag, Err(refusal)),
        }
    }
}

#[inline]
pub(super) fn check_body(body: &[u8]) -> Result<(), Refusal> {
    let remark = || format!("a body must be 1 to {MAX_BODY} bytes long, not {}", body.len());
    if (1..=MAX_BODY).contains(&body.len()) { Ok(()) } else { Err(Reason::BadMessage.because(remark())) }
}
