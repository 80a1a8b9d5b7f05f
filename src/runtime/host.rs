//! Time, chance, memory and tasks, behind a trait so that a simulation can supply its own.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::Poll;
use std::time::{Duration, Instant, SystemTime};

use glommio::timer::Timer;
use memmap2::MmapMut;

/// Milliseconds since the Unix epoch.
pub type Millis = u64;

/// In any letter case: "M" is months to the parser, and minutes to most people.
pub fn parse_duration(text: &str) -> Result<Duration, humantime::DurationError> {
    humantime::parse_duration(&text.trim().to_lowercase())
}

pub type LocalFuture<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

pub trait Host {
    /// The wall clock, which may step either way.
    fn now(&self) -> Millis;
    /// A clock that never steps, from an arbitrary start that all cores share.
    fn uptime(&self) -> Duration;
    fn sleep(&self, duration: Duration) -> LocalFuture<'static, ()>;
    /// Lets other tasks run and the core look at its sockets, disk and mailbox. Nothing preempts a
    /// task, so a loop that need not wait must call this. Merely waking itself would not do.
    fn pause(&self) -> LocalFuture<'static, ()>;
    fn random(&self) -> u64;
    /// A huge page that can be written without a fault, if one is at hand.
    fn touched_page(&self) -> Option<MmapMut>;
    /// Runs `task` on this core, after the caller yields. Tasks are never cancelled.
    fn spawn(&self, task: LocalFuture<'static, ()>);
}

/// Gives up on `work` if it has not ended in time.
pub async fn within<T>(host: &dyn Host, patience: Duration, work: impl Future<Output = T>) -> io::Result<T> {
    let give_up = async {
        host.sleep(patience).await;
        Err(io::Error::new(io::ErrorKind::TimedOut, "it does not answer"))
    };
    futures_lite::future::or(async { Ok(work.await) }, give_up).await
}

/// The real host. Sleeping and spawning work only on a core started by [`super::cores::start`].
pub struct Machine;

impl Host for Machine {
    fn now(&self) -> Millis {
        SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as Millis)
    }

    fn uptime(&self) -> Duration {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed()
    }

    fn sleep(&self, duration: Duration) -> LocalFuture<'static, ()> {
        Box::pin(glommio::timer::sleep(duration))
    }

    fn pause(&self) -> LocalFuture<'static, ()> {
        let (mut timer, mut has_paused) = (Timer::new(Duration::from_hours(1)), false);
        Box::pin(poll_fn(move |context| {
            if std::mem::replace(&mut has_paused, true) {
                return Poll::Ready(());
            }
            // A timer that is made due only after it holds the waker fires in the reactor's next turn.
            let _ = Pin::new(&mut timer).poll(context);
            timer.reset(Duration::ZERO);
            Poll::Pending
        }))
    }

    fn touched_page(&self) -> Option<MmapMut> {
        super::memory::take_touched()
    }

    fn random(&self) -> u64 {
        fastrand::u64(..)
    }

    fn spawn(&self, task: LocalFuture<'static, ()>) {
        // `spawn_local` would run the task at once, inside whatever the caller has borrowed.
        glommio::spawn_local_into(task, glommio::executor().current_task_queue())
            .expect("the current task queue exists")
            .detach();
    }
}
