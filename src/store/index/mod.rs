//! From a queue offset, a key or a due time to a record. Each segment has an index of its own, which follows from
//! that segment alone and is rebuilt from it when it is lost or damaged.

mod entry;
mod file;
mod memory;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::{ControlFlow, RangeInclusive};
use std::rc::Rc;

use async_lock::Mutex;
pub use entry::{Entry, PackedEntry, key_hash, tag_hash};
use file::{Reader, Shape};
pub use memory::Keys;
use memory::MemoryIndex;
use serde::{Deserialize, Serialize};

use super::cache::Cache;
use super::folder::{Folder, Name};
use super::log::SegmentHeader;
use super::log::record::Kind;
use super::{Position, QueueKey, Result, SegmentId, payload};
use crate::runtime::Millis;

/// What a checkpoint keeps of a closed segment.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub header: SegmentHeader,
    /// As far as it could ever be, while the segment is open.
    pub end: Position,
    shape: Shape,
}

struct Segment {
    summary: Summary,
    /// Until the file is written. Shared only once the segment has closed.
    memory: Option<Rc<MemoryIndex>>,
}

/// Where an offset lies, seen from one segment.
enum Probe {
    Here(Vec<Entry>),
    Earlier,
    Later,
    /// The segment has no message of the queue.
    Unknown,
}

pub struct Index {
    folder: Folder,
    cache: Rc<Cache>,
    /// Consecutive, oldest first.
    segments: RefCell<VecDeque<Segment>>,
    rebuilding: Mutex<()>,
}

impl Index {
    pub fn new(folder: Folder, cache: Rc<Cache>, sealed: Vec<Summary>) -> Self {
        let segments =
            RefCell::new(sealed.into_iter().map(|summary| Segment { summary, memory: None }).collect());
        Self { folder, cache, segments, rebuilding: Mutex::new(()) }
    }

    pub fn summaries(&self) -> Vec<Summary> {
        self.segments.borrow().iter().map(|segment| segment.summary).collect()
    }

    pub fn last(&self) -> Option<Summary> {
        self.segments.borrow().back().map(|segment| segment.summary)
    }

    pub fn summary(&self, id: SegmentId) -> Summary {
        self.with_segment(id, |segment| segment.summary)
    }

    /// The segment that `position` lies in, if there is one.
    pub fn find(&self, position: Position) -> Option<Summary> {
        let segments = self.segments.borrow();
        let segment = segments.get(segments.partition_point(|segment| segment.summary.end <= position))?;
        Some(segment.summary).filter(|summary| summary.header.start() <= position)
    }

    /// The segments with messages that were stored during `times`, oldest first.
    pub fn segments_during(&self, times: &RangeInclusive<Millis>) -> Vec<SegmentId> {
        let overlaps = |segment: &&Segment| {
            let shape = segment.memory.as_ref().map_or(segment.summary.shape, |memory| memory.shape);
            shape.earliest <= *times.end() && *times.start() <= shape.latest
        };
        self.segments.borrow().iter().filter(overlaps).map(|segment| segment.summary.header.id).collect()
    }

    fn with_segment<T>(&self, id: SegmentId, visit: impl FnOnce(&mut Segment) -> T) -> T {
        let mut segments = self.segments.borrow_mut();
        let first = segments[0].summary.header.id;
        visit(&mut segments[(id - first) as usize])
    }

    #[inline]
    pub fn with_open<T>(&self, visit: impl FnOnce(&mut MemoryIndex) -> T) -> T {
        let mut segments = self.segments.borrow_mut();
        let open = segments.back_mut().and_then(|segment| segment.memory.as_mut()).and_then(Rc::get_mut);
        visit(open.expect("a segment is open"))
    }

    pub fn open_segment(&self, header: SegmentHeader) {
        let summary =
            Summary { header, end: header.start().at(Position::SEGMENT_SPAN - 1), shape: Shape::default() };
        self.segments.borrow_mut().push_back(Segment { summary, memory: Some(Rc::default()) });
    }

    pub fn close_segment(&self, end: Position) {
        let shape = self.with_open(|index| {
            index.file();
            index.shape
        });
        self.with_segment(end.segment(), |segment| {
            segment.summary = Summary { end, shape, ..segment.summary }
        });
    }

    /// Moves the index of a closed and durable segment from memory to its file.
    pub async fn seal(&self, id: SegmentId) -> Result<()> {
        let (summary, memory) = self.with_segment(id, |segment| (segment.summary, segment.memory.clone()));
        file::write(&self.folder, summary, &memory.expect("a segment is sealed once")).await?;
        self.with_segment(id, |segment| segment.memory = None);
        Ok(())
    }

    /// Between one and `limit` entries of `queue` from `offset` on, which one of the segments `among` holds.
    pub async fn locate(
        &self,
        queue: QueueKey,
        offset: u64,
        limit: usize,
        among: RangeInclusive<SegmentId>,
        hint: SegmentId,
    ) -> Result<Vec<Entry>> {
        let mut range = *among.start()..among.end() + 1;
        // A reader that drains a queue wants the segment of its last read, or the one after it.
        let mut guesses = [hint, hint + 1].into_iter();
        while !range.is_empty() {
            let pivot =
                guesses.find(|guess| range.contains(guess)).unwrap_or(range.start.midpoint(range.end));
            let mut later_than = None;
            for id in pivot..range.end {
                match self.probe(id, queue, offset, limit).await? {
                    Probe::Here(entries) => return Ok(entries),
                    Probe::Unknown => continue,
                    Probe::Later => later_than = Some(id),
                    Probe::Earlier => {}
                }
                break;
            }
            range = later_than.map_or(range.start..pivot, |id| id + 1..range.end);
        }
        Err(self.folder.damaged(
            Name::Index(*among.start()),
            0,
            "no index from here on has a message it should",
        ))
    }

