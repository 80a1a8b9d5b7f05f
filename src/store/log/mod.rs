//! A shard's commit log: records go into the tail at once, and reach the disk in the background.

mod flusher;
mod groups;
mod preparer;
pub mod record;
mod replica;
mod segment;
mod tail;
mod watermark;
mod writer;

use std::cell::{Cell, Ref, RefCell};
use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;

use event_listener::Event;
pub use groups::Groups;
use record::{Kind, MAX_GROUP};
pub use replica::Extent;
pub use segment::SegmentHeader;
use tail::Tail;
use watermark::Watermark;

use super::folder::{Folder, Handle};
use super::{Position, SegmentId};
use crate::runtime::{BLOCK, Bell, Host, Timings};

/// Each run starts with a segment of this size or less, and doubles it up to the configured one.
const FIRST_CAPACITY: usize = 4 << 20;
pub const MAX_CAPACITY: usize = 128 << 20;
/// Left free for the marks and padding that follow a segment's last group.
const CLOSING_ROOM: usize = 2 * BLOCK;
const _: () = assert!(MAX_CAPACITY + MAX_GROUP < Position::SEGMENT_SPAN);

/// What an acknowledgement waits for.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Flush {
    /// Acknowledge once the device has made the write durable
    Sync,
    /// Acknowledge once the write completes, and flush within 500 ms
    Async,
}

/// A segment that is planned, open, or closed but not yet durable.
struct LiveSegment {
    header: SegmentHeader,
    capacity: usize,
    /// Less than the capacity if the disk is nearly full.
    allocated: usize,
    file: Option<Handle>,
    /// Set when the segment closes.
    end: Option<Position>,
}

impl LiveSegment {
    fn planned(header: SegmentHeader, capacity: usize) -> Self {
        Self { header, capacity, allocated: 0, file: None, end: None }
    }
}

struct State {
    tail: Tail,
    /// Otherwise it copies another log, and has neither a spare nor records of its own.
    is_leading: bool,
    /// Oldest first. The last one is the spare, which takes no records yet.
    segments: VecDeque<LiveSegment>,
    /// The segment that takes appends. A log that gets none opens none.
    open: Option<SegmentHeader>,
    /// The end of the last record.
    head: Position,
    /// The end of the last record that is not the log's own.
    data_end: Position,
    /// What the last mark says.
    marked: Position,
    /// Blocks ahead of the log that are being zeroed, and that no write may touch meanwhile.
    zeroing: Option<Range<Position>>,
}

impl State {
    fn segment(&mut self, id: SegmentId) -> &mut LiveSegment {
        let first = self.segments[0].header.id;
        &mut self.segments[(id - first) as usize]
    }

    /// How far into its file a segment's records reach.
    fn used(&self, segment: &LiveSegment) -> usize {
        segment.end.unwrap_or(self.head).max(segment.header.start()).offset()
    }

    /// How long its file must be for the next write.
    fn needed(&self, segment: &LiveSegment) -> usize {
        self.used(segment) + if segment.end.is_some() { 0 } else { CLOSING_ROOM }
    }
}

pub struct Log {
    host: Rc<dyn Host>,
    folder: Folder,
    flush: Flush,
    is_replica: bool,
    max_capacity: usize,
    state: RefCell<State>,
    /// The end of the last write that was started.
    pub submitted: Watermark,
    /// Every write up to here has completed.
    pub written: Watermark,
    /// Up to here the log survives a power cut.
    pub durable: Watermark,
    /// Up to here records may be acknowledged and read.
    pub committed: Watermark,
    /// Up to here the log is durable wherever it must be.
    pub safe: Watermark,
    pub flush_times: RefCell<Timings>,
    /// How far the other copies that count reach.
    others: Cell<Extent>,
    writer: Bell,
    flusher: Bell,
    flush_now: Bell,
    preparer: Bell,
    zeroer: Bell,
    zeroed: Event,
    /// While this is set, nothing beyond it is committed.
    barrier: Cell<Option<Position>>,
}

impl Log {
    /// Continues a log that is durable up to its `end`, and known to be committed up to `agreed`.
    pub fn new(
        host: Rc<dyn Host>,
        folder: Folder,
        settings: &super::Settings,
        end: Position,
        agreed: Position,
    ) -> Self {
        let state = State {
            tail: Tail::new(host.clone(), settings.tail_memory),
            is_leading: false,
            segments: VecDeque::new(),
            open: None,
            head: end,
            data_end: Position::default(),
            marked: Position::default(),
            zeroing: None,
        };
        Self {
            host,
            folder,
            flush: settings.flush,
            is_replica: settings.is_replica,
            max_capacity: settings.segment_capacity,
            state: RefCell::new(state),
            submitted: Watermark::new(end),
            written: Watermark::new(end),
            durable: Watermark::new(end),
            committed: Watermark::new(agreed),
            safe: Watermark::new(agreed),
            others: Cell::new(if settings.is_replica { Extent::at(agreed) } else { Extent::ENDLESS }),
            flush_times: RefCell::default(),
            writer: Bell::default(),
            flusher: Bell::default(),
            flush_now: Bell::default(),
            preparer: Bell::default(),
            zeroer: Bell::default(),
            zeroed: Event::new(),
            barrier: Cell::new(None),
        }
    }

