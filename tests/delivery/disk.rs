//! A disk that keeps only its promises. A seed decides how long each operation takes, and so their order,
//! and what a power cut leaves of all that was not flushed.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use pintle::runtime::{Access, Disk, DmaBuffer, File, Host, LocalFuture, ReadBuffer, Space, heap_buffer};

use crate::drive::Drive;
use crate::world::World;

const SECTOR: usize = 512;

/// A promise that the disk can be made to break, to show that the tests notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Promise {
    FileFlush,
    DirectoryFlush,
    WriteThrough,
}

/// A file's contents. Zeros at the end take no memory.
#[derive(Clone, Default)]
struct Image {
    bytes: Vec<u8>,
    len: usize,
}

impl Image {
    fn write(&mut self, at: usize, bytes: &[u8]) {
        self.len = self.len.max(at + bytes.len());
        if self.bytes.len() < at + bytes.len() {
            self.bytes.extend_from_slice(&vec![0; at + bytes.len() - self.bytes.len()]);
        }
        self.bytes[at..at + bytes.len()].copy_from_slice(bytes);
    }

    fn apply(&mut self, edit: &Edit) {
        match *edit {
            Edit::Write(at, ref bytes) => self.write(at, bytes),
            Edit::Grow(len) => self.len = self.len.max(len),
            Edit::Resize(len) => {
                self.bytes.truncate(len);
                self.len = len;
            }
        }
    }
}

enum Edit {
    Write(usize, Vec<u8>),
    Grow(usize),
    Resize(usize),
}

#[derive(Default)]
struct Inode {
    current: Image,
    durable: Image,
    /// Since `durable`, each with its number and whether it has been made durable out of turn.
    edits: Vec<(u64, Edit, bool)>,
}

impl Inode {
    fn edit(&mut self, number: u64, edit: Edit, is_durable: bool) {
        self.current.apply(&edit);
        self.edits.push((number, edit, is_durable));
        self.flush(0);
    }

    fn flush(&mut self, before: u64) {
        let settled =
            self.edits.iter().take_while(|&&(number, _, is_durable)| is_durable || number < before).count();
        self.edits.drain(..settled).for_each(|(_, edit, _)| self.durable.apply(&edit));
    }

    fn lose_power(&mut self, survives: &impl Fn() -> bool) {
        for (_, edit, is_durable) in self.edits.drain(..) {
            match edit {
                Edit::Write(at, bytes) if !is_durable => {
                    let sectors = (at..).step_by(SECTOR).zip(bytes.chunks(SECTOR));
                    sectors.filter(|_| survives()).for_each(|(at, sector)| self.durable.write(at, sector));
                }
                edit if is_durable || survives() => self.durable.apply(&edit),
                _ => {}
            }
        }
        self.current = self.durable.clone();
    }
}

/// None for a directory.
type Node = Option<Shared>;
type Shared = Rc<RefCell<Inode>>;
type Names = BTreeMap<PathBuf, Node>;

/// Takes one name away and gives another, at once.
struct Relink {
    number: u64,
    from: Option<PathBuf>,
    to: Option<(PathBuf, Node)>,
}

impl Relink {
    fn apply(&self, names: &mut Names) {
        self.from.iter().for_each(|path| _ = names.remove(path));
        names.extend(self.to.clone());
    }

    fn directory(&self) -> &Path {
        self.from.as_ref().or(self.to.as_ref().map(|(path, _)| path)).unwrap().parent().unwrap()
    }
}

pub struct Storage {
    names: RefCell<Names>,
    durable_names: RefCell<Names>,
    relinks: RefCell<Vec<Relink>>,
    in_flight: RefCell<BTreeMap<u64, (Shared, Edit)>>,
    /// Counts the starts and ends of operations.
    pub steps: Cell<u64>,
    pub total: Cell<u64>,
    /// What other programs take.
    pub foreign: Cell<u64>,
    /// The first write or flush from this step on fails.
    pub fails_at: Cell<u64>,
    pub breaks: Cell<Option<Promise>>,
    /// Times writes and flushes in place of chance.
    pub drive: RefCell<Option<Drive>>,
}

impl Default for Storage {
    fn default() -> Self {
        let (names, durable_names, relinks, in_flight, steps, foreign, breaks, drive) = Default::default();
        let (total, fails_at) = (Cell::new(1 << 40), Cell::new(u64::MAX));
        Self { names, durable_names, relinks, in_flight, steps, total, foreign, fails_at, breaks, drive }
    }
}

impl Storage {
    fn step(&self) -> u64 {
        self.steps.replace(self.steps.get() + 1)
    }

    pub fn used(&self) -> u64 {
        self.names.borrow().values().flatten().map(|file| file.borrow().current.len as u64).sum()
    }

    fn free(&self) -> u64 {
        self.total.get().saturating_sub(self.used() + self.foreign.get())
    }

    /// The process is gone. What it had handed to the kernel is still written.
    pub fn abandon_writes(&self, was_submitted: impl Fn() -> bool) {
        for (file, edit) in self.in_flight.take().into_values().filter(|_| was_submitted()) {
            file.borrow_mut().edit(self.step(), edit, false);
        }
    }