    /// What `read` makes of a segment's index, if that is still in memory.
    fn read_memory<T>(&self, id: SegmentId, read: impl FnOnce(&MemoryIndex, Position) -> T) -> Option<T> {
        self.with_segment(id, |segment| {
            let memory = segment.memory.as_mut()?;
            // One that is shared has closed, and was filed then.
            Rc::get_mut(memory).into_iter().for_each(MemoryIndex::file);
            Some(read(memory, segment.summary.header.start()))
        })
    }

    async fn probe(&self, id: SegmentId, queue: QueueKey, offset: u64, limit: usize) -> Result<Probe> {
        let in_memory = self.read_memory(id, |memory, start| {
            let Some(run) = memory.runs.get(&queue) else { return Probe::Unknown };
            match offset.checked_sub(run.first_offset) {
                None => Probe::Earlier,
                Some(skipped) if skipped >= run.entries.len() as u64 => Probe::Later,
                Some(skipped) => {
                    Probe::Here(unpack(run.entries[skipped as usize..].iter().take(limit), start))
                }
            }
        });
        if let Some(probe) = in_memory {
            return Ok(probe);
        }
        self.read_sealed(id, async |reader| match reader.run(queue).await? {
            None => Ok(Probe::Unknown),
            Some(run) if offset < run.offsets.start => Ok(Probe::Earlier),
            Some(run) if offset >= run.offsets.end => Ok(Probe::Later),
            Some(run) => reader.entries(&run, offset, limit).await.map(Probe::Here),
        })
        .await
    }

    /// The last `limit` entries of a segment's key table in a range that lies within one hash, ascending.
    pub async fn last_keys(
        &self,
        id: SegmentId,
        keys: Keys,
        range: RangeInclusive<PackedEntry>,
        limit: usize,
    ) -> Result<Vec<Entry>> {
        match self.read_memory(id, |memory, start| unpack(&memory.last_keys(keys, &range, limit), start)) {
            Some(entries) => Ok(entries),
            None => self.read_sealed(id, async |reader| reader.last_keys(keys, &range, limit).await).await,
        }
    }

    /// The whole of a segment's table of claimed keys, in any order.
    pub async fn claims(&self, id: SegmentId) -> Result<Vec<Entry>> {
        match self.read_memory(id, |memory, start| unpack(memory.unsorted_keys(Keys::Claimed), start)) {
            Some(entries) => Ok(entries),
            None => self.read_sealed(id, async |reader| reader.claims().await).await,
        }
    }

    /// Up to `limit` timers of a segment, after the `fired` ones of which `last` is the last.
    pub async fn timers(
        &self,
        id: SegmentId,
        fired: usize,
        last: PackedEntry,
        limit: usize,
    ) -> Result<Vec<Entry>> {
        match self.read_memory(id, |memory, start| unpack(memory.timers.range(last + 1..).take(limit), start))
        {
            Some(entries) => Ok(entries),
            None => self.read_sealed(id, async |reader| reader.timers(fired..fired + limit).await).await,
        }
    }

    /// Runs `read` on a sealed index, rebuilding the file if that fails.
    async fn read_sealed<T>(&self, id: SegmentId, read: impl AsyncFn(&Reader<'_>) -> Result<T>) -> Result<T> {
        let summary = self.summary(id);
        let reader = Reader { cache: &self.cache, folder: &self.folder, segment: summary };
        if let Ok(found) = read(&reader).await {
            return Ok(found);
        }
        Box::pin(async {
            let _alone = self.rebuilding.lock().await;
            // Another reader may have rebuilt it meanwhile.
            if let Err(fault) = read(&reader).await {
                tracing::warn!("rebuilding an index: {fault}");
                self.rebuild(summary).await?;
            }
            read(&reader).await
        })
        .await
    }

    async fn rebuild(&self, summary @ Summary { header, end, .. }: Summary) -> Result<()> {
        let mut memory = MemoryIndex::default();
        let sound_to = header
            .scan(&self.folder, |position, record| {
                if matches!(record.kind, Kind::Message | Kind::Timer | Kind::Parked) {
                    let ((queue, message), size) =
                        (payload::message(&self.folder, position, record)?, record.size());
                    match record.kind {
                        Kind::Message => memory.add_message(queue, position, size, &message),
                        Kind::Timer => {
                            memory.add_timer(queue.topic, position, size, &message, payload::due(record))
                        }
                        _ => drop(memory.add_unqueued(queue.topic, position, size, &message)),
                    }
                }
                Ok(ControlFlow::Continue(()))
            })
            .await?;
        if sound_to != end {
            return Err(self.folder.damaged(header.name(), sound_to.offset(), "a record fails its checksum"));
        }
        memory.file();
        self.cache.close(header.shard, Name::Index(header.id));
        file::write(&self.folder, summary, &memory).await
    }
}

fn unpack<'a>(packed: impl IntoIterator<Item = &'a PackedEntry>, segment_start: Position) -> Vec<Entry> {
    packed.into_iter().map(|&entry| Entry::unpack(entry, segment_start)).collect()
}
