//! A machine that exists only in memory: its clock jumps to whatever is due next, and a seed decides
//! how long each disk operation takes.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_channel::oneshot;
use futures_executor::{LocalPool, LocalSpawner};
use futures_util::FutureExt;
use futures_util::task::LocalSpawnExt;
use pintle::runtime::{Access, Disk, DmaBuffer, File, Host, LocalFuture, Millis, ReadBuffer, heap_buffer};

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

pub struct World {
    uptime: Cell<Duration>,
    /// The wall clock at an uptime of zero.
    pub epoch: Cell<Millis>,
    random: RefCell<fastrand::Rng>,
    alarms: RefCell<BTreeMap<(Duration, u64), oneshot::Sender<()>>>,
    pool: RefCell<LocalPool>,
    spawner: RefCell<LocalSpawner>,
    files: RefCell<BTreeMap<PathBuf, Rc<RefCell<Vec<u8>>>>>,
}

impl World {
    pub fn new(seed: u64) -> Rc<Self> {
        let pool = LocalPool::new();
        Rc::new(Self {
            uptime: Cell::default(),
            epoch: Cell::new(1_800_000_000_000),
            random: RefCell::new(fastrand::Rng::with_seed(seed)),
            alarms: RefCell::default(),
            spawner: RefCell::new(pool.spawner()),
            pool: RefCell::new(pool),
            files: RefCell::default(),
        })
    }

    /// Runs every task, and moves the clock on, until `work` is done.
    pub fn run<T>(&self, work: impl Future<Output = T>) -> T {
        let (mut work, mut pool) = (std::pin::pin!(work), self.pool.borrow_mut());
        let woken = Arc::new(Woken(true.into()));
        let waker = Waker::from(woken.clone());
        for _ in 0..10_000_000 {
            pool.run_until_stalled();
            if woken.0.swap(false, Ordering::Relaxed) {
                match work.as_mut().poll(&mut Context::from_waker(&waker)) {
                    Poll::Ready(result) => return result,
                    Poll::Pending => continue,
                }
            }
            let ((at, _), alarm) = self.alarms.borrow_mut().pop_first().expect("everything waits for ever");
            if alarm.send(()).is_ok() {
                self.uptime.set(at);
            }
        }
        panic!("the work never ends");
    }

    /// kill -9: every task ends where it stands, and the disk keeps the writes that have completed.
    pub fn crash(&self) {
        let fresh = LocalPool::new();
        self.spawner.replace(fresh.spawner());
        drop(self.pool.replace(fresh));
        self.alarms.take();
    }

    pub fn remove_files(&self, is_doomed: impl Fn(&Path) -> bool) {
        self.files.borrow_mut().retain(|path, _| !is_doomed(path));
    }

    /// Flips a bit where `text` first stands in each file.
    pub fn damage(&self, text: &[u8]) {
        for mut bytes in self.files.borrow().values().map(|file| file.borrow_mut()) {
            memchr::memmem::find(&bytes, text).into_iter().for_each(|at| bytes[at] ^= 1);
        }
    }

    fn after_a_while<'a, T>(&self, operation: impl FnOnce() -> T + 'a) -> LocalFuture<'a, T> {
        Box::pin(self.sleep(Duration::from_micros(20 + self.random() % 400)).map(|()| operation()))
    }
}

impl Host for World {
    fn now(&self) -> Millis {
        self.epoch.get() + self.uptime.get().as_millis() as Millis
    }

    fn uptime(&self) -> Duration {
        self.uptime.get()
    }

    fn sleep(&self, duration: Duration) -> LocalFuture<'static, ()> {
        let (alarm, rung) = oneshot::channel();
        self.alarms.borrow_mut().insert((self.uptime.get() + duration, self.random()), alarm);
        Box::pin(rung.map(drop))
    }

    fn pause(&self) -> LocalFuture<'static, ()> {
        self.sleep(Duration::from_micros(5))
    }

    fn random(&self) -> u64 {
        self.random.borrow_mut().u64(..)
    }

    fn touched_page(&self) -> Option<memmap2::MmapMut> {
        None
    }

    fn spawn(&self, task: LocalFuture<'static, ()>) {
        self.spawner.borrow().spawn_local(task).unwrap();
    }
}

