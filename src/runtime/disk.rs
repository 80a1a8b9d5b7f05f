//! What the store needs from a file system, so that a simulated one can stand in.

use std::io;
use std::ops::Deref;
use std::path::Path;
use std::rc::Rc;

pub use glommio::io::DmaBuffer;

use super::LocalFuture;

/// Every read and write starts and ends on a multiple of this, which suits all devices.
pub const BLOCK: usize = 4096;

/// An aligned buffer that needs no core, for a [`Disk`] that is not the real one.
pub fn heap_buffer(len: usize) -> DmaBuffer {
    glommio::allocate_dma_buffer_global(len)
}

/// May hold on to DMA memory, so copy what is to be kept.
pub type ReadBuffer = Box<dyn Deref<Target = [u8]>>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Read,
    /// Writes are durable after [`File::sync`].
    Write,
    /// Each write is durable when it completes.
    WriteThrough,
    /// As `Write`, on a new or emptied file.
    Create,
}

/// Of a file system, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    pub free: u64,
    pub total: u64,
}

/// Changes to a directory are durable only after [`Disk::sync_directory`].
pub trait Disk {
    /// An aligned buffer with arbitrary contents.
    fn buffer(&self, len: usize) -> DmaBuffer;
    fn open<'a>(&'a self, path: &'a Path, access: Access) -> LocalFuture<'a, io::Result<Rc<dyn File>>>;
    /// Of the file system that holds `directory`. This does not wait for the device.
    fn space(&self, directory: &Path) -> io::Result<Space>;
    /// The names in a directory, in any order.
    fn list<'a>(&'a self, directory: &'a Path) -> LocalFuture<'a, io::Result<Vec<String>>>;
    /// Succeeds if the directory exists already.
    fn create_directory<'a>(&'a self, path: &'a Path) -> LocalFuture<'a, io::Result<()>>;
    fn sync_directory<'a>(&'a self, path: &'a Path) -> LocalFuture<'a, io::Result<()>>;
    fn rename<'a>(&'a self, from: &'a Path, to: &'a Path) -> LocalFuture<'a, io::Result<()>>;
    fn remove<'a>(&'a self, path: &'a Path) -> LocalFuture<'a, io::Result<()>>;
}

pub trait File {
    /// Returns fewer than `len` bytes only at the end of the file.
    fn read(&self, at: u64, len: usize) -> LocalFuture<'_, io::Result<ReadBuffer>>;
    /// Writes the whole buffer or fails.
    fn write(&self, at: u64, buffer: DmaBuffer) -> LocalFuture<'_, io::Result<()>>;
    fn sync(&self) -> LocalFuture<'_, io::Result<()>>;
    /// Grows the file to at least `len` with reserved space that reads as zeros.
    fn allocate(&self, len: u64) -> LocalFuture<'_, io::Result<()>>;
    fn truncate(&self, len: u64) -> LocalFuture<'_, io::Result<()>>;
}
