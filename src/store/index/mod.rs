//! From a queue offset, a key or a due time to a record. Each segment has an index of its own, which follows from
//! that segment alone and is rebuilt from it when it is lost or damaged.

mod entry;
mod file;
mod memory;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::{ControlFlow, Range, RangeInclusive};
use std::rc::Rc;

use async_lock::Mutex;
pub use entry::{Entry, PackedEntry, key_hash, tag_hash};
use file::{Reader, Shape};
use memory::MemoryIndex;
pub use memory::{Keys, out_of_sequence};
use serde::{Deserialize, Serialize};

use super::cache::Cache;
use super::folder::{Folder, Name};
use super::log::SegmentHeader;
use super::log::record::Record;
use super::{Error, Position, QueueKey, Result, SegmentId};
use crate::runtime::Millis;

/// What a checkpoint keeps of a closed segment.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub header: SegmentHeader,
    /// As far as it could ever be, while the segment is open.
    pub end: Position,
    shape: Shape,
}

impl Summary {
    pub fn index_pages(&self) -> usize {
        self.shape.pages()
    }

    /// With its index.
    pub fn bytes(&self) -> u64 {
        (self.end.offset() + self.shape.bytes()) as u64
    }

    /// Whether a resend, or a repeated verdict, may look for something in it.
    pub fn has_claims(&self) -> bool {
        self.shape.keys[Keys::Claimed as usize] > 0
            || self.shape.messages > self.shape.entries + self.shape.timers
    }
}

struct Segment {
    summary: Summary,
    /// Until the file is written. Shared only once the segment has closed.
    memory: Option<Rc<MemoryIndex>>,
}

impl Segment {
    fn shape(&self) -> Shape {
        self.memory.as_ref().map_or(self.summary.shape, |memory| memory.shape)
    }

    fn is_open(&self) -> bool {
        self.summary.end.offset() == Position::SEGMENT_SPAN - 1
    }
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
    /// Those before them whose files may still be there.
    dropped: RefCell<VecDeque<Summary>>,
    rebuilding: Mutex<()>,
    /// The last segment whose index could not be rebuilt, as its log is damaged.
    pub last_unsound: Cell<Option<SegmentId>>,
}

impl Index {
    pub fn new(folder: Folder, cache: Rc<Cache>, sealed: Vec<Summary>) -> Self {
        let segments =
            RefCell::new(sealed.into_iter().map(|summary| Segment { summary, memory: None }).collect());
        Self {
            folder,
            cache,
            segments,
            dropped: RefCell::default(),
            rebuilding: Mutex::new(()),
            last_unsound: Cell::new(None),
        }
    }

    pub fn summaries(&self) -> Vec<Summary> {
        self.segments.borrow().iter().map(|segment| segment.summary).collect()
    }

    pub fn last(&self) -> Option<Summary> {
        self.segments.borrow().back().map(|segment| segment.summary)
    }

    /// The oldest segment, and whether it is sealed.
    pub fn first(&self) -> Option<(Summary, bool)> {
        self.segments.borrow().front().map(|segment| (segment.summary, segment.memory.is_none()))
    }

    pub fn summary(&self, id: SegmentId) -> Result<Summary> {
        self.with_segment(id, |segment| segment.summary).ok_or(Error::Expired)
    }

    /// What failed on a segment that has since been dropped, failed for that reason.
    pub fn blame<T>(&self, id: SegmentId, outcome: Result<T>) -> Result<T> {
        outcome.or_else(|error| self.summary(id).and(Err(error)))
    }

    /// A log that has only a snapshot and a few changes would gain nothing from another.
    pub fn is_worth_ageing(&self) -> bool {
        let segments = self.segments.borrow();
        segments.len() > 2 || segments.iter().any(|segment| segment.shape().messages > 0)
    }

    /// Where the open segment starts, if it has any message.
    pub fn open_with_messages(&self) -> Option<Position> {
        let segments = self.segments.borrow();
        segments
            .back()
            .filter(|it| it.is_open() && it.shape().messages > 0)
            .map(|it| it.summary.header.start())
    }

    /// The closed segments whose indexes have yet to be written, by their ends.
    pub fn unsealed(&self) -> impl Iterator<Item = Position> {
        let segments = self.segments.borrow();
        segments
            .iter()
            .filter(|it| it.memory.is_some() && !it.is_open())
            .map(|it| it.summary.end)
            .collect::<Vec<_>>()
            .into_iter()
    }

    /// Of the segments and their indexes, in a log that ends at `head`.
    pub fn bytes(&self, head: Position) -> u64 {
        let bytes = |it: &Segment| Summary { end: it.summary.end.min(head), ..it.summary }.bytes();
        self.segments.borrow().iter().map(bytes).sum()
    }

    /// Of the records from `position` to `head`.
    pub fn bytes_between(&self, position: Position, head: Position) -> u64 {
        let segments = self.segments.borrow();
        let later = segments.iter().rev().map(|it| it.summary).take_while(|it| it.end.min(head) > position);
        later.map(|it| it.end.min(head).0 - it.header.start().max(position).0).sum()
    }

    pub fn drop_before(&self, first_kept: SegmentId) {
        while let Some(oldest) =
            self.segments.borrow_mut().pop_front_if(|it| it.summary.header.id < first_kept)
        {
            self.dropped.borrow_mut().push_back(oldest.summary);
        }
    }

    pub fn oldest_dropped(&self) -> Option<Summary> {
        self.dropped.borrow().front().copied()
    }

    pub fn forget_dropped(&self, before: SegmentId) {
        self.dropped.borrow_mut().retain(|summary| summary.header.id >= before);
    }

