//! Taking messages from producers.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use event_listener::Event;
use slab::Slab;
use smallvec::SmallVec;

use super::routing::{Letter, Mail};
use super::unique_key::UniqueKeys;
use super::{Broker, Permission, Reason, Refusal, Topic};
use crate::runtime::Host;
use crate::store::message::{MAX_BODY, MAX_PROPERTIES, Message, body_crc};
use crate::store::properties::{self, CLUSTER, Properties, UNIQUE_KEY};
use crate::store::{Appended, MAX_GROUP, Position, stored_size};

pub const REGION: &str = "DefaultRegion";
/// More in flight than this would only wait longer for the disk.
const MAX_BYTES_IN_FLIGHT: usize = 32 << 20;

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
}

/// Finds a send again on the core that took it.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    core: u32,
    slot: u32,
}

/// Java's keys are 32 or 56 digits long.
type UniqueKey = SmallVec<[u8; 56]>;

struct InFlight {
    sender: Rc<dyn Acknowledge>,
    tag: u64,
    queue: u32,
    size: usize,
    unique_key: UniqueKey,
}

/// The sends that this core has taken and not yet answered.
pub(super) struct Sends {
    in_flight: RefCell<Slab<InFlight>>,
    bytes: Cell<usize>,
    max_bytes: usize,
    relieved: Event,
    unique_keys: RefCell<UniqueKeys>,
    /// Room for the properties of the send at hand.
    scratch: RefCell<Vec<u8>>,
}

impl Sends {
    pub fn new(memory: usize, host: &dyn Host) -> Self {
        Self {
            in_flight: RefCell::default(),
            bytes: Cell::new(0),
            max_bytes: memory.min(MAX_BYTES_IN_FLIGHT),
            relieved: Event::new(),
            unique_keys: RefCell::new(UniqueKeys::new(host)),
            scratch: RefCell::default(),
        }
    }
}

impl Broker {
    /// Waits while the disk is too far behind for this core to take more sends.
    pub async fn room_to_send(&self) {
        while self.sends.bytes.get() > self.sends.max_bytes {
            self.sends.relieved.listen().await;
        }
    }

    /// Stores `drafts` together in one queue, or in any if `queue` is `None`. `sender` hears the
    /// outcome once, unless the send is refused right here. A core's sends to a queue keep their order.
    pub fn send(
        &self,
        topic: &Topic,
        queue: Option<u32>,
        drafts: &[Message<'_>],
        sender: Rc<dyn Acknowledge>,
        tag: u64,
    ) -> Result<(), Refusal> {
        topic.require(Permission::WRITE)?;
        let queue = queue
            .unwrap_or_else(|| (self.host.random() % u64::from(topic.settings.write_queues.max(1))) as u32);
        let place = topic.place(queue, topic.settings.queues())?;

        let mut scratch = self.sends.scratch.borrow_mut();
        let (mut one, mut many);
        let messages: &mut [_] = if let &[only] = drafts {
            one = [only];
            &mut one
        } else {
            many = drafts.to_vec();
            &mut many
        };
        let unique_key = self.complete(topic, messages, &mut scratch)?;
        let size = messages.iter().map(stored_size).sum();
        if size > MAX_GROUP {
            let remark =
                format!("the batch would take {size} bytes when stored, over the limit of {MAX_GROUP}");
            return Err(Reason::BadMessage.because(remark));
        }

        self.sends.bytes.update(|bytes| bytes + size);
        let slot =
            self.sends.in_flight.borrow_mut().insert(InFlight { sender, tag, queue, size, unique_key });
        let ticket = Ticket { core: self.outbox.core() as u32, slot: slot as u32 };
        match &self.shards[usize::from(place.shard)] {
            Some(shard) => shard.append(self, place.key, messages, ticket),
            None => {
                self.outbox.post_with(self.core_of(place.shard), Mail(Letter::Send(place, ticket)), |out| {
                    messages.iter().for_each(|message| message.encode(out));
                })
            }
        }
        Ok(())
    }

    /// Checks the messages and adds what the broker owes them. Returns the first one's unique key.
    #[inline]
    pub(super) fn complete<'a>(
        &self,
        topic: &'a Topic,
        messages: &mut [Message<'a>],
        scratch: &'a mut Vec<u8>,
    ) -> Result<UniqueKey, Refusal> {
        let (mut lengths, mut first_key) = (SmallVec::<[usize; 1]>::new(), None);
        scratch.clear();
        for Message { body, properties, .. } in &*messages {
            check_body(body)?;
            let start = scratch.len();
            first_key.get_or_insert(self.complete_properties(*properties, scratch)?);
            lengths.push(scratch.len() - start);
        }
        let mut packed = &scratch[..];
        for (message, &len) in messages.iter_mut().zip(&lengths) {
            message.topic = topic.name.as_bytes();
            message.body_crc = body_crc(message.body);
            message.properties = Properties(packed.split_off(..len).expect("each length was measured"));
        }
        first_key.ok_or_else(|| Reason::BadMessage.because("the batch is empty"))
    }

    /// Appends to `out` the properties that are stored for `given`, and returns the unique key.
    #[inline]
    fn complete_properties(&self, given: Properties<'_>, out: &mut Vec<u8>) -> Result<UniqueKey, Refusal> {
        let (start, mut unique_key) = (out.len(), None);
        for (name, value) in given.iter() {
            match name {
                // A message that is sent on must not keep the marks of its last delivery.
                b"CLUSTER" | b"MSG_REGION" | b"POP_CK" => continue,
                b"UNIQ_KEY" => unique_key = Some(UniqueKey::from_slice(value)),
                b"TRAN_MSG" if value.eq_ignore_ascii_case(b"true") => {
                    return Err(unsupported("transactional"));
                }
                b"DELAY" if value != b"0" => return Err(unsupported("scheduled")),
                b"TIMER_DELAY_SEC" | b"TIMER_DELAY_MS" | b"TIMER_DELIVER_MS" => {
                    return Err(unsupported("scheduled"));
                }
                _ => {}
            }
            properties::push(out, name, value);
        }
        let unique_key = unique_key.unwrap_or_else(|| {
            let made = self.sends.unique_keys.borrow_mut().next(self.host.now());
            properties::push(out, UNIQUE_KEY, made);
            UniqueKey::from_slice(&made)
        });
        // Java traces the consumption only of a message that has this.
        properties::push(out, "MSG_REGION", REGION);
        properties::push(out, CLUSTER, &self.config.cluster_name);
        match out.len() - start {
            ..=MAX_PROPERTIES => Ok(unique_key),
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
        let InFlight { sender, tag, queue, size, unique_key } =
            self.sends.in_flight.borrow_mut().remove(ticket.slot as usize);
        let before = self.sends.bytes.replace(self.sends.bytes.get() - size);
        if (before - size..before).contains(&self.sends.max_bytes) {
            self.sends.relieved.notify(usize::MAX);
        }
        match outcome {
            Ok(Appended { first_offset, positions, .. }) => {
                sender.acknowledge(
                    tag,
                    Ok(Receipt { queue, first_offset, positions: &positions, unique_key: &unique_key }),
                );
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

/// Delivering such a message at once, as an ordinary one, would be worse than refusing it.
fn unsupported(kind: &str) -> Refusal {
    Reason::BadMessage.because(format!("this broker does not take {kind} messages"))
}
