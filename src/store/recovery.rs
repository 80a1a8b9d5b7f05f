//! Opening a shard: the checkpoint, then the log after it.
//!
//! | Found | Done |
//! |---|---|
//! | No checkpoint, a damaged one, or one from before the first segment | The log is replayed from its start, or its oldest snapshot |
//! | Segments that the log has dropped | They are removed |
//! | A missing or damaged index | Nothing now; it is rebuilt when it is first read |
//! | A missing segment, or one with a damaged or foreign header | Error |
//! | The sound records end, and no mark after them says that more was durable | A torn tail: it is cut |
//! | The sound records end, and a mark says that more was durable | Corruption: error, nothing changed |

use std::cell::Cell;
use std::ops::{ControlFlow, Range};
use std::rc::Rc;

use super::folder::{Folder, Name};
use super::log::SegmentHeader;
use super::log::record::{Kind, Record};
use super::state::{Ledger, State};
use super::{Cache, Error, Position, Result, SegmentId, ShardId};
use crate::runtime::{Access, BLOCK};

pub(super) struct Recovery<'a, L> {
    folder: &'a Folder,
    identity: u64,
    shard: ShardId,
    on_disk: Vec<SegmentId>,
    pub state: State<L>,
    /// Where the last record that was replayed ends.
    end: Cell<Option<Position>>,
    /// The last record that starts by the last block.
    pub last_block_from: Cell<Position>,
    /// How far the log is known to have been committed.
    pub agreed: Cell<Position>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Alone,
    /// The tail may yet be cut or continued, so the last segment stays open, and no checkpoint is stored.
    Replica,
    /// As a replica, and corruption is cut as a torn tail is.
    Discarding,
}

/// Indexes and checkpoints only save time, and a start must succeed on a full disk.
pub(super) fn unless_full(outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| if error.is_disk_full() { Ok(()) } else { Err(error) })
}

impl<'a, L: Ledger> Recovery<'a, L> {
    /// Finds the newest state from which the segments on disk go on.
    pub async fn begin(folder: &'a Folder, identity: u64, shard: ShardId, cache: &Rc<Cache>) -> Result<Self> {
        let (on_disk, state) = (folder.segments().await?, State::new(folder, cache.clone()));
        let (first, (end, last_block_from, agreed)) =
            (on_disk.first().copied().unwrap_or(0), Default::default());
        let mut recovery = Self { folder, identity, shard, on_disk, state, end, last_block_from, agreed };
        let restore = |bytes: Vec<u8>, source| State::restore(&bytes, source, folder, cache.clone());
        match folder.read_whole(Name::Checkpoint).await.and_then(|bytes| restore(bytes, Name::Checkpoint)) {
            Ok(state) => recovery.state = state,
            Err(fault) if fault.is_not_found() => {}
            Err(fault) => tracing::warn!("replaying the log: {fault}"),
        }
        if recovery.state.next_segment() < first {
            // The oldest is the one that is sure to be durable, along with all before it.
            for &id in &recovery.on_disk {
                match recovery
                    .header(id)
                    .await?
                    .snapshot(folder)
                    .await?
                    .map(|bytes| restore(bytes, Name::Log(id)))
                {
                    Some(Ok(state)) => return Ok(Self { state, ..recovery }),
                    // Only a repair leaves such a one, and it writes another.
                    Some(Err(fault)) => tracing::warn!("passing over a snapshot: {fault}"),
                    None => {}
                }
            }
        }
        Ok(recovery)
    }