    pub fn sealed(&self, id: SegmentId) -> Option<Summary> {
        self.with_segment(id, |segment| segment.memory.is_none().then_some(segment.summary))?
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
            let shape = segment.shape();
            shape.earliest <= *times.end() && *times.start() <= shape.latest
        };
        self.segments.borrow().iter().filter(overlaps).map(|segment| segment.summary.header.id).collect()
    }

    pub fn earliest(&self) -> Option<Millis> {
        self.segments
            .borrow()
            .iter()
            .map(|segment| segment.shape())
            .find(|it| it.messages > 0)
            .map(|it| it.earliest)
    }

    /// None if the segment has been dropped.
    fn with_segment<T>(&self, id: SegmentId, visit: impl FnOnce(&mut Segment) -> T) -> Option<T> {
        let mut segments = self.segments.borrow_mut();
        let number = id.checked_sub(segments.front()?.summary.header.id)?;
        segments.get_mut(number as usize).map(visit)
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
        let unsealed = self.with_segment(id, |segment| Some((segment.summary, segment.memory.clone()?)));
        if let Some((summary, memory)) = unsealed.flatten() {
            file::write(&self.folder, summary, &memory).await?;
        }
        self.with_segment(id, |segment| segment.memory = None);
        Ok(())
    }

    /// Up to `limit` entries of `queue` from `offset` on, if one of the segments `among` holds that.
    pub async fn locate(
        &self,
        queue: QueueKey,
        offset: u64,
        limit: usize,
        among: RangeInclusive<SegmentId>,
        hint: SegmentId,
    ) -> Result<Vec<Entry>> {
        let first = self.first().map_or(0, |(first, _)| first.header.id);
        let mut range = first.max(*among.start())..among.end() + 1;
        // A reader that drains a queue wants the segment of its last read, or the one after it.
        let mut guesses = [hint, hint + 1].into_iter();
        while !range.is_empty() {
            let pivot =
                guesses.find(|guess| range.contains(guess)).unwrap_or(range.start.midpoint(range.end));
            let mut later_than = None;
            for id in pivot..range.end {
                match self.probe(id, queue, offset, limit).await {
                    Ok(Probe::Here(entries)) => return Ok(entries),
                    Ok(Probe::Unknown) => continue,
                    Ok(Probe::Later) | Err(Error::Expired) => later_than = Some(id),
                    Ok(Probe::Earlier) => {}
                    Err(error) => return Err(error),
                }
                break;
            }
            range = later_than.map_or(range.start..pivot, |id| id + 1..range.end);
        }
        Ok(Vec::new())
    }

    /// What `read` makes of a segment's index, if that is still in memory.
    fn read_memory<T>(&self, id: SegmentId, read: impl FnOnce(&MemoryIndex, Position) -> T) -> Option<T> {
        self.with_segment(id, |segment| {
            let memory = segment.memory.as_mut()?;
            // One that is shared has closed, and was filed then.
            Rc::get_mut(memory).into_iter().for_each(MemoryIndex::file);
            Some(read(memory, segment.summary.header.start()))
        })?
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

    /// The offsets of each queue in a sealed segment.
    pub async fn runs(&self, id: SegmentId) -> Result<Vec<(QueueKey, Range<u64>)>> {
        self.read_sealed(id, async |reader| reader.runs().await).await
    }

    /// The whole of a segment's table of claimed keys, in any order.
    pub async fn claims(&self, id: SegmentId) -> Result<Vec<Entry>> {
        match self.read_memory(id, |memory, start| unpack(memory.unsorted_keys(Keys::Claimed), start)) {
            Some(entries) => Ok(entries),
            None => self.read_sealed(id, async |reader| reader.claims().await).await,
        }
    }

    /// Up to `limit` timers of a segment, after `last`, before which about `fired` lie.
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
            None => self.read_sealed(id, async |reader| reader.timers(last, fired, limit).await).await,
        }
    }

    /// Runs `read` on a sealed index, rebuilding the file if that fails.
    async fn read_sealed<T>(&self, id: SegmentId, read: impl AsyncFn(&Reader<'_>) -> Result<T>) -> Result<T> {
        let attempt = async || {
            read(&Reader { cache: &self.cache, folder: &self.folder, segment: self.summary(id)? }).await
        };
        if let Ok(found) = attempt().await {
            return Ok(found);
        }
        let again = Box::pin(async {
            let _alone = self.rebuilding.lock().await;
            // Another reader may have rebuilt it meanwhile.
            if let Err(fault) = attempt().await {
                self.summary(id)?;
                tracing::warn!("rebuilding an index: {fault}");
                self.rebuild(id).await?;
            }
            attempt().await
        });
        self.blame(id, again.await)
    }

    /// Indexes a sealed segment anew.
    async fn rebuild(&self, id: SegmentId) -> Result<()> {
        let (Summary { header, end, .. }, mut memory) = (self.summary(id)?, MemoryIndex::default());
        let add = |position, record: Record<'_>| {
            memory.add_record(&self.folder, position, record).map(ControlFlow::Continue)
        };
        let sound_to = header.scan(&self.folder, add).await?;
        if sound_to != end {
            self.last_unsound.set(Some(id));
            return Err(self.folder.damaged(header.name(), sound_to.offset(), "a record fails its checksum"));
        }
        memory.file();
        self.cache.close(header.shard, Name::Index(id));
        let summary = Summary { header, end, shape: memory.shape };
        file::write(&self.folder, summary, &memory).await?;
        self.with_segment(id, |segment| segment.summary = summary);
        Ok(())
    }
}

fn unpack<'a>(packed: impl IntoIterator<Item = &'a PackedEntry>, segment_start: Position) -> Vec<Entry> {
    packed.into_iter().map(|&entry| Entry::unpack(entry, segment_start)).collect()
}
