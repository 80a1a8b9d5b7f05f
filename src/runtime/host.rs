//! Time, chance and tasks, behind a trait so that a simulation can supply its own.

use std::pin::Pin;
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

/// Milliseconds since the Unix epoch.
pub type Millis = u64;

pub type LocalFuture<'a, T> = Pin<Box<dyn Future<Output = T> + 'a>>;

pub trait Host {
    /// The wall clock, which may step either way.
    fn now(&self) -> Millis;
    /// A clock that never steps, from an arbitrary start that all cores share.
    fn uptime(&self) -> Duration;
    fn sleep(&self, duration: Duration) -> LocalFuture<'static, ()>;
    fn random(&self) -> u64;
    /// Runs `task` on this core, after the caller yields. Tasks are never cancelled.
    fn spawn(&self, task: LocalFuture<'static, ()>);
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
