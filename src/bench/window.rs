//! The sends that one connection has in flight, and those that it has yet to make.

use slab::Slab;

use super::books::{Books, Pending};
use super::plan::Plan;
use super::role::Next;
use super::schedule::{Nanos, Schedule};
use crate::remoting::client::Problem;

pub struct Window {
    producer: u32,
    size: usize,
    schedule: Schedule,
    in_flight: Slab<Pending>,
    has_sent_all: bool,
}

impl Window {
    pub fn new(plan: &Plan, producer: u32, start: Nanos) -> Self {
        let schedule = Schedule::new(plan, producer, start);
        Self { producer, size: plan.window as usize, schedule, in_flight: Slab::new(), has_sent_all: false }
    }

    pub fn is_empty(&self) -> bool {
        self.in_flight.is_empty()
    }

    fn has_room(&self) -> bool {
        self.in_flight.len() < self.size
    }

    /// The next send and its key, if it is due and there is room.
    #[inline]
    pub fn take(&mut self, now: Nanos, books: &mut Books) -> Option<(usize, Pending)> {
        if let Some(end) = books.cut_short_at {
            self.schedule.cut_short(end);
        }
        let send = books.issue(self.producer, self.has_room().then(|| self.schedule.take(now))??);
        Some((self.in_flight.insert(send), send))
    }

    #[inline]
    pub fn answered(&mut self, key: usize) -> Result<Pending, Problem> {
        self.in_flight.try_remove(key).ok_or_else(|| Problem::unreadable("it answers no send"))
    }

    pub fn next(&mut self, now: Nanos, books: &mut Books) -> Next {
        match self.schedule.next_due(now) {
            Some(due) if due > now && self.has_room() => Next::WriteAt(due),
            None if self.is_empty() => {
                if !std::mem::replace(&mut self.has_sent_all, true) {
                    books.unsent += self.schedule.untaken();
                    books.producers_at_work -= 1;
                    books.last_advance = now;
                }
                Next::Finish
            }
            _ => Next::Listen,
        }
    }
}
