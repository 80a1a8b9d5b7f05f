//! From a queue and an offset to a record. Each segment has an index of its own, which follows from
//! that segment alone and is rebuilt from it when it is lost or damaged.

mod entry;
mod file;
mod memory;

use std::cell::RefCell;
use std::collections::VecDeque;
use std::ops::{ControlFlow, RangeInclusive};
use std::rc::Rc;

use async_lock::Mutex;
use entry::PackedEntry;
pub use entry::{Entry, tag_hash};
use file::{Reader, Shape};
use memory::MemoryIndex;
use serde::{Deserialize, Serialize};

use super::cache::Cache;
use super::folder::{Folder, Name};
use super::log::SegmentHeader;
use super::log::record::Kind;
use super::message::Message;
use super::{Position, QueueKey, Result, SegmentId, payload};

/// What a checkpoint keeps of a closed segment.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub header: SegmentHeader,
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
        let summary = Summary { header, end: header.start(), shape: Shape::default() };
        self.segments.borrow_mut().push_back(Segment { summary, memory: Some(Rc::default()) });
    }

    pub fn close_segment(&self, end: Position) {
        let shape = self.with_open(|index| index.shape());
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

    async fn probe(&self, id: SegmentId, queue: QueueKey, offset: u64, limit: usize) -> Result<Probe> {
        let start = self.summary(id).header.start();
        let unpack = |packed: &[PackedEntry]| {
            Probe::Here(packed.iter().take(limit).map(|entry| Entry::unpack(entry, start)).collect())
        };
        let in_memory = self.with_segment(id, |segment| {
            let Some(run) = segment.memory.as_ref()?.runs.get(&queue) else { return Some(Probe::Unknown) };
            Some(match offset.checked_sub(run.first_offset) {
                None => Probe::Earlier,
                Some(skipped) if skipped >= run.entries.len() as u64 => Probe::Later,
                Some(skipped) => unpack(&run.entries[skipped as usize..]),
            })
        });
        if let Some(probe) = in_memory {
            return Ok(probe);
        }
        self.read_sealed(id, async |reader| match reader.run(queue).await? {
            None => Ok(Probe::Unknown),
            Some(run) if offset < run.offsets.start => Ok(Probe::Earlier),
            Some(run) if offset >= run.offsets.end => Ok(Probe::Later),
            Some(run) => reader.entries(&run, offset, unpack).await,
        })
        .await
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
                if record.kind == Kind::Message {
                    let (queue, message): (_, Message<'_>) =
                        payload::message(&self.folder, position, record)?;
                    memory.add(queue, position, record.size(), &message);
                }
                Ok(ControlFlow::Continue(()))
            })
            .await?;
        if sound_to != end {
            return Err(self.folder.damaged(header.name(), sound_to.offset(), "a record fails its checksum"));
        }
        self.cache.close(header.shard, Name::Index(header.id));
        file::write(&self.folder, summary, &memory).await
    }
}
