//! Messages that wait in the log until they are due.
//!
//! Each segment's index lists its timers by due time, and they fire in that order. So all that memory
//! holds is how far each segment has fired, however many timers are waiting.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use serde::{Deserialize, Serialize};

use super::index::PackedEntry;
use super::log::record::{self, Kind};
use super::message::Message;
use super::{Appended, Entry, Ledger, Position, QueueKey, SegmentId, Store, payload, stored_size};
use crate::runtime::Millis;

const FIRST_READ: usize = 8;
/// How long a segment whose index can be neither read nor rebuilt is passed over.
const UNREADABLE_FOR: Millis = 10_000;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Progress {
    timers: usize,
    fired: usize,
    last_fired: PackedEntry,
    /// None of the rest is due before this.
    not_before: Millis,
}

/// One segment's place in a merge of those that have timers due.
struct Cursor {
    segment: SegmentId,
    /// Its times are of the last timer that was read.
    progress: Progress,
    read: usize,
    ahead: std::vec::IntoIter<Entry>,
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
        let size = stored_size(message) + size_of::<Millis>();
        let message = Message { queue: queue.queue, stored_at: self.host.now(), ..*message };
        self.make_room(size);
        let fill = |position: Position, out: &mut [u8]| {
            payload::put_timer(out, queue.topic, &Message { position: position.0, ..message }, due)
        };
        let position = self.log.append(Kind::Timer, false, size - record::HEADER, fill);
        self.state.apply_timer(queue.topic, position, size, &message, due);
        Appended::unqueued(position, self.log.head())
    }

    /// No timer is due before this, though none may be due then either.
    pub fn next_timer(&self) -> Option<Millis> {
        self.state.timers.borrow().waiting().map(|(_, progress)| progress.not_before).min()
    }

    /// The first `limit` timers that are due, in order. Only one caller at a time may go on to fire them.
    pub async fn due_timers(&self, limit: usize) -> Vec<Entry> {
        let now = self.host.now();
        self.timers_taken_up_to.update(|taken| taken.max(now));
        let cursor =
            |(segment, progress)| Cursor { segment, progress, ahead: Vec::new().into_iter(), read: 0 };
        let mut cursors: Vec<_> =
            self.state.timers.borrow().waiting().filter(|(_, it)| it.not_before <= now).map(cursor).collect();
        // Segments are in the order of the log, which breaks ties between them.
        let mut earliest: BinaryHeap<_> = cursors
            .iter()
            .enumerate()
            .map(|(number, it)| Reverse((it.progress.not_before, number)))
            .collect();
        let mut due = Vec::new();
        while due.len() < limit
            && let Some(Reverse((_, number))) = earliest.pop()
        {
            let cursor = &mut cursors[number];
            match cursor.ahead.next() {
                Some(timer) => due.push(timer),
                None if self.read_ahead(cursor, now).await => {}
                None => continue,
            }
            let next = cursor.ahead.as_slice().first().map_or(cursor.progress.not_before, |timer| timer.time);
            earliest.extend((next <= now).then_some(Reverse((next, number))));
        }
        due
    }

    /// Reads more the more a segment has given, since one may have all the first timers or each a few.
    async fn read_ahead(&self, cursor: &mut Cursor, now: Millis) -> bool {
        let Cursor { segment, progress, read, .. } = *cursor;
        let next = self.state.index.timers(
            segment,
            progress.fired + read,
            progress.last_fired,
            read.max(FIRST_READ),
        );
        let (not_before, next) = match next.await {
            Ok(next) => (next.first().map(|timer| timer.time).filter(|_| read == 0), next),
            Err(error) => {
                tracing::error!("the timers of one segment cannot fire: {error}");
                (Some(now + UNREADABLE_FOR), Vec::new())
            }
        };
        // Only a sealed index is waited for, and no timer is added to one.
        if let Some((time, progress)) = not_before.zip(self.state.timers.borrow_mut().0.get_mut(&segment)) {
            progress.not_before = time;
        }
        let Some(last) = next.last() else { return false };
        (cursor.progress.last_fired, cursor.progress.not_before) = (last.pack(), last.time);
        (cursor.read, cursor.ahead) = (read + next.len(), next.into_iter());
        true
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
