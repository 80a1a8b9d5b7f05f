//! Everything that one core knows of a run. No wire format reaches here, so all workloads share it.

use std::collections::BTreeMap;

use serde::Serialize;

use super::ledger::Ledger;
use super::meter::Meter;
use super::payload::{Bodies, Stamp};
use super::schedule::{Nanos, Turn};

/// One of the run's queues.
pub struct Queue {
    /// What stamps call it.
    pub number: u32,
    /// Its topic's place in the plan.
    pub topic: usize,
    /// What the broker calls it.
    pub id: u32,
    /// Older messages are not this run's.
    pub first_offset: u64,
    pub ledger: Ledger,
}

/// A send that awaits its answer.
#[derive(Clone, Copy)]
pub struct Pending {
    /// The queue's place in [`Books::queues`].
    pub queue: usize,
    pub first: Stamp,
    pub messages: u32,
}

pub struct Delivery<'a> {
    pub offset: u64,
    pub key: &'a [u8],
    pub body: &'a [u8],
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Refusals {
    pub requests: u64,
    pub first_remark: String,
}

pub struct Books {
    run: u32,
    pub bodies: Bodies,
    /// No other core sends to these, or reads them.
    pub queues: Vec<Queue>,
    next_queue: usize,
    pub sends: Meter,
    pub deliveries: Meter,
    pub refusals: BTreeMap<i32, Refusals>,
    /// Sends that a fixed rate called for, and for which the run ended too soon.
    pub unsent: u64,
    pub producers_at_work: usize,
    /// When the last producer finished or a message last came for the first time.
    pub last_advance: Nanos,
}

impl Books {
    pub fn new(run: u32, size: usize) -> Self {
        Self {
            run,
            bodies: Bodies::new(size),
            queues: Vec::new(),
            next_queue: 0,
            sends: Meter::default(),
            deliveries: Meter::default(),
            refusals: BTreeMap::new(),
            unsent: 0,
            producers_at_work: 0,
            last_advance: 0,
        }
    }

    /// Gives a send the next queue in turn.
    #[inline]
    pub fn issue(&mut self, producer: u32, Turn { due, messages }: Turn) -> Pending {
        let queue = self.next_queue;
        self.next_queue = if queue + 1 == self.queues.len() { 0 } else { queue + 1 };
        let Queue { number, ledger, .. } = &mut self.queues[queue];
        let first = Stamp { run: self.run, queue: *number, producer, sequence: ledger.issue(messages), due };
        Pending { queue, first, messages }
    }

    #[inline]
    pub fn acknowledge(&mut self, now: Nanos, send: Pending, first_offset: u64) {
        let ledger = &mut self.queues[send.queue].ledger;
        for (stamp, offset) in send.first.batch(send.messages).zip(first_offset..) {
            ledger.acknowledge(stamp, offset);
        }
        self.sends.record(now, send.first.due, send.messages);
    }

    /// Notes that the broker did not store a send.
    pub fn refuse(&mut self, send: Pending) {
        let ledger = &mut self.queues[send.queue].ledger;
        send.first.batch(send.messages).for_each(|stamp| ledger.refuse(stamp.sequence));
    }

    pub fn count_refusal(&mut self, code: i32, remark: &str) {
        let first = || Refusals { requests: 0, first_remark: remark.lines().take(1).collect() };
        self.refusals.entry(code).or_insert_with(first).requests += 1;
    }

    #[inline]
    pub fn deliver(&mut self, now: Nanos, queue: usize, Delivery { offset, key, body }: Delivery<'_>) {
        let Queue { number, ledger, .. } = &mut self.queues[queue];
        match Stamp::read(body).filter(|stamp| stamp.run == self.run) {
            Some(stamp)
                if stamp.queue == *number && key == stamp.key() && self.bodies.is_intact(stamp, body) =>
            {
                if ledger.deliver(stamp.sequence, offset) {
                    self.deliveries.record(now, stamp.due, 1);
                    self.last_advance = now;
                }
            }
            // Someone else may be using the topic.
            None if !Stamp::is_key_of_run(key, self.run) => {}
            _ => ledger.deliver_damaged(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::ledger::Faults;

    /// The faults after one send, and the delivery of the key and body that `change` leaves.
    fn faults(change: impl FnOnce(&Bodies, Stamp, &mut Vec<u8>, &mut Vec<u8>)) -> Faults {
        let queue = Queue { number: 3, topic: 0, id: 3, first_offset: 0, ledger: Ledger::new(0) };
        let mut books = Books::new(7, 64);
        books.queues.push(queue);
        let send = books.issue(0, Turn { due: 0, messages: 1 });
        books.acknowledge(1, send, 0);
        let (mut key, mut body) = (send.first.key().to_vec(), Vec::new());
        books.bodies.write(send.first, &mut body);
        change(&books.bodies, send.first, &mut key, &mut body);
        books.deliver(2, 0, Delivery { offset: 0, key: &key, body: &body });
        books.queues[0].ledger.faults(true)
    }

    fn faults_with_another(other: fn(Stamp) -> Stamp) -> Faults {
        faults(|bodies, stamp, key, body| {
            *key = other(stamp).key().to_vec();
            body.clear();
            bodies.write(other(stamp), body);
        })
    }

    #[test]
    fn damage_is_told_apart_from_the_messages_of_others() {
        let damaged = Faults { damaged: 1, ..Faults::default() };
        assert_eq!(faults(|_, _, _, _| {}), Faults::default());
        assert_eq!(faults(|_, _, _, body| body[0] ^= 1), damaged);
        assert_eq!(faults(|_, _, _, body| body[63] ^= 1), damaged);
        assert_eq!(faults(|_, _, key, _| key.clear()), damaged);
        assert_eq!(faults_with_another(|stamp| Stamp { queue: 4, ..stamp }), damaged);
        assert_eq!(
            faults_with_another(|stamp| Stamp { run: 8, ..stamp }),
            Faults { lost: 1, ..Faults::default() }
        );
    }
}
