//! A segment file: its header block, and reading its records from start to end.

use std::ops::ControlFlow;

use futures_lite::StreamExt;
use serde::{Deserialize, Serialize};

use super::Groups;
use super::record::{self, Kind, POSITION_RECORD, Record};
use crate::runtime::{Access, BLOCK, Host};
use crate::store::envelope::{self, Magic};
use crate::store::folder::{Folder, Name};
use crate::store::{Error, Position, Result, SegmentId, ShardId};

const MAGIC: Magic = b"PNTLsegm";

/// Durable before the file gets its name, so a log file without a sound header is damaged.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SegmentHeader {
    pub identity: u64,
    pub shard: ShardId,
    pub id: SegmentId,
    /// Drawn anew for every file and every run of the broker.
    pub salt: u32,
}

impl SegmentHeader {
    pub fn new(identity: u64, shard: ShardId, id: SegmentId, host: &dyn Host) -> Self {
        Self { identity, shard, id, salt: host.random() as u32 }
    }

    pub fn next(&self, host: &dyn Host) -> Self {
        Self::new(self.identity, self.shard, self.id + 1, host)
    }

    /// Where the first record goes.
    pub fn start(&self) -> Position {
        Position::new(self.shard, self.id, BLOCK)
    }

    pub fn name(&self) -> Name {
        Name::Log(self.id)
    }

    pub async fn create(&self, folder: &Folder) -> Result<()> {
        folder.replace(self.name(), &self.block()).await
    }

    pub fn block(&self) -> Vec<u8> {
        envelope::wrap(MAGIC, self)
    }

    /// Whichever log it is of.
    pub async fn read_any(folder: &Folder, id: SegmentId) -> Result<Self> {
        let block = folder.open(Name::Log(id), Access::Read).await?.read(0, BLOCK).await?;
        envelope::unwrap(MAGIC, &block, &folder.path_of(Name::Log(id)))
    }

    pub async fn read(folder: &Folder, identity: u64, shard: ShardId, id: SegmentId) -> Result<Self> {
        let header = Self::read_any(folder, id).await?;
        if (header.identity, header.shard, header.id) != (identity, shard, id) {
            return Err(Error::Foreign(folder.path_of(Name::Log(id))));
        }
        Ok(header)
    }

    /// Whether any log file in `folder` has more than its header.
    pub async fn any_is_used(folder: &Folder) -> Result<bool> {
        for id in folder.segments().await? {
            if !folder.open(Name::Log(id), Access::Read).await?.read(BLOCK, BLOCK).await?.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Visits the records of each whole and sound group, and returns where the last such group ends.
    pub async fn scan(
        &self,
        folder: &Folder,
        mut visit: impl FnMut(Position, Record<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<Position> {
        let file = folder.open(self.name(), Access::Read).await?;
        let (mut pieces, mut groups) = (file.stream(BLOCK), Groups::from(*self, self.start()));
        while let Some(piece) = pieces.try_next().await?
            && groups.feed(&piece, |position, record, _| visit(position, record))?.is_continue()
        {}
        Ok(groups.end)
    }

    /// The snapshot that this segment starts with, if it does and that is whole.
    pub async fn snapshot(&self, folder: &Folder) -> Result<Option<Vec<u8>>> {
        let mut snapshot = Vec::new();
        let gather = |_, record: Record<'_>| {
            snapshot.extend_from_slice(if record.kind == Kind::Snapshot { record.payload } else { &[] });
            let goes_on = record.kind == Kind::Start || (record.kind == Kind::Snapshot && record.continues);
            Ok(if goes_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
        };
        self.scan(folder, gather).await?;
        Ok(Some(snapshot).filter(|bytes| !bytes.is_empty()))
    }

    /// Whether a mark in this segment, anywhere past `position`, says that the log was durable beyond it.
    pub async fn has_mark_beyond(&self, folder: &Folder, position: Position) -> Result<bool> {
        let descriptor = record::descriptor(Kind::Mark, false, POSITION_RECORD);
        let mut at = position.max(self.start()).offset() / BLOCK * BLOCK;
        let file = folder.open(self.name(), Access::Read).await?;
        let (mut pieces, mut window) = (file.stream(at), Vec::new());
        while let Some(piece) = pieces.try_next().await? {
            window.extend_from_slice(&piece);
            let starts =
                memchr::memmem::find_iter(&window, &descriptor).filter_map(|found| found.checked_sub(4));
            let mut marks = starts.filter_map(|start| {
                Record::check(&window[start..], self.salt, self.start().at(at + start))
                    .ok()?
                    .position_if(Kind::Mark)
            });
            if marks.any(|durable| durable > position) {
                return Ok(true);
            }
            // A mark may lie across two pieces.
            let searched = window.len().saturating_sub(POSITION_RECORD);
            drop(marks);
            window.drain(..searched);
            at += searched;
        }
        Ok(false)
    }
}
