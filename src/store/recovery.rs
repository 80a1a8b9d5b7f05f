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

use std::cmp::Ordering;
use std::ops::{ControlFlow, Range};
use std::rc::Rc;

use super::folder::{Folder, Name};
use super::index::out_of_sequence;
use super::log::SegmentHeader;
use super::log::record::{Kind, Record};
use super::state::{Ledger, State};
use super::{Cache, Error, Position, Result, SegmentId, ShardId, payload};
use crate::runtime::{Access, BLOCK};

pub(super) struct Recovery<'a, L> {
    folder: &'a Folder,
    identity: u64,
    shard: ShardId,
    on_disk: Vec<SegmentId>,
    pub state: State<L>,
}

/// Indexes and checkpoints only save time, and a start must succeed on a full disk.
pub(super) fn unless_full(outcome: Result<()>) -> Result<()> {
    outcome.or_else(|error| if error.is_disk_full() { Ok(()) } else { Err(error) })
}

impl<'a, L: Ledger> Recovery<'a, L> {
    /// Finds the newest state from which the segments on disk go on.
    pub async fn begin(folder: &'a Folder, identity: u64, shard: ShardId, cache: &Rc<Cache>) -> Result<Self> {
        let (on_disk, state) = (folder.segments().await?, State::new(folder, cache.clone()));
        let (first, mut recovery) =
            (on_disk.first().copied().unwrap_or(0), Self { folder, identity, shard, on_disk, state });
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

    /// Brings the state up to the end of the log, and leaves every segment closed and durable.
    pub async fn run(&self) -> Result<()> {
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
        for id in first_unchecked..on_disk {
            if !self.replay(self.header(id).await?).await? {
                break;
            }
        }
        let (next, replayed) = (self.state.next_segment(), self.state.next_segment() > first_unchecked);
        self.refuse_corruption(next - SegmentId::from(replayed)..on_disk).await?;
        let first = self.state.index.first().map_or(0, |(first, _)| first.header.id);
        self.require(first..next)?;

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
            unless_full(self.folder.replace(Name::Checkpoint, &self.state.checkpoint()).await)?;
        }
        for queue in self.state.queues.borrow_mut().values_mut() {
            queue.visible = queue.next;
        }
        Ok(())
    }

    pub fn end(&self) -> Position {
        self.state.index.last().map_or(Position::new(self.shard, 0, 0), |last| last.end)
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
        let visit = |position, record: Record<'_>| {
            if position > header.start() {
                self.apply(position, record)?;
            } else if record.position_if(Kind::Start) == Some(previous_end) {
                self.state.index.open_segment(header);
            } else {
                return Ok(ControlFlow::Break(()));
            }
            Ok(ControlFlow::Continue(()))
        };
        let end = header.scan(self.folder, visit).await?;
        if end == header.start() {
            return Ok(false);
        }
        // What a killed process wrote may still be only in the device's cache.
        self.folder.open(header.name(), Access::Write).await?.sync().await?;
        self.state.index.close_segment(end);
        unless_full(self.state.index.seal(header.id).await)?;
        Ok(true)
    }

    fn apply(&self, position: Position, record: Record<'_>) -> Result<()> {
        match record.kind {
            Kind::Start | Kind::Mark | Kind::Padding => {}
            Kind::Snapshot => self.state.snapshot_in.set(Some(position.segment())),
            Kind::Upkeep => self.state.apply_upkeep(position, payload::value(self.folder, position, record)?),
            Kind::Change => self.state.apply_change(payload::value(self.folder, position, record)?),
            Kind::Timer => {
                let (queue, message) = payload::message(self.folder, position, record)?;
                self.state.apply_timer(queue.topic, position, record.size(), &message, payload::due(record));
            }
            Kind::Parked => {
                let (queue, message) = payload::message(self.folder, position, record)?;
                self.state.apply_parked(queue.topic, position, record.size(), &message);
            }
            Kind::Fired => {
                self.state.timers.borrow_mut().advance(&payload::value::<Vec<_>>(
                    self.folder,
                    position,
                    record,
                )?);
            }
            Kind::Message => {
                let (queue, message) = payload::message(self.folder, position, record)?;
                match message
                    .offset
                    .cmp(&self.state.queues.borrow().get(&queue).map_or(0, |queue| queue.next))
                {
                    Ordering::Equal => {}
                    Ordering::Greater => self.state.index.with_open(|index| {
                        index.require_sequence(self.folder, queue, position, message.offset)
                    })?,
                    Ordering::Less => return Err(out_of_sequence(self.folder, position)),
                }
                self.state.apply_message(queue, position, record.size(), &message);
            }
        }
        Ok(())
    }

    async fn refuse_corruption(&self, segments: Range<SegmentId>) -> Result<()> {
        let end = self.end();
        for id in segments {
            if self.header(id).await?.has_mark_beyond(self.folder, end).await? {
                let unsound = if self.ends_in_zeros(end).await? && id > end.segment() {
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

    /// Whether the rest of the block at `end` is blank, as it is after a write that completed.
    async fn ends_in_zeros(&self, end: Position) -> Result<bool> {
        let file = self.folder.open(Name::Log(end.segment()), Access::Read).await?;
        let block = file.read(end.offset() / BLOCK * BLOCK, BLOCK).await?;
        Ok(block.iter().skip(end.offset() % BLOCK).all(|&byte| byte == 0))
    }

    /// Gives back the space allocated past the end of the log, and with it any torn write.
    async fn cut_last_segment(&self) -> Result<()> {
        let (end, name) = (self.end(), Name::Log(self.end().segment()));
        // This also waits for any write of a killed process that the kernel still has in flight.
        self.folder.shorten(end).await?;
        if self.ends_in_zeros(end).await? {
            return Ok(());
        }
        let (path, at) = (self.folder.path_of(name), end.offset() / BLOCK * BLOCK);
        tracing::warn!(
            "cutting a write that did not finish from {}, at byte {}",
            path.display(),
            end.offset()
        );
        let mut block = self.folder.open(name, Access::Read).await?.read(at, BLOCK).await?.to_vec();
        block[end.offset() - at..].fill(0);
        self.folder.open(name, Access::WriteThrough).await?.write_copy(at, &block).await
    }
}
