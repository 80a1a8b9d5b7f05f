//! The names of the store's files, and file operations whose errors name them.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::str::FromStr;
use std::time::Duration;

use futures_lite::{Stream, StreamExt};

use super::{Error, Position, Result, SegmentId, ShardId};
use crate::runtime::{Access, BLOCK, Disk, DmaBuffer, File, Host, ReadBuffer, Space};

/// The size of each read or write when a file is streamed.
const STRIDE: usize = 512 << 10;
const READS_AHEAD: usize = 4;
const FULL_DISK_PAUSE: Duration = Duration::from_millis(200);
const TEMPORARY_SUFFIX: &str = "tmp";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Name {
    Manifest,
    Shard(ShardId),
    Checkpoint,
    Log(SegmentId),
    Index(SegmentId),
    /// What a repair overwrote in a segment, from this byte on.
    Damaged(SegmentId, u32),
}

impl Name {
    pub(super) fn path_in(self, directory: &Path) -> PathBuf {
        directory.join(match self {
            Self::Manifest => "manifest".into(),
            Self::Shard(shard) => format!("shard-{shard:03}"),
            Self::Checkpoint => "checkpoint".into(),
            Self::Log(segment) => format!("{segment:010}.log"),
            Self::Index(segment) => format!("{segment:010}.index"),
            Self::Damaged(segment, at) => format!("{segment:010}-{at}.damaged"),
        })
    }
}

/// The data directory, or one shard's directory in it.
#[derive(Clone)]
pub struct Folder {
    disk: Rc<dyn Disk>,
    path: Rc<Path>,
}

fn failed(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |cause| Error::Io { action, path: path.into(), cause }
}

impl Folder {
    pub fn new(disk: Rc<dyn Disk>, path: &Path) -> Self {
        Self { disk, path: path.into() }
    }

    pub(super) fn path_of(&self, name: Name) -> PathBuf {
        name.path_in(&self.path)
    }

    pub(super) fn damaged(&self, name: Name, at: usize, what: &'static str) -> Error {
        Error::Damaged { path: self.path_of(name), at, what }
    }

    pub(super) fn shard(&self, shard: ShardId) -> Self {
        Self::new(self.disk.clone(), &self.path_of(Name::Shard(shard)))
    }

    pub(super) async fn create(&self) -> Result<()> {
        self.disk.create_directory(&self.path).await.map_err(failed("create", &self.path))
    }

    pub(super) async fn sync(&self) -> Result<()> {
        self.disk.sync_directory(&self.path).await.map_err(failed("flush", &self.path))
    }

    /// If that cannot be told, a write will soon say what is wrong.
    pub fn space(&self) -> Space {
        self.disk.space(&self.path).unwrap_or(Space { free: u64::MAX / 2, total: u64::MAX / 2 })
    }

    /// Repeats `attempt` for as long as it fails because the disk is full.
    pub(super) async fn until_there_is_room(
        &self,
        host: &dyn Host,
        attempt: impl AsyncFn() -> Result<()>,
    ) -> Result<()> {
        let mut has_warned = false;
        loop {
            match attempt().await {
                Err(error) if error.is_disk_full() && !std::mem::replace(&mut has_warned, true) => {
                    tracing::warn!("waiting for space: {error}")
                }
                Err(error) if error.is_disk_full() => host.sleep(FULL_DISK_PAUSE).await,
                outcome => return outcome,
            }
        }
    }

