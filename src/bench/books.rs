//! Everything that one core knows of a run. No wire format reaches here, so all workloads share it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use serde::Serialize;

use super::filter;
use super::ledger::Ledger;
use super::meter::Meter;
use super::payload::{Bodies, Stamp};
use super::schedule::{Nanos, Turn, nanos};
use super::timetable::Timetable;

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
    pub timetable: Option<Timetable>,
    pub bodies: Bodies,
    /// No other core sends to these, or reads them.
    pub queues: Vec<Queue>,
    next_queue: usize,
    pub sends: Meter,
    /// Scheduled or committed messages, as the queues are seen to grow by them.
    pub appearances: Meter,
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
    /// Scheduled messages that were due before their sends were acknowledged.
    pub scheduled_too_late: u64,
    pub check_backs: u64,
    pub producers_at_work: usize,
    /// Whether a watcher still waits for messages to appear.
    pub is_watched: bool,
    /// When the user ended the run.
    pub cut_short_at: Option<Nanos>,
    /// When the last producer finished or a message last came for the first time.
    pub last_advance: Nanos,
    /// When the last of the scheduled messages is due.
    last_due: Nanos,
}

impl Books {
    pub fn new(run: u32, size: usize, filtered: bool, timetable: Option<Timetable>) -> Self {
        Self {
            run,
            filtered,
            timetable,
            bodies: Bodies::new(size),
            queues: Vec::new(),
            next_queue: 0,
            sends: Meter::default(),
            appearances: Meter::default(),
            deliveries: Meter::default(),
            passed_over: 0,
            answers: Meter::default(),
            false_hits: 0,
            refusals: BTreeMap::new(),
            unsent: 0,
            scheduled_too_late: 0,
            check_backs: 0,
            producers_at_work: 0,
            is_watched: false,
            cut_short_at: None,
            last_advance: 0,
            last_due: 0,
        }
    }

    /// Measures the sends of `period`, and what becomes of them.
    pub fn measure_sends(&mut self, period: Range<Nanos>) {
        let due = |sent_at| self.timetable.map_or(sent_at, |timetable| timetable.earliest(sent_at));
        self.appearances.period = due(period.start)..due(period.end);
        self.deliveries.period = self.appearances.period.clone();
        self.sends.period = period;
    }

    pub fn cut_short(&mut self, now: Nanos) {
        self.cut_short_at = Some(now);
        for Meter { period, .. } in [&mut self.sends, &mut self.appearances, &mut self.deliveries] {
            period.end = now.clamp(period.start, period.end);
        }
    }

    /// Whether the queues may still get more than is known of them.
    pub fn is_growing(&self) -> bool {
        self.producers_at_work > 0 || self.is_watched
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
        if let Some(timetable) = &self.timetable {
            let due = timetable.time(send.first);
            self.scheduled_too_late += u64::from(due < now);
            self.last_due = self.last_due.max(due);
        }
    }

    /// Notes the offset at which a queue was seen to end.
    pub fn observe(&mut self, now: Nanos, queue: usize, end: u64) {
        let is_early = self.timetable.is_some_and(|timetable| now < timetable.earliest(0));
        if let appeared @ 1.. = self.queues[queue].ledger.show(end, is_early) {
            self.appearances.record(now, now, appeared as u32);
            self.last_advance = now;
        }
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
        let ledger = &mut self.queues[queue].ledger;
        if ledger.deliver(stamp.sequence, offset) {
            let due = self.timetable.as_ref().map_or(stamp.due, |timetable| timetable.time(stamp));
            ledger.faults.early += u64::from(now < due);
            self.deliveries.record(now, due, 1);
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

    /// Whether a consumer that takes from any queue can stop.
    pub fn is_drained(&self, now: Nanos, timeout: Duration, has_acknowledged_all: bool) -> bool {
        let has_all = self.deliveries.total >= self.sends.total && has_acknowledged_all;
        !self.is_growing() && (has_all || self.is_overdue(now, timeout))
    }

    /// Whether what is missing has been waited for long enough to be called lost. That is twice the
    /// timeout, so that a broker that has gone silent is reported as that.
    pub fn is_overdue(&self, now: Nanos, timeout: Duration) -> bool {
        now > self.last_advance.max(self.last_due) + 2 * nanos(timeout)
    }
}

#[inline]
fn is_wanted(filtered: bool, stamp: Stamp) -> bool {
    !filtered || filter::matches(stamp)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::ledger::{Evidence, Faults};

    fn books(filtered: bool) -> Books {
        let mut books = Books::new(7, 64, filtered, None);
        books.queues.push(Queue {
            number: 3,
            topic: 0,
            id: 3,
            first_offset: 0,
            ledger: Ledger::new(0, false),
        });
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
        books.queues[0].ledger.verdict(Evidence::Deliveries)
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
            books.queues[0].ledger.verdict(Evidence::Deliveries)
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