    /// Plans `next` as the first segment that this log writes itself. None may be open.
    pub fn lead(&self, next: SegmentHeader) {
        let mut state = self.state.borrow_mut();
        state.segments.push_back(LiveSegment::planned(next, FIRST_CAPACITY.min(self.max_capacity)));
        state.is_leading = true;
    }

    pub fn head(&self) -> Position {
        self.state.borrow().head
    }

    pub fn tail(&self) -> Ref<'_, Tail> {
        Ref::map(self.state.borrow(), |state| &state.tail)
    }

    pub fn is_open(&self) -> bool {
        self.state.borrow().open.is_some()
    }

    /// Whether a segment is open and was planned with room for `len` more bytes.
    #[inline]
    pub fn has_room(&self, len: usize) -> bool {
        let mut state = self.state.borrow_mut();
        let Some(open) = state.open.filter(|_| state.is_leading) else { return false };
        state.head.offset() + len + CLOSING_ROOM <= state.segment(open.id).capacity
    }

    /// Starts appending to the spare segment, and plans the next spare.
    pub fn open_segment(&self) -> SegmentHeader {
        let mut state = self.state.borrow_mut();
        assert!(state.is_leading, "only a master appends");
        let &LiveSegment { header, capacity, .. } = state.segments.back().expect("there is always a spare");
        assert!(state.open.replace(header).is_none(), "one segment is open at a time");
        let capacity = self.max_capacity.min(2 * capacity);
        state.segments.push_back(LiveSegment::planned(header.next(&*self.host), capacity));
        let previous_end = std::mem::replace(&mut state.head, header.start());
        self.put_position(&mut state, Kind::Start, previous_end);
        // A mark follows a replica's new segment, to tell a restart that the end of the last is agreed.
        if self.is_replica {
            state.data_end = state.head;
        }
        self.preparer.ring();
        self.writer.ring();
        header
    }

    /// Returns where the segment ends.
    pub fn close_segment(&self) -> Position {
        let mut state = self.state.borrow_mut();
        let (open, end) = (state.open.take().expect("a segment is open"), state.head);
        state.segment(open.id).end = Some(end);
        end
    }

    /// Appends a record to the open segment. `fill` is given its position and room for its payload.
    #[inline]
    pub fn append(
        &self,
        kind: Kind,
        continues: bool,
        len: usize,
        fill: impl FnOnce(Position, &mut [u8]),
    ) -> Position {
        let mut state = self.state.borrow_mut();
        let position = self.put(&mut state, kind, continues, len, fill);
        state.data_end = state.head;
        self.writer.ring();
        position
    }

    #[inline]
    fn put(
        &self,
        state: &mut State,
        kind: Kind,
        continues: bool,
        len: usize,
        fill: impl FnOnce(Position, &mut [u8]),
    ) -> Position {
        let (position, salt) = (state.head, state.open.expect("a segment is open").salt);
        let record = state.tail.extend(position, record::HEADER + len, self.written.get());
        fill(position, &mut record[record::HEADER..]);
        record::seal(record, kind, continues, salt, position);
        state.head = position.plus(record.len());
        position
    }

    fn put_position(&self, state: &mut State, kind: Kind, position: Position) {
        self.put(state, kind, false, 8, |_, payload| payload.copy_from_slice(&position.0.to_le_bytes()));
    }

    /// Notes how far the log is safe, if that is news. So a mark is true on every in-sync copy.
    fn mark(&self, state: &mut State) {
        let safe = self.safe.get();
        if state.is_leading && state.open.is_some() && state.marked < safe.min(state.data_end) {
            state.marked = safe;
            self.put_position(state, Kind::Mark, safe);
            self.writer.ring();
        }
    }

    /// Waits until everything appended so far is durable, whatever the flush mode.
    pub async fn flush(&self) {
        let head = self.head();
        self.written.reached(head).await;
        if self.durable.get() < head {
            self.flush_now.ring();
        }
        self.durable.reached(head).await;
    }

    /// Flushes, and then notes so in the log, after which no damage can pass for a torn tail.
    pub async fn flush_and_mark(&self) {
        self.flush().await;
        self.mark(&mut self.state.borrow_mut());
        self.flush().await;
    }

    pub fn set_barrier(&self, barrier: Option<Position>) {
        self.barrier.set(barrier);
        self.advance_committed();
    }

    /// What was committed stays so, whichever copies count from now on.
    fn advance_committed(&self) {
        let others = self.others.get();
        let elsewhere = if self.flush == Flush::Sync { others.durable } else { others.written };
        let committed = self.written.get().min(elsewhere).min(self.barrier.get().unwrap_or(elsewhere));
        self.safe.advance(self.safe.get().max(self.durable.get().min(others.durable)));
        self.committed.advance(self.committed.get().max(committed));
        self.flusher.ring();
    }

    fn advance_durable(&self, position: Position) {
        let mut state = self.state.borrow_mut();
        // The segment that holds `submitted` stays, as the writer moves on from its end.
        while state.segments.pop_front_if(|segment| segment.header.id < position.segment()).is_some() {}
        self.durable.advance(position);
    }
}
