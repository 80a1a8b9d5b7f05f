//! The names of the store's files, and file operations whose errors name them.

use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use futures_lite::{Stream, StreamExt};

use super::{Error, Result, SegmentId, ShardId};
use crate::runtime::{Access, Disk, DmaBuffer, File, ReadBuffer};

/// The size of each read or write when a file is streamed.
const STRIDE: usize = 512 << 10;
const READS_AHEAD: usize = 4;
const TEMPORARY_SUFFIX: &str = "tmp";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Name {
    Manifest,
    Shard(ShardId),
    Checkpoint,
    Log(SegmentId),
    Index(SegmentId),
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
        self.path.join(match name {
            Name::Manifest => "manifest".into(),
            Name::Shard(shard) => format!("shard-{shard:03}"),
            Name::Checkpoint => "checkpoint".into(),
            Name::Log(segment) => format!("{segment:010}.log"),
            Name::Index(segment) => format!("{segment:010}.index"),
        })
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

    /// The numbers of the log files here, ascending.
    pub(super) async fn segments(&self) -> Result<Vec<SegmentId>> {
        let names = self.disk.list(&self.path).await.map_err(failed("list", &self.path))?;
        let mut segments: Vec<_> =
            names.iter().filter_map(|name| name.strip_suffix(".log")?.parse().ok()).collect();
        segments.sort_unstable();
        Ok(segments)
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

    /// Durably replaces a file, all at once, with `blocks` and room to grow to `capacity`.
    pub(super) async fn replace(&self, name: Name, blocks: &[u8], capacity: usize) -> Result<()> {
        let path = self.path_of(name);
        let file = self.open_path(path.with_added_extension(TEMPORARY_SUFFIX), Access::Create).await?;
        file.file.allocate(capacity.max(blocks.len()) as u64).await.map_err(failed("allocate", &path))?;
        file.write_copy(0, blocks).await?;
        file.sync().await?;
        self.disk.rename(&file.path, &path).await.map_err(failed("replace", &path))?;
        self.sync().await
    }

    pub(super) async fn remove(&self, name: Name) -> Result<()> {
        let path = self.path_of(name);
        self.disk.remove(&path).await.map_err(failed("remove", &path))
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

    pub async fn truncate(&self, len: usize) -> Result<()> {
        self.file.truncate(len as u64).await.map_err(failed("truncate", &self.path))
    }
}
