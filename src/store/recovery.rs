//! Opening a shard: the checkpoint, then the log after it.
//!
//! | Found | Done |
//! |---|---|
//! | No checkpoint, or a damaged one | The whole log is replayed |
//! | A missing or damaged index | Nothing now; it is rebuilt when it is first read |
//! | A missing segment, or one with a damaged or foreign header | Error |
//! | The sound records end, and no mark after them says that more was durable | A torn tail: it is cut |
//! | The sound records end, and a mark says that more was durable | Corruption: error, nothing changed |

use std::ops::ControlFlow;

use super::folder::{Folder, Name};
use super::log::SegmentHeader;
use super::log::record::{Kind, Record};
use super::state::{Ledger, State};
use super::{Error, Position, Result, SegmentId, ShardId, payload};
use crate::runtime::{Access, BLOCK};

pub(super) struct Recovery<'a, L> {
    pub folder: &'a Folder,
    pub identity: u64,
    pub shard: ShardId,
    pub state: &'a State<L>,
}

impl<L: Ledger> Recovery<'_, L> {
    /// Brings the state up to the end of the log, and leaves every segment closed, durable and sealed.
    pub async fn run(&self) -> Result<()> {
        let on_disk = self.list_segments().await?;
        let first_unchecked = self.next_segment();
        for id in first_unchecked..on_disk {
            if !self.replay(self.header(id).await?).await? {
                break;
            }
        }
        let (next, replayed) = (self.next_segment(), self.next_segment() > first_unchecked);
        let unsound_from = next - SegmentId::from(replayed);
        self.refuse_corruption(unsound_from..on_disk).await?;

        if replayed {
            self.cut_last_segment().await?;
            self.folder.replace(Name::Checkpoint, &self.state.checkpoint(), 0).await?;
        }
        // The log replaces the segment `next` with a new spare. Going down leaves no gap after a crash.
        for id in (next + 1..on_disk).rev() {
            self.folder.remove(Name::Log(id)).await?;
            self.folder.sync().await?;
        }
        for queue in self.state.queues.borrow_mut().values_mut() {
            queue.visible = queue.next;
        }
        Ok(())
    }

    pub fn end(&self) -> Position {
        self.state.index.last().map_or(Position::new(self.shard, 0, 0), |last| last.end)
    }

    pub fn next_segment(&self) -> SegmentId {
        self.state.index.last().map_or(0, |last| last.header.id + 1)
    }

    async fn header(&self, id: SegmentId) -> Result<SegmentHeader> {
        SegmentHeader::read(self.folder, self.identity, self.shard, id).await
    }

    /// Checks that no segment is missing, and returns the number after the last one.
    async fn list_segments(&self) -> Result<SegmentId> {
        let found = self.folder.segments().await?;
        let present = found.iter().zip(0..).take_while(|(id, expected)| *id == expected).count();
        if present < found.len().max(self.next_segment() as usize).max(1) {
            return Err(Error::Missing(self.folder.path_of(Name::Log(present as SegmentId))));
        }
        if let Some(last) = self.state.index.last()
            && self.header(last.header.id).await? != last.header
        {
            return Err(Error::Foreign(self.folder.path_of(Name::Checkpoint)));
        }
        Ok(present as SegmentId)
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
        self.state.index.seal(header.id).await?;
        Ok(true)
    }

    fn apply(&self, position: Position, record: Record<'_>) -> Result<()> {
        match record.kind {
            Kind::Start | Kind::Mark | Kind::Padding => {}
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
                self.state.apply_message(queue, position, record.size(), &message);
            }
        }
        Ok(())
    }

    async fn refuse_corruption(&self, segments: std::ops::Range<SegmentId>) -> Result<()> {
        let end = self.end();
        for id in segments {
            if self.header(id).await?.has_mark_beyond(self.folder, end).await? {
                let unsound = if self.ends_in_zeros(end).await? && id > end.segment() {
                    Position::new(self.shard, self.next_segment(), BLOCK)
                } else {
                    end.at(end.offset().max(BLOCK))
                };
                let what = "acknowledged records cannot be read; nothing was cut";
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
        if !self.ends_in_zeros(end).await? {
            let path = self.folder.path_of(name);
            tracing::warn!(
                "cutting a write that did not finish from {}, at byte {}",
                path.display(),
                end.offset()
            );
        }
        let file = self.folder.open(name, Access::Write).await?;
        file.truncate(end.offset().next_multiple_of(BLOCK)).await?;
        file.sync().await
    }
}