    /// The numbers between `prefix` and `suffix` in the names here, ascending.
    async fn numbers<N: FromStr + Ord>(&self, prefix: &str, suffix: &str) -> Result<Vec<N>> {
        let names = self.disk.list(&self.path).await.map_err(failed("list", &self.path))?;
        let number = |name: &String| name.strip_prefix(prefix)?.strip_suffix(suffix)?.parse().ok();
        let mut numbers: Vec<_> = names.iter().filter_map(number).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub(super) async fn segments(&self) -> Result<Vec<SegmentId>> {
        self.numbers("", ".log").await
    }

    pub(super) async fn indexes(&self) -> Result<Vec<SegmentId>> {
        self.numbers("", ".index").await
    }

    pub(super) async fn shards(&self) -> Result<Vec<ShardId>> {
        self.numbers("shard-", "").await
    }

    pub(super) async fn open(&self, name: Name, access: Access) -> Result<Handle> {
        self.open_path(self.path_of(name), access).await
    }

    async fn open_path(&self, path: PathBuf, access: Access) -> Result<Handle> {
        let file = self.disk.open(&path, access).await.map_err(failed("open", &path))?;
        Ok(Handle { disk: self.disk.clone(), file, path: path.into() })
    }

    pub(super) async fn read_whole(&self, name: Name) -> Result<Vec<u8>> {
        let file = self.open(name, Access::Read).await?;
        let (mut pieces, mut whole) = (file.stream(0), Vec::new());
        while let Some(piece) = pieces.try_next().await? {
            whole.extend_from_slice(&piece);
        }
        Ok(whole)
    }

    /// Durably replaces a file, all at once.
    pub(super) async fn replace(&self, name: Name, blocks: &[u8]) -> Result<()> {
        let file = self.stage(name).await?;
        if let Err(error) = file.allocate(blocks.len()).await {
            // What it did get is needed elsewhere.
            return file.truncate(0).await.and(Err(error));
        }
        file.write_copy(0, blocks).await?;
        self.install(name, &file).await
    }

    /// A new file, which gets its name from [`Self::install`].
    pub(super) async fn stage(&self, name: Name) -> Result<Handle> {
        self.open_path(self.path_of(name).with_added_extension(TEMPORARY_SUFFIX), Access::Create).await
    }

    pub(super) async fn install(&self, name: Name, staged: &Handle) -> Result<()> {
        let path = self.path_of(name);
        staged.sync().await?;
        self.disk.rename(&staged.path, &path).await.map_err(failed("replace", &path))?;
        self.sync().await
    }

    /// Bytes of one segment, unchecked.
    pub(super) async fn read_log(&self, bytes: Range<Position>) -> Result<Vec<u8>> {
        let (name, at) = (Name::Log(bytes.start.segment()), bytes.start.offset() / BLOCK * BLOCK);
        let wanted = bytes.start.offset() - at..bytes.end.offset() - at;
        let blocks =
            self.open(name, Access::Read).await?.read(at, wanted.end.next_multiple_of(BLOCK)).await?;
        Ok(blocks
            .get(wanted)
            .ok_or_else(|| self.damaged(name, at + blocks.len(), "it ends too soon"))?
            .to_vec())
    }

    /// Whether the rest of the block at `end` is blank, as it is after a write that completed.
    pub(super) async fn ends_in_zeros(&self, end: Position) -> Result<bool> {
        let file = self.open(Name::Log(end.segment()), Access::Read).await?;
        let block = file.read(end.offset() / BLOCK * BLOCK, BLOCK).await?;
        Ok(block.iter().skip(end.offset() % BLOCK).all(|&byte| byte == 0))
    }

    /// Leaves nothing in a segment after `end`. Says whether its last block had anything there.
    pub(super) async fn cut(&self, end: Position) -> Result<bool> {
        // This also waits for any write of a killed process that the kernel still has in flight.
        self.shorten(end).await?;
        let (name, at) = (Name::Log(end.segment()), end.offset() / BLOCK * BLOCK);
        let (file, is_blank) = (self.open(name, Access::Write).await?, self.ends_in_zeros(end).await?);
        if !is_blank {
            let mut block = self.read_log(end.at(at)..end).await?;
            block.resize(BLOCK, 0);
            file.write_copy(at, &block).await?;
        }
        file.sync().await.map(|()| !is_blank)
    }

    /// Cuts a segment's file after the block in which it ends.
    pub(super) async fn shorten(&self, end: Position) -> Result<()> {
        let file = self.open(Name::Log(end.segment()), Access::Write).await?;
        file.truncate(end.offset().next_multiple_of(BLOCK)).await
    }

    /// Succeeds if there is no such file.
    pub(super) async fn remove(&self, name: Name) -> Result<()> {
        let path = self.path_of(name);
        match self.disk.remove(&path).await.map_err(failed("remove", &path)) {
            Err(error) if error.is_not_found() => Ok(()),
            outcome => outcome,
        }
    }
}

/// An open file.
#[derive(Clone)]
pub(super) struct Handle {
    disk: Rc<dyn Disk>,
    file: Rc<dyn File>,
    path: Rc<Path>,
}

impl Handle {
    pub fn buffer(&self, len: usize) -> DmaBuffer {
        self.disk.buffer(len)
    }

    pub async fn read(&self, at: usize, len: usize) -> Result<ReadBuffer> {
        self.file.read(at as u64, len).await.map_err(failed("read", &self.path))
    }

    /// The file from block `from` to its end, in pieces.
    pub fn stream(&self, from: usize) -> impl Stream<Item = Result<ReadBuffer>> + Unpin {
        let reads = futures_lite::stream::iter((from..).step_by(STRIDE)).map(|at| self.read(at, STRIDE));
        futures_util::StreamExt::buffered(reads, READS_AHEAD)
            .take_while(|piece| !matches!(piece, Ok(piece) if piece.is_empty()))
    }

    pub async fn write(&self, at: usize, buffer: DmaBuffer) -> Result<()> {
        self.file.write(at as u64, buffer).await.map_err(failed("write", &self.path))
    }

    /// Writes piece by piece, so that a commit never waits behind much of it.
    pub async fn write_copy(&self, at: usize, blocks: &[u8]) -> Result<()> {
        for (at, piece) in (at..).step_by(STRIDE).zip(blocks.chunks(STRIDE)) {
            let mut buffer = self.buffer(piece.len());
            buffer.as_bytes_mut().copy_from_slice(piece);
            self.write(at, buffer).await?;
        }
        Ok(())
    }

    pub async fn sync(&self) -> Result<()> {
        self.file.sync().await.map_err(failed("flush", &self.path))
    }

    pub async fn allocate(&self, len: usize) -> Result<()> {
        self.file.allocate(len as u64).await.map_err(failed("allocate", &self.path))
    }

    pub async fn truncate(&self, len: usize) -> Result<()> {
        self.file.truncate(len as u64).await.map_err(failed("truncate", &self.path))
    }
}
