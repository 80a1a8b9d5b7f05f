//! Everything that one core knows of a run. No wire format reaches here, so all workloads share it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::filter;
use super::ledger::Ledger;
use super::meter::Meter;
use super::payload::{Bodies, Stamp};
use super::schedule::{Nanos, Turn, nanos};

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

/// A sound message that has come, and that may be counted as delivered.
#[derive(Clone, Copy)]
pub struct Receipt {
    queue: usize,
    pub stamp: Stamp,
    offset: u64,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Refusals {
    pub requests: u64,
    pub first_remark: String,
}

pub struct Books {
    pub run: u32,
    /// Whether consumers want only what the filters match.
    filtered: bool,
    pub bodies: Bodies,
    /// No other core sends to these, or reads them.
    pub queues: Vec<Queue>,
    next_queue: usize,
    pub sends: Meter,
    /// Counts what a filter passed over too.
    pub deliveries: Meter,
    pub passed_over: u64,
    /// The answers to queries, or to the pulls of an idle run.
    pub answers: Meter,
    /// Messages that a query returned although they have another key.
    pub false_hits: u64,
    pub refusals: BTreeMap<i32, Refusals>,
    /// Sends that a fixed rate called for, and for which the run ended too soon.
    pub unsent: u64,
    pub producers_at_work: usize,
    /// When the last producer finished or a message last came for the first time.
    pub last_advance: Nanos,
}

impl Books {
    pub fn new(run: u32, size: usize, filtered: bool) -> Self {
        Self {
            run,
            filtered,
            bodies: Bodies::new(size),
            queues: Vec::new(),
            next_queue: 0,
            sends: Meter::default(),
            deliveries: Meter::default(),
            passed_over: 0,
            answers: Meter::default(),
            false_hits: 0,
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
            ledger.acknowledge(stamp, offset, is_wanted(self.filtered, stamp));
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
    pub fn deliver(&mut self, now: Nanos, queue: usize, delivery: Delivery<'_>) {
        if let Some(receipt) = self.inspect(queue, delivery) {
            self.count(now, receipt);
        }
    }

    /// Gives a receipt for a sound message of this run, and notes a fault for one that is not sound.
    #[inline]
    pub fn inspect(&mut self, queue: usize, Delivery { offset, key, body }: Delivery<'_>) -> Option<Receipt> {
        let Queue { number, ledger, .. } = &mut self.queues[queue];
        match Stamp::read(body).filter(|stamp| stamp.run == self.run) {
            Some(stamp)
                if stamp.queue == *number && key == stamp.key() && self.bodies.is_intact(stamp, body) =>
            {
                if is_wanted(self.filtered, stamp) {
                    return Some(Receipt { queue, stamp, offset });
                }
                ledger.faults.unwanted += 1;
            }
            // Someone else may be using the topic.
            None if !Stamp::is_key_of_run(key, self.run) => {}
            _ => ledger.faults.damaged += 1,
        }
        None
    }

    #[inline]
    pub fn count(&mut self, now: Nanos, Receipt { queue, stamp, offset }: Receipt) {
        if self.queues[queue].ledger.deliver(stamp.sequence, offset) {
            self.deliveries.record(now, stamp.due, 1);
            self.last_advance = now;
        }
    }

    /// Notes messages that the broker held against a filter and left out.
    pub fn pass_over(&mut self, now: Nanos, messages: u32) {
        if self.filtered && messages > 0 {
            self.passed_over += u64::from(messages);
            self.deliveries.record(now, now, messages);
            self.last_advance = now;
        }
    }

    /// Whether what is missing has been waited for long enough to be called lost. That is twice the
    /// timeout, so that a broker that has gone silent is reported as that.
    pub fn is_overdue(&self, now: Nanos, timeout: Duration) -> bool {
        now > self.last_advance + 2 * nanos(timeout)
    }
}

#[inline]
fn is_wanted(filtered: bool, stamp: Stamp) -> bool {
    !filtered || filter::matches(stamp)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::ledger::Faults;

    fn books(filtered: bool) -> Books {
        let mut books = Books::new(7, 64, filtered);
        books.queues.push(Queue { number: 3, topic: 0, id: 3, first_offset: 0, ledger: Ledger::new(0) });
        books
    }

    /// The faults after one send, and the delivery of the key and body that `change` leaves.
    fn faults(change: impl FnOnce(&Bodies, Stamp, &mut Vec<u8>, &mut Vec<u8>)) -> Faults {
        let mut books = books(false);
        let send = books.issue(0, Turn { due: 0, messages: 1 });
        books.acknowledge(1, send, 0);
        let (mut key, mut body) = (send.first.key().to_vec(), Vec::new());
        books.bodies.write(send.first, &mut body);
        change(&books.bodies, send.first, &mut key, &mut body);
        books.deliver(2, 0, Delivery { offset: 0, key: &key, body: &body });
        books.queues[0].ledger.verdict(true)
    }

    fn faults_with_another(other: fn(Stamp) -> Stamp) -> Faults {
        faults(|bodies, stamp, key, body| {
            *key = other(stamp).key().to_vec();
            body.clear();
            bodies.write(other(stamp), body);
        })
    }

    #[test]
    fn a_filter_must_deliver_what_it_matches_and_nothing_else() {
        let faults = |delivered: &[u64]| {
            let mut books = books(true);
            let send = books.issue(0, Turn { due: 0, messages: 150 });
            books.acknowledge(1, send, 0);
            for &sequence in delivered {
                let (stamp, mut body) = (Stamp { sequence, ..send.first }, Vec::new());
                books.bodies.write(stamp, &mut body);
                books.deliver(2, 0, Delivery { offset: sequence, key: &stamp.key(), body: &body });
            }
            books.queues[0].ledger.verdict(true)
        };
        assert_eq!(faults(&[0, 100]), Faults::default());
        assert_eq!(faults(&[0, 99]), Faults { lost: 1, unwanted: 1, ..Faults::default() });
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
