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
use super::{Appended, Entry, Ledger, Position, QueueKey, Result, SegmentId, Store, payload, stored_size};
use crate::runtime::Millis;

const FIRST_READ: usize = 8;
/// How long a segment whose index can be neither read nor rebuilt is passed over.
const UNREADABLE_FOR: Millis = 10_000;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
struct Progress {
    timers: usize,
    bytes: usize,
    last: PackedEntry,
    fired: usize,
    last_fired: PackedEntry,
    /// None of the rest is due before this.
    not_before: Millis,
}

impl Progress {
    fn is_waiting(&self) -> bool {
        self.last_fired < self.last
    }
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
    pub fn add(&mut self, timer: Entry) {
        let segment = timer.position.segment();
        if !self.0.contains_key(&segment) {
            self.0.retain(|_, progress| progress.is_waiting());
        }
        let progress = self.0.entry(segment).or_default();
        progress.not_before =
            if progress.is_waiting() { progress.not_before.min(timer.time) } else { timer.time };
        (progress.timers, progress.bytes) = (progress.timers + 1, progress.bytes + timer.size as usize);
        progress.last = progress.last.max(timer.pack());
    }

    pub fn drop_before(&mut self, first_kept: SegmentId) {
        self.0 = self.0.split_off(&first_kept);
    }

    pub fn pending(&self) -> usize {
        self.waiting().map(|(_, it)| it.timers.saturating_sub(it.fired)).sum()
    }

    pub fn pending_bytes(&self) -> u64 {
        self.waiting().map(|(_, it)| (it.bytes / it.timers * it.timers.saturating_sub(it.fired)) as u64).sum()
    }

    pub fn advance(&mut self, firings: &[Fired]) {
        for fired in firings {
            if let Some(progress) = self.0.get_mut(&fired.segment) {
                (progress.fired, progress.last_fired) = (progress.fired + fired.count, fired.last);
            }
        }
    }

    fn waiting(&self) -> impl Iterator<Item = (SegmentId, Progress)> {
        self.0.iter().map(|(&segment, &progress)| (segment, progress)).filter(|(_, it)| it.is_waiting())
    }
}

impl<L: Ledger> Store<L> {
    /// Keeps a message for `queue` until `due`, which should not be past. It has no offset yet.
    pub fn schedule(&self, queue: QueueKey, due: Millis, message: &Message<'_>) -> Appended {
        self.make_room_for_timers(due, timer_size(message));
        let position = self.put_timer(queue, due, &Message { stored_at: self.host.now(), ..*message }, false);
        Appended::unqueued(position, self.log.head())
    }

    fn make_room_for_timers(&self, first_due: Millis, len: usize) {
        if first_due < self.timers_taken_up_to.get() {
            // The clock has stepped back. In this segment the timer would sort among those that have fired.
            self.close_segment();
            self.timers_taken_up_to.set(0);
        }
        self.make_room(len);
    }

    fn put_timer(&self, queue: QueueKey, due: Millis, message: &Message<'_>, continues: bool) -> Position {
        let (message, size) = (Message { queue: queue.queue, ..*message }, timer_size(message));
        let position = self.log.append(Kind::Timer, continues, size - record::HEADER, |position, out| {
            payload::put_timer(
                out,
                queue.topic,
                &Message { position: message.first_position(position), ..message },
                due,
            )
        });
        self.state.apply_timer(queue.topic, position, size, &message, due);
        position
    }

    /// The first `limit` timers of a segment that have yet to fire. As with [`Self::due_timers`], only one
    /// caller at a time may go on to end them.
    pub async fn pending_timers(&self, segment: SegmentId, limit: usize) -> Result<Vec<Entry>> {
        let progress = self.state.timers.borrow().0.get(&segment).copied().filter(Progress::is_waiting);
        let Some(Progress { fired, last_fired, .. }) = progress else { return Ok(Vec::new()) };
        self.state.index.timers(segment, fired, last_fired, limit).await
    }

    /// The first `limit` timers of all segments, for a look that ends none.
    pub async fn soonest_timers(&self, limit: usize) -> Result<Vec<Entry>> {
        let mut segments: Vec<_> =
            self.state.timers.borrow().waiting().map(|(id, it)| (it.not_before, id)).collect();
        segments.sort_unstable();
        let mut soonest = Vec::<Entry>::new();
        for (not_before, segment) in segments {
            if soonest.get(limit - 1).is_some_and(|last| last.time < not_before) {
                break;
            }
            soonest.extend(super::unless_expired(self.pending_timers(segment, limit).await)?);
            soonest.sort_by_key(|timer| timer.time);
            soonest.truncate(limit);
            self.host.pause().await;
        }
        Ok(soonest)
    }

    /// In one atomic step, ends `timers` and schedules `messages`, which are in the order of their times.
    pub fn reschedule(&self, timers: &[Entry], messages: &[(Millis, QueueKey, Message<'_>)]) {
        let firings = firings_of(timers);
        let last = postcard::to_stdvec(&firings).expect("stored values have known lengths");
        let len = messages.iter().map(|(.., message)| timer_size(message)).sum::<usize>()
            + record::HEADER
            + last.len();
        self.make_room_for_timers(messages.first().map_or(Millis::MAX, |first| first.0), len);
        self.count_as_carried(len);
        messages.iter().for_each(|(due, queue, message)| _ = self.put_timer(*queue, *due, message, true));
        self.log.append(Kind::Fired, false, last.len(), |_, out| out.copy_from_slice(&last));
        self.state.timers.borrow_mut().advance(&firings);
    }

    /// Passes over the timers of a segment for a while, in which it may be mended.
    pub fn put_off_timers(&self, segment: SegmentId) {
        if let Some(progress) = self.state.timers.borrow_mut().0.get_mut(&segment) {
            progress.not_before = self.host.now() + UNREADABLE_FOR;
        }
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
            // Only a repair can have taken the last of them away.
            Ok(next) if next.is_empty() && read == 0 => (Some(Millis::MAX), next),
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
        let firings = firings_of(timers);
        self.append_step(messages, Kind::Fired, &firings);
        self.state.timers.borrow_mut().advance(&firings);
    }
}

fn timer_size(message: &Message<'_>) -> usize {
    stored_size(message) + size_of::<Millis>()
}

fn firings_of(timers: &[Entry]) -> Vec<Fired> {
    let mut by_segment = BTreeMap::new();
    for timer in timers {
        let segment = timer.position.segment();
        let fired = by_segment.entry(segment).or_insert(Fired { segment, count: 0, last: 0 });
        (fired.count, fired.last) = (fired.count + 1, timer.pack());
    }
    by_segment.into_values().collect()
}
