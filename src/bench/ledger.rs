//! Holds what a queue delivers against what it acknowledged, without remembering any message.

use std::ops::Range;

use derive_more::{Add, Sum};
use serde::Serialize;

use super::payload::{Stamp, mix};
use super::seen::Seen;

#[derive(Add, Clone, Copy, Debug, Default, PartialEq, Serialize, Sum)]
pub struct Faults {
    /// Acknowledged and never delivered, or not found by its key.
    pub lost: u64,
    /// Delivered again, or delivered although refused.
    pub duplicated: u64,
    /// Delivered after a message with a higher offset.
    pub reordered: u64,
    /// Delivered with another body or key, or from another queue.
    pub damaged: u64,
    /// Delivered although the filter does not match it.
    pub unwanted: u64,
    /// Delivered, or seen in its queue, before it was due.
    pub early: u64,
    /// Acknowledged with an offset that another message has.
    pub reused_offsets: u64,
    /// Queues that lost nothing, but delivered messages at other offsets than were acknowledged.
    pub mismatched_queues: u64,
}

impl Faults {
    pub fn any(&self) -> bool {
        *self != Self::default()
    }
}

/// The most that a run has learnt of a queue.
#[derive(Clone, Copy)]
pub enum Evidence {
    Acknowledgements,
    Length,
    Deliveries,
}

/// The account of one queue. A delivery may come before its acknowledgement.
#[derive(Debug)]
pub struct Ledger {
    /// Whether messages get their offsets later, so that those in acknowledgements mean nothing.
    is_deferred: bool,
    /// The offsets that deferred messages have been seen to fill.
    shown: Range<u64>,
    shown_early: u64,
    next_sequence: u64,
    /// Acknowledged, and wanted by the consumers.
    owed: u64,
    acknowledged_offsets: Seen,
    last_acknowledged: Option<(Stamp, u64)>,
    stored_out_of_order: u64,
    delivered: u64,
    /// The sequences that must not come any more.
    settled: Seen,
    next_offset: u64,
    /// Hashes of sequence and offset, added for acknowledgements and subtracted for deliveries.
    balance: u64,
    /// Those seen so far. The verdict adds what only the end can show.
    pub faults: Faults,
}

impl Ledger {
    pub fn new(first_offset: u64, is_deferred: bool) -> Self {
        Self {
            is_deferred,
            shown: first_offset..first_offset,
            shown_early: 0,
            next_sequence: 0,
            owed: 0,
            acknowledged_offsets: Seen::starting_at(first_offset),
            last_acknowledged: None,
            stored_out_of_order: 0,
            delivered: 0,
            settled: Seen::starting_at(0),
            next_offset: first_offset,
            balance: 0,
            faults: Faults::default(),
        }
    }

    /// Returns the first of `messages` new sequence numbers.
    pub fn issue(&mut self, messages: u32) -> u64 {
        self.next_sequence += u64::from(messages);
        self.next_sequence - u64::from(messages)
    }

    #[inline]
    pub fn acknowledge(&mut self, stamp: Stamp, offset: u64, is_wanted: bool) {
        if is_wanted {
            self.owed += 1;
            self.balance = self.balance.wrapping_add(self.fingerprint(stamp.sequence, offset));
        }
        if self.is_deferred {
            return;
        }
        self.faults.reused_offsets += u64::from(!self.acknowledged_offsets.insert(offset));
        if let Some((last, last_offset)) = self.last_acknowledged.replace((stamp, offset)) {
            let swapped = (last.sequence < stamp.sequence) != (last_offset < offset);
            self.stored_out_of_order += u64::from(last.producer == stamp.producer && swapped);
        }
    }

    pub fn refuse(&mut self, sequence: u64) {
        self.settle(sequence);
    }

