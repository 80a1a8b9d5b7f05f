//! A position that only advances, and that tasks can wait for.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Poll, Waker};

use crate::store::Position;

pub struct Watermark {
    position: Cell<Position>,
    /// Ascending, so that an advance wakes exactly those it serves.
    waiters: RefCell<VecDeque<(Position, Waker)>>,
}

impl Watermark {
    pub fn new(position: Position) -> Self {
        Self { position: Cell::new(position), waiters: RefCell::default() }
    }

    #[inline]
    pub fn get(&self) -> Position {
        self.position.get()
    }

    pub(super) fn advance(&self, position: Position) {
        assert!(self.position.replace(position) <= position, "a watermark never falls");
        let mut waiters = self.waiters.borrow_mut();
        while let Some((_, waker)) = waiters.pop_front_if(|(wanted, _)| *wanted <= position) {
            waker.wake();
        }
    }

    pub async fn reached(&self, wanted: Position) {
        let mut registered: Option<Waker> = None;
        poll_fn(|context| {
            if self.get() >= wanted {
                return Poll::Ready(());
            }
            if !registered.as_ref().is_some_and(|waker| waker.will_wake(context.waker())) {
                let mut waiters = self.waiters.borrow_mut();
                let place = waiters.partition_point(|(other, _)| *other <= wanted);
                waiters.insert(place, (wanted, registered.insert(context.waker().clone()).clone()));
            }
            Poll::Pending
        })
        .await;
    }
}
