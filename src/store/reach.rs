//! How much of the log is read at once. Queues lie interleaved, so the blocks around a message are worth
//! reading while other queues are drained alongside, and wasted when they are not. This follows which it is.

use std::cell::Cell;

/// It reads from 4 to 256 KiB.
const MAX_DOUBLINGS: u32 = 6;
const JUDGED_AFTER: usize = 16 << 20;
/// Bytes read for each one used.
const THRIFTY: f64 = 1.4;
const WASTEFUL: f64 = 1.9;

pub struct Reach {
    doublings: Cell<u32>,
    read: Cell<usize>,
    used: Cell<usize>,
}

impl Default for Reach {
    fn default() -> Self {
        Self { doublings: Cell::new(MAX_DOUBLINGS / 2), read: Cell::new(0), used: Cell::new(0) }
    }
}

impl Reach {
    pub fn pages(&self) -> usize {
        1 << self.doublings.get()
    }

    pub fn note_used(&self, bytes: usize) {
        self.used.update(|used| used + bytes);
    }

    pub fn note_read(&self, bytes: usize) {
        self.read.update(|read| read + bytes);
        if self.read.get() >= JUDGED_AFTER {
            let cost = self.read.take() as f64 / self.used.take() as f64;
            self.doublings.update(|doublings| match cost {
                ..THRIFTY => (doublings + 1).min(MAX_DOUBLINGS),
                WASTEFUL.. => doublings.saturating_sub(1),
                _ => doublings,
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_widens_while_what_is_read_gets_used_and_narrows_when_it_does_not() {
        let reach = Reach::default();
        let settle = |used_of: fn(usize) -> usize| {
            for _ in 0..100_000 {
                reach.note_used(used_of(reach.pages() * 4096));
                reach.note_read(reach.pages() * 4096);
            }
            reach.pages()
        };
        assert_eq!([settle(|read| read), settle(|_| 200), settle(|_| 10_000)], [64, 1, 4]);
    }
}