    /// Returns whether this is the message's first delivery.
    #[inline]
    pub fn deliver(&mut self, sequence: u64, offset: u64) -> bool {
        let is_first = self.settle(sequence);
        if is_first {
            self.delivered += 1;
            self.balance = self.balance.wrapping_sub(self.fingerprint(sequence, offset));
            self.faults.reordered += u64::from(offset < self.next_offset);
            self.next_offset = self.next_offset.max(offset.saturating_add(1));
        }
        is_first
    }

    /// How many sequence numbers have been given out.
    pub fn issued(&self) -> u64 {
        self.next_sequence
    }

    /// Whether a message was refused, or has been delivered.
    pub fn is_settled(&self, sequence: u64) -> bool {
        self.settled.contains(sequence)
    }

    #[inline]
    fn settle(&mut self, sequence: u64) -> bool {
        let is_first = self.settled.insert(sequence);
        self.faults.duplicated += u64::from(!is_first);
        is_first
    }

    /// Notes where the queue ends, and returns how many more of the run's messages that accounts for.
    pub fn show(&mut self, end: u64, is_early: bool) -> u64 {
        let before = self.shown_count().min(self.next_sequence);
        self.shown.end = self.shown.end.max(end);
        if is_early {
            self.shown_early = self.shown_count();
        }
        self.shown_count().min(self.next_sequence) - before
    }

    fn shown_count(&self) -> u64 {
        self.shown.end - self.shown.start
    }

    /// How many deferred messages are acknowledged and have not been seen in the queue.
    pub fn unshown(&self) -> u64 {
        self.owed.saturating_sub(self.shown_count())
    }

    /// One past the highest offset that is known to be the run's.
    pub fn end_offset(&self) -> u64 {
        self.acknowledged_offsets.end().max(self.shown.end)
    }

    /// Whether a consumer that has come to `offset` has nothing more to expect.
    pub fn ends_by(&self, offset: u64) -> bool {
        // A deferred message may lie beyond the end that was seen, if a copy of another took its place.
        offset >= self.end_offset() && !(self.is_deferred && self.delivered + self.faults.damaged < self.owed)
    }

    #[inline]
    fn fingerprint(&self, sequence: u64, offset: u64) -> u64 {
        mix(mix(!sequence) ^ if self.is_deferred { 0 } else { offset })
    }

    /// At least this many sends were stored before one that their connection sent earlier.
    /// RocketMQ does not promise otherwise, so it is no fault.
    pub fn stored_out_of_order(&self) -> u64 {
        self.stored_out_of_order
    }

    /// The verdict, once every send is answered and the `evidence` is complete.
    pub fn verdict(&self, evidence: Evidence) -> Faults {
        match evidence {
            Evidence::Acknowledgements => self.faults,
            Evidence::Length => Faults {
                lost: self.unshown(),
                duplicated: self.shown_count().saturating_sub(self.owed),
                ..self.faults
            },
            Evidence::Deliveries => self.verdict_on_deliveries(),
        }
    }