pub struct MemoryDisk(pub Rc<World>);

impl Disk for MemoryDisk {
    fn buffer(&self, len: usize) -> DmaBuffer {
        heap_buffer(len)
    }

    fn open<'a>(&'a self, path: &'a Path, access: Access) -> LocalFuture<'a, io::Result<Rc<dyn File>>> {
        self.0.after_a_while(move || {
            let mut files = self.0.files.borrow_mut();
            if access == Access::Create {
                files.entry(path.into()).or_default().borrow_mut().clear();
            }
            let bytes = files.get(path).ok_or(io::ErrorKind::NotFound)?.clone();
            Ok(Rc::new(MemoryFile { world: self.0.clone(), bytes }) as Rc<dyn File>)
        })
    }

    fn list<'a>(&'a self, directory: &'a Path) -> LocalFuture<'a, io::Result<Vec<String>>> {
        let name = move |path: &PathBuf| Some(path.strip_prefix(directory).ok()?.to_str()?.into());
        self.0.after_a_while(move || Ok(self.0.files.borrow().keys().filter_map(name).collect()))
    }

    fn create_directory<'a>(&'a self, _: &'a Path) -> LocalFuture<'a, io::Result<()>> {
        self.0.after_a_while(|| Ok(()))
    }

    fn sync_directory<'a>(&'a self, _: &'a Path) -> LocalFuture<'a, io::Result<()>> {
        self.0.after_a_while(|| Ok(()))
    }

    fn rename<'a>(&'a self, from: &'a Path, to: &'a Path) -> LocalFuture<'a, io::Result<()>> {
        self.0.after_a_while(move || {
            let mut files = self.0.files.borrow_mut();
            let bytes = files.remove(from).ok_or(io::ErrorKind::NotFound)?;
            files.insert(to.into(), bytes);
            Ok(())
        })
    }

    fn remove<'a>(&'a self, path: &'a Path) -> LocalFuture<'a, io::Result<()>> {
        self.0.after_a_while(move || {
            self.0.files.borrow_mut().remove(path).map(drop).ok_or(io::ErrorKind::NotFound.into())
        })
    }
}

struct MemoryFile {
    world: Rc<World>,
    bytes: Rc<RefCell<Vec<u8>>>,
}

impl MemoryFile {
    fn edit<'a>(&'a self, edit: impl FnOnce(&mut Vec<u8>) + 'a) -> LocalFuture<'a, io::Result<()>> {
        self.world.after_a_while(|| {
            edit(&mut self.bytes.borrow_mut());
            Ok(())
        })
    }
}

impl File for MemoryFile {
    fn read(&self, at: u64, len: usize) -> LocalFuture<'_, io::Result<ReadBuffer>> {
        self.world.after_a_while(move || {
            let bytes = self.bytes.borrow();
            let rest = bytes.get(at as usize..).unwrap_or_default();
            Ok(Box::new(rest[..len.min(rest.len())].to_vec()) as ReadBuffer)
        })
    }

    fn write(&self, at: u64, buffer: DmaBuffer) -> LocalFuture<'_, io::Result<()>> {
        self.edit(move |bytes| {
            let place = at as usize..at as usize + buffer.len();
            if let Some(missing) = place.end.checked_sub(bytes.len()) {
                bytes.extend_from_slice(&vec![0; missing]);
            }
            bytes[place].copy_from_slice(buffer.as_bytes());
        })
    }

    fn sync(&self) -> LocalFuture<'_, io::Result<()>> {
        self.edit(|_| {})
    }

    /// Like a file system that cannot allocate ahead.
    fn allocate(&self, _: u64) -> LocalFuture<'_, io::Result<()>> {
        self.edit(|_| {})
    }

    fn truncate(&self, len: u64) -> LocalFuture<'_, io::Result<()>> {
        self.edit(move |bytes| bytes.truncate(len as usize))
    }
}