    /// `survives` is asked about each sector and each change that was not flushed.
    pub fn lose_power(&self, survives: impl Fn() -> bool) {
        let mut names = self.durable_names.borrow_mut();
        self.relinks.take().iter().filter(|_| survives()).for_each(|relink| relink.apply(&mut names));
        let directories: Vec<_> =
            names.iter().filter(|(_, node)| node.is_none()).map(|(path, _)| path.clone()).collect();
        names.retain(|path, _| {
            path.iter().count() == 2 || directories.iter().any(|it| Some(&**it) == path.parent())
        });
        names.values().flatten().for_each(|file| file.borrow_mut().lose_power(&survives));
        self.names.replace(names.clone());
    }

    /// As an operator would, with the broker stopped.
    pub fn remove(&self, is_doomed: impl Fn(&Path) -> bool) {
        self.paths()
            .into_iter()
            .filter(|path| is_doomed(path))
            .for_each(|path| self.relink(Some(&path), None));
    }

    /// Makes a file, and the directory that it is in.
    #[allow(dead_code, reason = "the fuzz targets use it")]
    pub fn put(&self, path: &Path, bytes: &[u8]) {
        let mut inode = Inode::default();
        inode.edit(self.step(), Edit::Write(0, bytes.into()), true);
        self.relink(None, Some((path.parent().unwrap(), None)));
        self.relink(None, Some((path, Some(Rc::new(inode.into())))));
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        self.names.borrow().keys().cloned().collect()
    }

    /// Without the zeros at its end.
    #[allow(dead_code, reason = "the fuzz targets do not use it")]
    pub fn read(&self, path: &Path) -> Vec<u8> {
        let mut bytes = self.node(path).unwrap().unwrap().borrow().current.bytes.clone();
        bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
        bytes
    }

    /// Lets `spoil` change the bytes of each file.
    pub fn damage(&self, mut spoil: impl FnMut(&Path, &mut [u8])) {
        for (path, file) in self.names.borrow().iter().filter_map(|(path, node)| Some((path, node.as_ref()?)))
        {
            let file = &mut *file.borrow_mut();
            spoil(path, &mut file.current.bytes);
            (file.durable, file.edits) = (file.current.clone(), Vec::new());
        }
    }

    fn relink(&self, from: Option<&Path>, to: Option<(&Path, Node)>) {
        let relink = Relink {
            number: self.step(),
            from: from.map(Into::into),
            to: to.map(|(path, node)| (path.into(), node)),
        };
        relink.apply(&mut self.names.borrow_mut());
        self.relinks.borrow_mut().push(relink);
    }

    fn node(&self, path: &Path) -> io::Result<Node> {
        Ok(self.names.borrow().get(path).ok_or(io::ErrorKind::NotFound)?.clone())
    }

    fn keeps(&self, promise: Promise) -> bool {
        self.breaks.get() != Some(promise)
    }

    fn check_health(&self) -> io::Result<()> {
        if self.steps.get() < self.fails_at.get() {
            return Ok(());
        }
        self.fails_at.set(u64::MAX);
        Err(io::Error::from_raw_os_error(libc::EIO))
    }
}

#[derive(Clone)]
pub struct MemoryDisk(pub Rc<World>, pub Rc<Storage>);

impl MemoryDisk {
    /// `operation` is given the step at which it began.
    fn after_a_while<'a, T>(
        &'a self,
        operation: impl FnOnce(&Storage, u64) -> io::Result<T> + 'a,
    ) -> LocalFuture<'a, io::Result<T>> {
        Box::pin(async {
            let began = self.1.step();
            self.a_while().await;
            operation(&self.1, began)
        })
    }

    async fn a_while(&self) {
        let (lot, longest) = (self.0.random(), if self.0.random().is_multiple_of(40) { 4000 } else { 400 });
        self.0.sleep(Duration::from_micros(20 + lot % longest)).await;
        self.1.step();
    }

    async fn on_drive(&self, work: impl FnOnce(&mut Drive, Duration) -> Duration) -> bool {
        let done_at = self.1.drive.borrow_mut().as_mut().map(|drive| work(drive, self.0.uptime()));
        match done_at {
            Some(time) => self.0.sleep(time - self.0.uptime()).await,
            None => return false,
        }
        true
    }
}

impl Disk for MemoryDisk {
    fn buffer(&self, len: usize) -> DmaBuffer {
        heap_buffer(len)
    }

    fn open<'a>(&'a self, path: &'a Path, access: Access) -> LocalFuture<'a, io::Result<Rc<dyn File>>> {
        self.after_a_while(move |storage, _| {
            if access == Access::Create {
                match storage.node(path) {
                    Ok(file) => file.unwrap().borrow_mut().edit(storage.step(), Edit::Resize(0), false),
                    Err(_) => storage.relink(None, Some((path, Some(Rc::default())))),
                }
            }
            Ok(Rc::new(MemoryFile { disk: self.clone(), inode: storage.node(path)?.unwrap(), access })
                as Rc<dyn File>)
        })
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        Ok(Space { free: self.1.free(), total: self.1.total.get() })
    }

