//! Where guarded sends wait for their keys: a batch at a time, so that they keep their order.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::join_all;
use smallvec::SmallVec;

use super::claims::{Claim, Standing};
use super::earlier::Earlier;
use crate::broker::send::Order;
use crate::broker::{Broker, Outcome, Reason, Refusal};
use crate::runtime::Millis;
use crate::store::message::{Message, flag};
use crate::store::{Appended, Position};

/// How often a resend looks whether the send before it has ended. It waits twice as long each time.
const MAX_ATTEMPTS: u32 = 10;
const FIRST_PAUSE: Duration = Duration::from_micros(500);

struct Held {
    order: Order,
    window: Millis,
    records: Range<usize>,
    claims: Range<usize>,
    attempts: u32,
}

#[derive(Default)]
pub struct Waiting {
    sends: Vec<Held>,
    records: Vec<u8>,
    claims: Vec<Claim>,
}

/// Where the answer for one message of a send comes from.
#[derive(Clone, Copy)]
enum Source {
    Earlier(Earlier),
    /// The message with this number among those that are stored now.
    Stored(usize),
}

enum Halt {
    /// Another send with one of the keys is in flight.
    TooSoon,
    Refused(Refusal),
}

/// What a send that has passed the gate carries until it is answered.
#[derive(Default)]
pub struct Guard {
    claims: SmallVec<[Claim; 1]>,
    window: Millis,
    is_half: bool,
    /// Empty unless some message is a resend.
    sources: Vec<Source>,
}

impl Guard {
    pub fn first_earlier(&self) -> Option<&Earlier> {
        if let Some(Source::Earlier(earlier)) = self.sources.first() { Some(earlier) } else { None }
    }

    /// Turns the positions of what was stored into those of all that was sent.
    #[inline]
    pub fn merge(&self, positions: &mut SmallVec<[Position; 2]>) {
        if !self.sources.is_empty() {
            let position = |source: &Source| match *source {
                Source::Earlier(earlier) => earlier.position,
                Source::Stored(number) => positions[number],
            };
            *positions = self.sources.iter().map(position).collect();
        }
    }
}

impl Broker {
    pub(in crate::broker) fn hold_for_claims(&self, order: Order, window: Millis, messages: &[Message<'_>]) {
        self.hold(Held { order, window, records: 0..0, claims: 0..0, attempts: 0 }, messages.iter().copied());
    }

    fn hold<'a>(&self, held: Held, messages: impl Iterator<Item = Message<'a>>) {
        let (waiting, is_half) = (&mut *self.dedup.waiting.borrow_mut(), held.order.handling.is_half());
        let (records_from, claims_from) = (waiting.records.len(), waiting.claims.len());
        for mut message in messages {
            message.system_flags |= if is_half { flag::HALF } else { flag::DEDUPLICATED };
            message.encode(&mut waiting.records);
            waiting.claims.push(Claim::new(held.order.place.key.topic, message.unique_key(), is_half));
        }
        let (records, claims) = (records_from..waiting.records.len(), claims_from..waiting.claims.len());
        waiting.sends.push(Held { records, claims, ..held });
        self.dedup.arrived.ring();
    }

    /// A half message's key stays reserved until its verdict.
    #[inline]
    pub(in crate::broker) fn release_guard(&self, guard: &Guard, is_stored: bool) {
        if !(guard.is_half && is_stored) {
            guard.claims.iter().for_each(|&claim| self.release(claim, is_stored.then_some(guard.window)));
        }
    }

