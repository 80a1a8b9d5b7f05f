//! A machine that exists only in memory. Its clock jumps to whatever is due next.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use futures_channel::oneshot;
use futures_executor::{LocalPool, LocalSpawner};
use futures_util::FutureExt;
use futures_util::task::LocalSpawnExt;
use pintle::runtime::{Host, LocalFuture, Millis};

use crate::disk::Storage;

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// Those of `PINTLE_SEEDS`, or else the `usual` ones.
#[allow(dead_code, reason = "the fuzz targets do not use it")]
pub fn seeds(usual: std::ops::Range<u64>) -> std::ops::Range<u64> {
    let Ok(seeds) = std::env::var("PINTLE_SEEDS") else { return usual };
    let (first, end) = seeds.split_once("..").expect("PINTLE_SEEDS is a range, such as 0..1000");
    first.parse().unwrap()..end.parse().unwrap()
}

pub struct World {
    uptime: Cell<Duration>,
    /// The wall clock at an uptime of zero.
    pub epoch: Cell<Millis>,
    random: RefCell<fastrand::Rng>,
    alarms: RefCell<BTreeMap<(Duration, u64), oneshot::Sender<()>>>,
    pool: RefCell<LocalPool>,
    spawner: RefCell<LocalSpawner>,
    pub storage: Rc<Storage>,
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
            storage: Rc::default(),
        })
    }

    /// Runs every task, and moves the clock on, until `work` is done.
    pub fn run<T>(&self, work: impl Future<Output = T>) -> T {
        self.run_unless(work, || false).unwrap()
    }

    /// Leaves `work` where it stands as soon as it `is_over`.
    pub fn run_unless<T>(&self, work: impl Future<Output = T>, is_over: impl Fn() -> bool) -> Option<T> {
        let (mut work, mut pool) = (std::pin::pin!(work), self.pool.borrow_mut());
        let woken = Arc::new(Woken(true.into()));
        let waker = Waker::from(woken.clone());
        for _ in 0..10_000_000 {
            pool.run_until_stalled();
            if is_over() {
                return None;
            } else if woken.0.swap(false, Ordering::Relaxed) {
                match work.as_mut().poll(&mut Context::from_waker(&waker)) {
                    Poll::Ready(result) => return Some(result),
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

    /// kill -9: every task ends where it stands, and the disk keeps what it was given.
    pub fn crash(&self) {
        let fresh = LocalPool::new();
        self.spawner.replace(fresh.spawner());
        drop(self.pool.replace(fresh));
        self.alarms.take();
        self.storage.abandon_writes(|| !self.random().is_multiple_of(4));
        crate::rig::FAILURE.take();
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