    fn list<'a>(&'a self, directory: &'a Path) -> LocalFuture<'a, io::Result<Vec<String>>> {
        let name = move |path: &PathBuf| {
            Some(path.file_name().filter(|_| path.parent() == Some(directory))?.to_str()?.into())
        };
        self.after_a_while(move |storage, _| Ok(storage.names.borrow().keys().filter_map(name).collect()))
    }

    fn create_directory<'a>(&'a self, path: &'a Path) -> LocalFuture<'a, io::Result<()>> {
        self.after_a_while(move |storage, _| {
            storage.relink(None, Some((path, None)));
            Ok(())
        })
    }

    fn sync_directory<'a>(&'a self, path: &'a Path) -> LocalFuture<'a, io::Result<()>> {
        self.after_a_while(move |storage, began| {
            storage.check_health()?;
            let is_covered = |it: &mut Relink| {
                it.number < began && it.directory() == path && storage.keeps(Promise::DirectoryFlush)
            };
            storage
                .relinks
                .borrow_mut()
                .extract_if(.., is_covered)
                .for_each(|it| it.apply(&mut storage.durable_names.borrow_mut()));
            Ok(())
        })
    }

    fn rename<'a>(&'a self, from: &'a Path, to: &'a Path) -> LocalFuture<'a, io::Result<()>> {
        self.after_a_while(move |storage, _| {
            storage.node(from).map(|node| storage.relink(Some(from), Some((to, node))))
        })
    }

    fn remove<'a>(&'a self, path: &'a Path) -> LocalFuture<'a, io::Result<()>> {
        self.after_a_while(move |storage, _| storage.node(path).map(|_| storage.relink(Some(path), None)))
    }
}

struct MemoryFile {
    disk: MemoryDisk,
    inode: Shared,
    access: Access,
}

impl MemoryFile {
    fn require_room_up_to(&self, end: usize) -> io::Result<()> {
        let growth = end.saturating_sub(self.inode.borrow().current.len) as u64;
        if growth == 0 || growth <= self.disk.1.free() {
            Ok(())
        } else {
            Err(io::ErrorKind::StorageFull.into())
        }
    }

    fn edit(&self, edit: Edit, is_durable: bool) {
        self.inode.borrow_mut().edit(self.disk.1.step(), edit, is_durable);
    }
}

impl File for MemoryFile {
    fn read(&self, at: u64, len: usize) -> LocalFuture<'_, io::Result<ReadBuffer>> {
        self.disk.after_a_while(move |_, _| {
            let (image, at) = (&self.inode.borrow().current, at as usize);
            let (mut bytes, written) =
                (vec![0; len.min(image.len.saturating_sub(at))], image.bytes.get(at..).unwrap_or_default());
            let len = written.len().min(bytes.len());
            bytes[..len].copy_from_slice(&written[..len]);
            Ok(Box::new(bytes) as ReadBuffer)
        })
    }

    fn write(&self, at: u64, buffer: DmaBuffer) -> LocalFuture<'_, io::Result<()>> {
        Box::pin(async move {
            let (storage, place) = (&self.disk.1, at as usize..at as usize + buffer.len());
            self.require_room_up_to(place.end)?;
            let is_through = self.access == Access::WriteThrough;
            if self
                .disk
                .on_drive(|drive, now| drive.write(now, self.inode.as_ptr() as usize, place.clone()))
                .await
            {
                // Such a run is too large to keep, and only headers are read again.
                if place.start == 0 {
                    self.edit(Edit::Write(0, buffer.as_bytes().into()), true);
                }
                if is_through {
                    self.disk.on_drive(Drive::flush).await;
                }
                return Ok(());
            }
            let number = storage.step();
            storage
                .in_flight
                .borrow_mut()
                .insert(number, (self.inode.clone(), Edit::Write(place.start, buffer.as_bytes().into())));
            self.disk.a_while().await;
            // One that fails may still land.
            storage.check_health()?;
            let (_, edit) = storage.in_flight.borrow_mut().remove(&number).unwrap();
            self.edit(edit, is_through && storage.keeps(Promise::WriteThrough));
            Ok(())
        })
    }

    fn sync(&self) -> LocalFuture<'_, io::Result<()>> {
        let sync = self.disk.after_a_while(|storage, began| {
            storage.check_health()?;
            self.inode.borrow_mut().flush(if storage.keeps(Promise::FileFlush) { began } else { 0 });
            Ok(())
        });
        Box::pin(async {
            self.disk.on_drive(Drive::flush).await;
            sync.await
        })
    }

    fn allocate(&self, len: u64) -> LocalFuture<'_, io::Result<()>> {
        let len = len as usize;
        self.disk.after_a_while(move |_, _| {
            self.require_room_up_to(len).map(|()| self.edit(Edit::Grow(len), false))
        })
    }

    fn truncate(&self, len: u64) -> LocalFuture<'_, io::Result<()>> {
        self.disk.after_a_while(move |_, _| {
            self.edit(Edit::Resize(len as usize), false);
            Ok(())
        })
    }
}
