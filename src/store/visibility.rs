//! Shows messages to readers once they are committed, and wakes those who wait for them.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::poll_fn;
use std::task::{Poll, Waker};

use foldhash::HashMap;
use slab::Slab;

use super::{Ledger, Position, QueueKey, Result, Store};
use crate::runtime::Bell;

#[derive(Default)]
pub(super) struct Visibility {
    /// Oldest first: where each append ends, and its queue's next offset after it.
    hidden: RefCell<VecDeque<(Position, QueueKey, u64)>>,
    appended: Bell,
    /// A queue is here only while someone waits for it.
    watchers: RefCell<HashMap<QueueKey, Slab<Option<Waker>>>>,
}

impl Visibility {
    #[inline]
    pub fn hide_until(&self, committed: Position, queue: QueueKey, next: u64) {
        self.hidden.borrow_mut().push_back((committed, queue, next));
        self.appended.ring();
    }
}

/// A place among a queue's watchers, given up when the wait ends or is dropped.
struct Watch<'a> {
    visibility: &'a Visibility,
    queue: QueueKey,
    slot: usize,
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let mut watchers = self.visibility.watchers.borrow_mut();
        let slots = watchers.get_mut(&self.queue).expect("a watched queue is listed");
        slots.remove(self.slot);
        if slots.is_empty() {
            watchers.remove(&self.queue);
        }
    }
}

impl<L: Ledger> Store<L> {
    /// Waits until the log is committed up to `position`, and its messages can be read.
    pub async fn committed(&self, position: Position) -> Position {
        self.log.committed.reached(position).await;
        self.reveal();
        self.log.committed.get()
    }

    /// Waits until everything appended so far is committed.
    pub async fn commit(&self) {
        self.committed(self.log.head()).await;
    }

    /// Waits until the message at `offset` can be read.
    pub async fn arrival(&self, queue: QueueKey, offset: u64) {
        let watchers = &self.visibility.watchers;
        let slot = watchers.borrow_mut().entry(queue).or_default().insert(None);
        let watch = Watch { visibility: &self.visibility, queue, slot };
        poll_fn(|context| {
            if self.bounds(queue).end > offset {
                return Poll::Ready(());
            }
            watchers.borrow_mut().entry(queue).or_default()[watch.slot] = Some(context.waker().clone());
            Poll::Pending
        })
        .await;
    }

    pub(super) async fn reveal_forever(&self) -> Result<Infallible> {
        loop {
            let oldest = self.visibility.hidden.borrow().front().map(|&(end, ..)| end);
            match oldest {
                Some(end) => drop(self.committed(end).await),
                None => self.visibility.appended.rung().await,
            }
        }
    }

    fn reveal(&self) {
        let committed = self.log.committed.get();
        let (mut hidden, mut watchers) =
            (self.visibility.hidden.borrow_mut(), self.visibility.watchers.borrow_mut());
        let mut queues = self.state.queues.borrow_mut();
        while let Some((_, key, next)) = hidden.pop_front_if(|(end, ..)| *end <= committed) {
            if let Some(queue) = queues.get_mut(&key) {
                queue.visible = next;
            }
            if let Some(slots) = watchers.get_mut(&key) {
                slots.iter_mut().filter_map(|(_, waker)| waker.take()).for_each(Waker::wake);
            }
        }
    }
}