    pub(in crate::broker) async fn admit_forever(self: Rc<Self>) {
        loop {
            self.dedup.arrived.rung().await;
            let Waiting { sends, records, claims } = self.dedup.waiting.take();
            let standings = self.reserve(&claims).await;
            let is_new = |held: &Held| standings[held.claims.clone()].iter().all(|&it| it == Standing::New);
            let look_up = |held: &Held| {
                self.sources(held.order, &records[held.records.clone()], &standings[held.claims.clone()])
            };
            let mut looked_up =
                join_all(sends.iter().filter(|held| !is_new(held)).map(look_up)).await.into_iter();
            for held in sends {
                let sources =
                    if is_new(&held) { Ok(Vec::new()) } else { looked_up.next().expect("it was asked") };
                let (records, numbers) = (&records[held.records.clone()], held.claims.clone());
                self.admit(held, records, claims[numbers.clone()].iter().zip(&standings[numbers]), sources);
            }
        }
    }

    async fn sources(
        self: &Rc<Self>,
        order: Order,
        records: &[u8],
        standings: &[Standing],
    ) -> Result<Vec<Source>, Halt> {
        let (mut sources, mut by_key, mut stored) = (Vec::new(), HashMap::default(), 0);
        for (message, &standing) in Message::decode_all(records).zip(standings) {
            let key = message.unique_key();
            if let Some(&source) = by_key.get(key) {
                sources.push(source);
                continue;
            }
            let earlier = match standing {
                Standing::New => None,
                _ => self
                    .earlier(order.place.key.topic, key, order.handling.is_half())
                    .await
                    .map_err(Halt::Refused)?,
            };
            let source = match earlier {
                // Taking it would let the application do its part of a transaction that can never commit.
                Some(Earlier { outcome: Some(Outcome::RolledBack), .. }) => {
                    let remark = "the transaction with this unique key was rolled back; start the next with a new message";
                    return Err(Halt::Refused(Reason::NotOpen.because(remark)));
                }
                Some(earlier) => Source::Earlier(earlier),
                None if standing == Standing::Taken => return Err(Halt::TooSoon),
                None => {
                    stored += 1;
                    Source::Stored(stored - 1)
                }
            };
            by_key.insert(key, source);
            sources.push(source);
        }
        Ok(sources)
    }

    fn admit<'a>(
        self: &Rc<Self>,
        held: Held,
        records: &[u8],
        claims: impl Iterator<Item = (&'a Claim, &'a Standing)>,
        sources: Result<Vec<Source>, Halt>,
    ) {
        let (order, mut guard, mut messages) = (held.order, Guard::default(), SmallVec::<[_; 1]>::new());
        for (number, (message, (&claim, &standing))) in Message::decode_all(records).zip(claims).enumerate() {
            match sources.as_ref().map(|sources| sources.get(number)) {
                _ if standing == Standing::Taken => {}
                Ok(None | Some(Source::Stored(_))) => {
                    guard.claims.push(claim);
                    messages.push(message);
                }
                _ => self.release(claim, None),
            }
        }
        match sources {
            Err(Halt::Refused(refusal)) => self.acknowledge(order.ticket, Err(refusal)),
            Err(Halt::TooSoon) => self.hold_again(held, records.to_vec()),
            Ok(sources) => {
                let (window, is_half) = (held.window, order.handling.is_half());
                self.set_guard(order.ticket, Guard { window, is_half, sources, ..guard });
                if messages.is_empty() {
                    self.acknowledge(order.ticket, Ok(Appended::unqueued(Position(0), Position(0))));
                } else {
                    self.dispatch(order, &messages);
                }
            }
        }
    }

    fn hold_again(self: &Rc<Self>, held: Held, records: Vec<u8>) {
        if held.attempts == MAX_ATTEMPTS {
            let remark = "an earlier send with the same unique key is still being stored";
            return self.acknowledge(held.order.ticket, Err(Reason::Unavailable.because(remark)));
        }
        self.admission.end_probe(held.order.ticket.slot);
        let broker = self.clone();
        self.spawn(async move {
            // Chance parts two batches that each hold a key of the other.
            let stretch = 1.0 + (broker.host.random() % 1000) as f64 / 1000.0;
            broker.host.sleep(FIRST_PAUSE.mul_f64(stretch) * (1 << held.attempts)).await;
            broker.hold(Held { attempts: held.attempts + 1, ..held }, Message::decode_all(&records));
        });
    }
}