    fn verdict_on_deliveries(&self) -> Faults {
        let undelivered = self.owed.saturating_sub(self.delivered);
        Faults {
            lost: undelivered.saturating_sub(self.faults.damaged),
            early: self.faults.early.max(self.shown_early),
            mismatched_queues: u64::from(undelivered == 0 && self.balance != 0),
            ..self.faults
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Event::*;
    use Evidence::*;

    /// With sequence and offset. The queue starts at offset 10.
    #[derive(Clone, Copy)]
    enum Event {
        Acknowledged(u64, u64),
        Delivered(u64, u64),
        Refused(u64),
        Damaged,
        EndsAt(u64),
    }

    const NONE: Faults = Faults {
        lost: 0,
        duplicated: 0,
        reordered: 0,
        damaged: 0,
        unwanted: 0,
        early: 0,
        reused_offsets: 0,
        mismatched_queues: 0,
    };
    const TWO_SENT: [Event; 2] = [Acknowledged(0, 10), Acknowledged(1, 11)];

    fn after(events: &[Event]) -> Ledger {
        apply(Ledger::new(10, false), events)
    }

    fn apply(mut ledger: Ledger, events: &[Event]) -> Ledger {
        for &event in events {
            match event {
                Acknowledged(sequence, offset) => {
                    ledger.acknowledge(Stamp { sequence, ..Stamp::default() }, offset, true);
                }
                Delivered(sequence, offset) => drop(ledger.deliver(sequence, offset)),
                Refused(sequence) => ledger.refuse(sequence),
                Damaged => ledger.faults.damaged += 1,
                EndsAt(offset) => drop(ledger.show(offset, false)),
            }
        }
        ledger
    }

    #[test]
    fn each_fault_of_delivery_is_caught_under_its_own_name() {
        let cases: [(&[Event], Faults); 9] = [
            (&[Delivered(0, 10), Delivered(1, 11)], NONE),
            (&[Delivered(1, 11)], Faults { lost: 1, ..NONE }),
            (&[Delivered(0, 10)], Faults { lost: 1, ..NONE }),
            (&[Delivered(0, 10), Delivered(0, 10), Delivered(1, 11)], Faults { duplicated: 1, ..NONE }),
            (&[Delivered(0, 10), Delivered(0, 11)], Faults { duplicated: 1, lost: 1, ..NONE }),
            (&[Delivered(1, 11), Delivered(0, 10)], Faults { reordered: 1, ..NONE }),
            (&[Delivered(0, 10), Damaged], Faults { damaged: 1, ..NONE }),
            (&[Delivered(1, 10), Delivered(0, 11)], Faults { mismatched_queues: 1, ..NONE }),
            (
                &[Delivered(0, 10), Delivered(1, 11), Refused(2), Delivered(2, 12)],
                Faults { duplicated: 1, ..NONE },
            ),
        ];
        for (case, (events, faults)) in cases.into_iter().enumerate() {
            assert_eq!(after(&[&TWO_SENT, events].concat()).verdict(Deliveries), faults, "case {case}");
            assert_eq!(
                after(&[events, &TWO_SENT].concat()).verdict(Deliveries),
                faults,
                "case {case}, acks last"
            );
        }
    }

    #[test]
    fn without_consumers_only_offsets_are_judged() {
        assert_eq!(after(&TWO_SENT).verdict(Acknowledgements), NONE);
        let reused = [Acknowledged(0, 9), Acknowledged(1, 10), Acknowledged(2, 10)];
        assert_eq!(after(&reused).verdict(Acknowledgements), Faults { reused_offsets: 2, ..NONE });
    }

    #[test]
    fn deferred_messages_are_judged_by_what_appears_and_not_by_the_offsets_in_their_acknowledgements() {
        let cases: [(&[Event], Evidence, Faults); 6] = [
            (&[Delivered(1, 10), Delivered(0, 11)], Deliveries, NONE),
            (&[Delivered(1, 10), Delivered(1, 11)], Deliveries, Faults { duplicated: 1, lost: 1, ..NONE }),
            (&[EndsAt(12)], Length, NONE),
            (&[EndsAt(11)], Length, Faults { lost: 1, ..NONE }),
            (&[EndsAt(13)], Length, Faults { duplicated: 1, ..NONE }),
            (&[], Acknowledgements, NONE),
        ];
        for (case, (events, evidence, faults)) in cases.into_iter().enumerate() {
            let events = [&[Acknowledged(0, 0), Acknowledged(1, 0)], events].concat();
            assert_eq!(apply(Ledger::new(10, true), &events).verdict(evidence), faults, "case {case}");
        }
    }

    #[test]
    fn refusals_and_sends_stored_out_of_order_are_no_faults() {
        let ledger = after(&[
            Acknowledged(0, 11),
            Refused(1),
            Acknowledged(2, 10),
            Delivered(2, 10),
            Delivered(0, 11),
        ]);
        assert_eq!((ledger.verdict(Deliveries), ledger.stored_out_of_order()), (NONE, 1));
    }
}
