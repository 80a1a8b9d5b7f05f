//! The cheapest way for code on a core to wake one task of that core.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::{Context, Poll, Waker};

/// Wakes a single listener. Rings are remembered, and any number of them count as one.
#[derive(Default)]
pub struct Bell {
    rung: Cell<bool>,
    listener: Cell<Option<Waker>>,
}

impl Bell {
    #[inline]
    pub fn ring(&self) {
        if !self.rung.replace(true)
            && let Some(listener) = self.listener.take()
        {
            listener.wake();
        }
    }

    pub fn poll(&self, context: &Context<'_>) -> Poll<()> {
        if self.rung.replace(false) {
            return Poll::Ready(());
        }
        self.listener.set(Some(context.waker().clone()));
        Poll::Pending
    }

    pub async fn rung(&self) {
        poll_fn(|context| self.poll(context)).await;
    }

    /// Waits for `condition`, which may only become true together with a ring.
    pub async fn until(&self, condition: impl Fn() -> bool) {
        while !condition() {
            self.rung().await;
        }
    }
}
