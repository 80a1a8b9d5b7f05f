//! The real disk: io_uring and `O_DIRECT`.

use std::io;
use std::path::Path;
use std::rc::Rc;

use glommio::GlommioError;
use glommio::io::{Directory, DmaFile, OpenOptions};

use super::{Access, Disk, DmaBuffer, File, LocalFuture, ReadBuffer, Space};

/// Works only on the core that made it.
pub struct DirectDisk(());

impl DirectDisk {
    /// `scratch` names a file on the data device that this core may create and remove.
    pub async fn new(scratch: &Path) -> io::Result<Self> {
        // glommio probes the first file that a thread opens on a device, and wrongly takes the device
        // for pollable if that file is empty and readable. A write-only one gives the safe answer.
        let probe = DmaFile::create(scratch).await.map_err(plain)?;
        probe.remove().await.map_err(plain)?;
        probe.close().await.map_err(plain)?;
        Ok(Self(()))
    }
}

impl Space {
    /// Of the real file system that holds `directory`.
    pub fn of(directory: &Path) -> io::Result<Self> {
        let stats = rustix::fs::statvfs(directory)?;
        Ok(Self { free: stats.f_bavail * stats.f_frsize, total: stats.f_blocks * stats.f_frsize })
    }
}

/// Drops glommio's own account of the path and descriptor: callers name the file better.
fn plain(error: GlommioError<()>) -> io::Error {
    match error {
        GlommioError::EnhancedIoError { source, .. } => source,
        other => other.into(),
    }
}

fn boxed<'a, T>(
    operation: impl Future<Output = glommio::Result<T, ()>> + 'a,
) -> LocalFuture<'a, io::Result<T>> {
    Box::pin(async { operation.await.map_err(plain) })
}

impl Disk for DirectDisk {
    fn buffer(&self, len: usize) -> DmaBuffer {
        glommio::allocate_dma_buffer(len)
    }

    fn open<'a>(&'a self, path: &'a Path, access: Access) -> LocalFuture<'a, io::Result<Rc<dyn File>>> {
        boxed(async move {
            let mut options = OpenOptions::new();
            match access {
                Access::Read => options.read(true),
                Access::Write => options.write(true),
                Access::WriteThrough => options.write(true).custom_flags(libc::O_DSYNC),
                Access::Create => options.write(true).create(true).truncate(true),
            };
            Ok(Rc::new(options.dma_open(path).await?) as Rc<dyn File>)
        })
    }

    fn space(&self, directory: &Path) -> io::Result<Space> {
        Space::of(directory)
    }

    fn list<'a>(&'a self, directory: &'a Path) -> LocalFuture<'a, io::Result<Vec<String>>> {
        let directory = directory.to_owned();
        Box::pin(glommio::executor().spawn_blocking(move || {
            directory.read_dir()?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
        }))
    }

    fn create_directory<'a>(&'a self, path: &'a Path) -> LocalFuture<'a, io::Result<()>> {
        boxed(async move { Directory::create(path).await?.close().await })
    }

    fn sync_directory<'a>(&'a self, path: &'a Path) -> LocalFuture<'a, io::Result<()>> {
        boxed(async move {
            let directory = Directory::open(path).await?;
            directory.sync().await?;
            directory.close().await
        })
    }

    fn rename<'a>(&'a self, from: &'a Path, to: &'a Path) -> LocalFuture<'a, io::Result<()>> {
        boxed(glommio::io::rename(from, to))
    }

    fn remove<'a>(&'a self, path: &'a Path) -> LocalFuture<'a, io::Result<()>> {
        boxed(glommio::io::remove(path))
    }
}

impl File for DmaFile {
    fn read(&self, at: u64, len: usize) -> LocalFuture<'_, io::Result<ReadBuffer>> {
        boxed(async move { Ok(Box::new(self.read_at_aligned(at, len).await?) as ReadBuffer) })
    }

    fn write(&self, at: u64, buffer: DmaBuffer) -> LocalFuture<'_, io::Result<()>> {
        Box::pin(async move {
            let len = buffer.len();
            match self.write_at(buffer, at).await.map_err(plain)? {
                written if written == len => Ok(()),
                written => Err(io::Error::other(format!("only {written} of {len} bytes were written"))),
            }
        })
    }

    fn sync(&self) -> LocalFuture<'_, io::Result<()>> {
        boxed(self.fdatasync())
    }

    fn allocate(&self, len: u64) -> LocalFuture<'_, io::Result<()>> {
        Box::pin(async move {
            match self.pre_allocate(len, false).await.map_err(plain) {
                // Allocating ahead only saves time, and some file systems cannot.
                Err(error) if error.kind() == io::ErrorKind::Unsupported => Ok(()),
                outcome => outcome,
            }
        })
    }

    fn truncate(&self, len: u64) -> LocalFuture<'_, io::Result<()>> {
        boxed(DmaFile::truncate(self, len))
    }
}
