//! Putting a replica's files right: finding damage, copying whole segments, and cutting what is not shared.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::rc::Rc;
use std::time::Duration;

use event_listener::Event;
use futures_lite::FutureExt;

use super::folder::{Folder, Handle, Name};
use super::index::Summary;
use super::log::Groups;
use super::recovery::{Mode, Recovery};
use super::{
    Cache, Error, Layout, Ledger, Position, Result, SegmentHeader, SegmentId, ShardId, Store, state,
};
use crate::runtime::{BLOCK, Host};

/// How long a reader waits for a segment to be mended.
const PATIENCE: Duration = Duration::from_secs(10);

/// The segments that are waiting to be checked, and mended if need be.
#[derive(Default)]
pub(super) struct Suspects {
    segments: RefCell<BTreeSet<SegmentId>>,
    changed: Event,
}

/// A segment that is being copied. It takes the place of any file of its name only when it is whole.
pub struct Copy {
    file: Handle,
    groups: Groups,
    /// Less than a block, once the header is written.
    unwritten: Vec<u8>,
    written: usize,
}

impl Copy {
    /// The end of the groups that are whole.
    pub fn end(&self) -> Position {
        self.groups.end
    }

    pub async fn add(&mut self, bytes: &[u8]) -> Result<()> {
        if self.groups.feed(bytes, |_, _, _| Ok(ControlFlow::Continue(())))?.is_break() {
            return Err(Error::Unsound(self.end()));
        }
        self.unwritten.extend_from_slice(bytes);
        self.write(self.unwritten.len() / BLOCK * BLOCK).await
    }

    async fn write(&mut self, len: usize) -> Result<()> {
        self.file.write_copy(self.written, &self.unwritten[..len]).await?;
        self.unwritten.drain(..len);
        self.written += len;
        Ok(())
    }
}

impl<L: Ledger> Store<L> {
    /// Whether what could not be read is gone for good. A replica never gives up, as another may have it.
    pub fn is_lost(&self, error: &Error) -> bool {
        matches!(error, Error::Damaged { .. }) && !self.settings.is_replica
    }

    pub fn suspect(&self, segment: SegmentId) {
        if self.settings.is_replica && self.suspects.segments.borrow_mut().insert(segment) {
            self.suspects.changed.notify(usize::MAX);
        }
    }

    /// It stays a suspect until it is [cleared](Self::clear).
    pub async fn next_suspect(&self) -> SegmentId {
        loop {
            if let Some(&segment) = self.suspects.segments.borrow().first() {
                return segment;
            }
            self.suspects.changed.listen().await;
        }
    }

    pub fn clear(&self, segment: SegmentId) {
        self.suspects.segments.borrow_mut().remove(&segment);
        self.suspects.changed.notify(usize::MAX);
    }

    /// Returns when an attempt has been made to mend a segment.
    pub(super) async fn await_mending(&self, segment: SegmentId) {
        self.suspect(segment);
        let cleared = async {
            while self.suspects.segments.borrow().contains(&segment) {
                self.suspects.changed.listen().await;
            }
        };
        cleared.or(self.host.sleep(PATIENCE)).await;
        // A read that was under way when the file was replaced may have left the damage in the cache.
        if let Some(Summary { header, end, .. }) = self.state.index.sealed(segment) {
            self.cache.forget(header.shard, header.name(), end.offset().div_ceil(BLOCK));
        }
    }

    /// The header and end of a segment whose file will not change again. A master sees to that first.
    pub async fn settled(&self, segment: SegmentId) -> Option<(SegmentHeader, Position)> {
        if self.log.is_leading() && segment + 1 == self.state.next_segment() {
            self.close_segment();
        }
        let end = self.state.index.summary(segment).ok()?.end;
        self.sealed(end).or(self.host.sleep(PATIENCE / 2)).await;
        self.state.index.sealed(segment).map(|summary| (summary.header, summary.end))
    }

