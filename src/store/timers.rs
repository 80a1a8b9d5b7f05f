//! Messages that wait in the log until they are due.
//!
//! Each segment's index lists its timers by due time, and they fire in that order. So all that memory
//! holds is how far each segment has fired, however many timers are waiting.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::index::PackedEntry;
use super::log::record::{self, Kind};
use super::message::Message;
use super::{Appended, Entry, Ledger, QueueKey, Result, SegmentId, Store, payload, stored_size};
use crate::runtime::Millis;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Progress {
    timers: usize,
    fired: usize,
    last_fired: PackedEntry,
    /// None of the rest is due before this.
    not_before: Millis,
}

/// The record of a firing, for one segment.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Fired {
    segment: SegmentId,
    count: usize,
    last: PackedEntry,
}

/// The segments that have timers left, and the newest one that has had any.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Timers(BTreeMap<SegmentId, Progress>);

impl Timers {
    pub fn add(&mut self, segment: SegmentId, due: Millis) {
        if !self.0.contains_key(&segment) {
            self.0.retain(|_, progress| progress.fired < progress.timers);
        }
        let progress =
            self.0.entry(segment).or_insert(Progress { timers: 0, fired: 0, last_fired: 0, not_before: due });
        progress.not_before =
            if progress.fired == progress.timers { due } else { progress.not_before.min(due) };
        progress.timers += 1;
    }

    pub fn advance(&mut self, firings: &[Fired]) {
        for fired in firings {
            if let Some(progress) = self.0.get_mut(&fired.segment) {
                (progress.fired, progress.last_fired) = (progress.fired + fired.count, fired.last);
            }
        }
    }

    fn waiting(&self) -> impl Iterator<Item = (SegmentId, Progress)> {
        self.0.iter().map(|(&segment, &progress)| (segment, progress)).filter(|(_, it)| it.fired < it.timers)
    }
}

impl<L: Ledger> Store<L> {
    /// Keeps a message for `queue` until `due`, which should not be past. It has no offset yet.
    pub fn schedule(&self, queue: QueueKey, due: Millis, message: &Message<'_>) -> Appended {
        if due < self.timers_taken_up_to.get() {
            // The clock has stepped back. In this segment the timer would sort among those that have fired.
            self.close_segment();
            self.timers_taken_up_to.set(0);
        }
        let (message, size) =
            (Message { queue: queue.queue, ..*message }, stored_size(message) + size_of::<Millis>());
        self.make_room(size);
        let fill = |_, out: &mut [u8]| payload::put_timer(out, queue.topic, &message, due);
        let position = self.log.append(Kind::Timer, false, size - record::HEADER, fill);
        self.state.apply_timer(due, position, size);
        Appended { first_offset: 0, positions: [position].into_iter().collect(), end: self.log.head() }
    }

    /// No timer is due before this, though none may be due then either.
    pub fn next_timer(&self) -> Option<Millis> {
        self.state.timers.borrow().waiting().map(|(_, progress)| progress.not_before).min()
    }

    /// The first `limit` timers that are due, in order. Only one caller at a time may go on to fire them.
    pub async fn due_timers(&self, limit: usize) -> Result<Vec<Entry>> {
        let now = self.host.now();
        self.timers_taken_up_to.update(|taken| taken.max(now));
        let segments: Vec<_> =
            self.state.timers.borrow().waiting().filter(|(_, it)| it.not_before <= now).collect();
        let mut due = Vec::new();
        for (segment, progress) in segments {
            let next = self.state.index.timers(segment, progress.fired, progress.last_fired, limit).await?;
            // Only a sealed index is waited for, and no timer is added to one.
            if let (Some(first), Some(progress)) =
                (next.first(), self.state.timers.borrow_mut().0.get_mut(&segment))
            {
                progress.not_before = first.time;
            }
            due.extend(next.into_iter().take_while(|timer| timer.time <= now));
        }
        due.sort_unstable_by_key(|timer| (timer.time, timer.position));
        due.truncate(limit);
        Ok(due)
    }

    /// In one atomic step, ends the first `timers` that [`Self::due_timers`] gave and appends `messages`.
    pub fn fire(&self, timers: &[Entry], messages: &[(QueueKey, Message<'_>)]) {
        let mut by_segment = BTreeMap::new();
        for timer in timers {
            let segment = timer.position.segment();
            let fired = by_segment.entry(segment).or_insert(Fired { segment, count: 0, last: 0 });
            (fired.count, fired.last) = (fired.count + 1, timer.pack());
        }
        let firings: Vec<_> = by_segment.into_values().collect();
        self.append_step(messages, Kind::Fired, &firings);
        self.state.timers.borrow_mut().advance(&firings);
    }
}