    /// Brings the state up to the end of the log, and leaves every segment durable.
    pub async fn run(&self, mode: Mode) -> Result<()> {
        // A killed process may have left names here that a power cut could still take back.
        self.folder.sync().await?;
        let first_unchecked = self.state.next_segment();
        let on_disk = self.on_disk.last().map_or(1, |last| last + 1).max(first_unchecked);
        self.require(first_unchecked..on_disk)?;
        if let Some(last) = self.state.index.last().filter(|last| self.on_disk.contains(&last.header.id))
            && self.header(last.header.id).await? != last.header
        {
            return Err(Error::Foreign(self.folder.path_of(Name::Checkpoint)));
        }
        self.agreed.set(self.end());
        for id in first_unchecked..on_disk {
            if !self.replay(self.header(id).await?).await? {
                break;
            }
        }
        let (next, replayed) = (self.state.next_segment(), self.state.next_segment() > first_unchecked);
        if mode != Mode::Discarding {
            self.refuse_corruption(next - SegmentId::from(replayed)..on_disk).await?;
        }
        let first = self.state.index.first().map_or(0, |(first, _)| first.header.id);
        self.require(first..next)?;
        if mode == Mode::Alone {
            self.state.index.forget_dropped(first);
        }
        // A replica keeps what it has dropped until it knows that all have.
        let first = self.state.index.oldest_dropped().map_or(first, |oldest| oldest.header.id);

        // The log makes a new spare. One removal at a time, from either end, leaves no gap after a crash.
        for id in
            self.on_disk.iter().copied().take_while(|&id| id < first).chain((next.max(1)..on_disk).rev())
        {
            self.folder.remove(Name::Log(id)).await?;
            self.folder.sync().await?;
        }
        for id in self.folder.indexes().await?.into_iter().filter(|&id| id < first) {
            self.folder.remove(Name::Index(id)).await?;
        }
        if replayed {
            self.cut_last_segment().await?;
        }
        if replayed && mode == Mode::Alone {
            self.state.index.close_segment(self.end());
            unless_full(self.state.index.seal(next - 1).await)?;
            unless_full(self.folder.replace(Name::Checkpoint, &self.state.checkpoint()).await)?;
        }
        for queue in self.state.queues.borrow_mut().values_mut() {
            queue.visible = queue.next;
        }
        Ok(())
    }

    pub fn end(&self) -> Position {
        let restored = || self.state.index.last().map_or(Position::new(self.shard, 0, 0), |last| last.end);
        self.end.get().unwrap_or_else(restored)
    }

    /// The segment that was replayed last, if it is still open.
    pub fn open(&self) -> Option<SegmentHeader> {
        self.state.index.last().filter(|last| last.end > self.end()).map(|last| last.header)
    }

    async fn header(&self, id: SegmentId) -> Result<SegmentHeader> {
        SegmentHeader::read(self.folder, self.identity, self.shard, id).await
    }

    fn require(&self, mut segments: Range<SegmentId>) -> Result<()> {
        let missing = segments.find(|id| self.on_disk.binary_search(id).is_err());
        missing.map_or(Ok(()), |id| Err(Error::Missing(self.folder.path_of(Name::Log(id)))))
    }

    /// Applies a segment's records, unless it does not continue the log from its present end.
    async fn replay(&self, header: SegmentHeader) -> Result<bool> {
        let previous_end = self.end();
        let visit = |position: Position, record: Record<'_>| {
            if position > header.start() {
                self.state.apply(self.folder, position, record, |_| {})?;
                self.agreed.update(|agreed| {
                    record.position_if(Kind::Mark).unwrap_or(agreed).min(position).max(agreed)
                });
            } else if record.position_if(Kind::Start) == Some(previous_end) {
                self.open().into_iter().for_each(|_| self.state.index.close_segment(previous_end));
                self.state.index.open_segment(header);
            } else {
                return Ok(ControlFlow::Break(()));
            }
            if position.offset().next_multiple_of(BLOCK) <= position.offset() + record.size() {
                self.last_block_from.set(position);
            }
            Ok(ControlFlow::Continue(()))
        };
        let end = header.scan(self.folder, visit).await?;
        if end == header.start() {
            return Ok(false);
        }
        // What a killed process wrote may still be only in the device's cache.
        self.folder.open(header.name(), Access::Write).await?.sync().await?;
        if self.end.replace(Some(end)).is_some() {
            unless_full(self.state.index.seal(header.id - 1).await)?;
        }
        Ok(true)
    }

    async fn refuse_corruption(&self, segments: Range<SegmentId>) -> Result<()> {
        let end = self.end();
        for id in segments {
            if self.header(id).await?.has_mark_beyond(self.folder, end).await? {
                let unsound = if self.folder.ends_in_zeros(end).await? && id > end.segment() {
                    Position::new(self.shard, self.state.next_segment(), BLOCK)
                } else {
                    end.at(end.offset().max(BLOCK))
                };
                let what = "acknowledged records cannot be read; nothing was cut; see `pintle store repair`";
                return Err(self.folder.damaged(Name::Log(unsound.segment()), unsound.offset(), what));
            }
        }
        Ok(())
    }

    /// Gives back the space allocated past the end of the log, and with it any torn write.
    async fn cut_last_segment(&self) -> Result<()> {
        let end = self.end();
        if self.folder.cut(end).await? {
            let path = self.folder.path_of(Name::Log(end.segment()));
            tracing::warn!(
                "cutting a write that did not finish from {}, at byte {}",
                path.display(),
                end.offset()
            );
        }
        Ok(())
    }
}