    /// Reads all of a settled segment. It also gets its index, if that is missing.
    pub async fn check(&self, (header, end): (SegmentHeader, Position)) -> Result<()> {
        let check = async {
            let sound_to = header.scan(&self.folder, |_, _| Ok(ControlFlow::Continue(()))).await?;
            if sound_to != end || SegmentHeader::read_any(&self.folder, header.id).await? != header {
                return Err(self.folder.damaged(header.name(), sound_to.offset(), "it fails a checksum"));
            }
            self.state.index.runs(header.id).await.map(drop)
        };
        super::unless_expired(self.state.index.blame(header.id, check.await))
    }

    pub async fn begin_copy(&self, header: SegmentHeader) -> Result<Copy> {
        let (file, groups) = (self.folder.stage(header.name()).await?, Groups::from(header, header.start()));
        Ok(Copy { file, groups, unwritten: header.block(), written: 0 })
    }

    pub async fn finish_copy(&self, mut copy: Copy) -> Result<()> {
        let (header, len) = (copy.groups.header, copy.unwritten.len().next_multiple_of(BLOCK));
        copy.unwritten.resize(len, 0);
        copy.write(len).await?;
        self.folder.install(header.name(), &copy.file).await?;
        self.cache.forget(header.shard, header.name(), copy.written / BLOCK);
        Ok(())
    }

    /// Of a log that was empty: removes every file but those of the copies that are `kept`.
    pub async fn keep_copies(&self, kept: impl Fn(SegmentId) -> bool) -> Result<()> {
        for segment in self.folder.segments().await?.into_iter().filter(|&segment| !kept(segment)) {
            self.folder.remove(Name::Log(segment)).await?;
        }
        self.folder.sync().await
    }

    /// Cuts a follower's log after `end`, or empties it. The store must not be used again.
    pub async fn cut_back(&self, identity: u64, end: Option<Position>) -> Result<()> {
        self.log.flush().await;
        std::mem::forget(self.sealing.at_work.lock().await);
        let Some(end) = end else {
            return empty(&self.folder, &*self.host, identity, self.head().shard()).await;
        };
        if state::checkpoint_reach(&self.folder).await > Some(end.segment()) {
            self.folder.remove(Name::Checkpoint).await?;
        }
        remove_from(&self.folder, end.segment() + 1).await?;
        self.folder.cut(end).await.map(drop)
    }
}

/// Newest first, so that a crash leaves no gap.
async fn remove_from(folder: &Folder, first: SegmentId) -> Result<()> {
    folder.sync().await?;
    for segment in folder.segments().await?.into_iter().rev().take_while(|&segment| segment >= first) {
        folder.remove(Name::Index(segment)).await?;
        folder.remove(Name::Log(segment)).await?;
        folder.sync().await?;
    }
    Ok(())
}

async fn empty(folder: &Folder, host: &dyn Host, identity: u64, shard: ShardId) -> Result<()> {
    folder.remove(Name::Checkpoint).await?;
    remove_from(folder, 0).await?;
    SegmentHeader::new(identity, shard, 0, host).create(folder).await
}

/// Leaves of a shard only what can be opened. Another replica must have the rest.
pub async fn discard_damage<L: Ledger>(
    host: &dyn Host,
    (roots, layout): (&[Folder], &Layout),
    shard: ShardId,
) -> Result<()> {
    let (folder, cache) = (layout.folder(roots, shard), Rc::new(Cache::new(0, 1)));
    let recover = async {
        let recovery = Recovery::<L>::begin(&folder, layout.identity, shard, &cache).await?;
        recovery.run(Mode::Discarding).await.map(|()| recovery.state.next_segment() > 0)
    };
    match recover.await {
        Ok(true) => Ok(()),
        Err(error) if !error.is_damage() => Err(error),
        // Recovery cuts only a segment that it has replayed some of.
        _ => empty(&folder, host, layout.identity, shard).await,
    }
}
