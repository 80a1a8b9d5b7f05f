//! What the connections of one core may hold between them, and when one is cut off for holding it.

use std::cell::Cell;
use std::time::Duration;

use async_lock::{Mutex, Semaphore};

/// No protocol takes a larger one.
const MAX_REQUEST: usize = 16 << 20;

/// How often each connection is looked at. Waits are counted in these.
pub const SWEEP: Duration = Duration::from_millis(500);
/// Clients send a heartbeat or ask for routes every 30 s.
pub const MAX_SILENT_SWEEPS: u32 = 240;
/// How long a connection may sit on a ration that has run out.
pub const MAX_STALLED_SWEEPS: u32 = 3;
/// How often a connection that waits for a ration looks again.
pub const RETRY: Duration = Duration::from_millis(5);

pub struct Ration {
    used: Cell<usize>,
    pub limit: usize,
}

impl Ration {
    fn new(limit: usize) -> Self {
        Self { used: Cell::new(0), limit }
    }

    pub fn used(&self) -> usize {
        self.used.get()
    }

    pub fn is_spent(&self) -> bool {
        self.used.get() > self.limit
    }

    /// Makes one connection's `share` this many bytes.
    #[inline]
    pub fn charge(&self, share: &Cell<usize>, bytes: usize) {
        self.used.update(|used| used + bytes - share.replace(bytes));
    }
}

pub struct Rations {
    /// Frames that have arrived in part.
    pub unfinished: Ration,
    /// When that is spent, frames are finished one at a time.
    pub finishing: Mutex<()>,
    /// Replies that clients have yet to read.
    pub unread: Ration,
    /// Requests that wait for something.
    pub waiting: Ration,
    /// Heartbeats that are kept for the next master.
    pub remembered: Ration,
    /// Large replies that may be in the making at once.
    pub bulk_replies: Semaphore,
}

impl Rations {
    /// For a core with this much `memory`.
    pub fn new(memory: usize) -> Self {
        Self {
            unfinished: Ration::new((memory / 32).max(MAX_REQUEST)),
            finishing: Mutex::new(()),
            unread: Ration::new((memory / 32).max(MAX_REQUEST)),
            waiting: Ration::new((memory / 8).max(2 * MAX_REQUEST)),
            remembered: Ration::new(memory / 32),
            bulk_replies: Semaphore::new((memory >> 22).max(32)),
        }
    }
}
