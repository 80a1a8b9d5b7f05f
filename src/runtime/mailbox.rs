//! Mail between cores, handed over in batches and in order.

use std::cell::RefCell;

use futures_channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures_lite::StreamExt;

use super::Bell;

/// One core's end of the network. It has no limit of its own: senders bound what they have in flight.
pub struct Address<M> {
    core: usize,
    peers: Vec<UnboundedSender<Vec<M>>>,
    inbox: UnboundedReceiver<Vec<M>>,
}

/// Connects `cores` cores, each to all.
pub fn network<M>(cores: usize) -> Vec<Address<M>> {
    let (peers, inboxes): (Vec<_>, Vec<_>) = (0..cores).map(|_| unbounded()).unzip();
    inboxes
        .into_iter()
        .enumerate()
        .map(|(core, inbox)| Address { core, peers: peers.clone(), inbox })
        .collect()
}

impl<M> Address<M> {
    /// Call this on the core that the address belongs to.
    pub fn open(self) -> (Outbox<M>, Inbox<M>) {
        let batches = RefCell::new(self.peers.iter().map(|_| Vec::new()).collect());
        (Outbox { core: self.core, peers: self.peers, batches, posted: Bell::default() }, Inbox(self.inbox))
    }
}

pub struct Outbox<M> {
    core: usize,
    peers: Vec<UnboundedSender<Vec<M>>>,
    batches: RefCell<Vec<Vec<M>>>,
    posted: Bell,
}

impl<M> Outbox<M> {
    /// The number of the core that owns this outbox.
    pub fn core(&self) -> usize {
        self.core
    }

    pub fn cores(&self) -> usize {
        self.peers.len()
    }

    pub fn post(&self, core: usize, mail: M) {
        self.batches.borrow_mut()[core].push(mail);
        self.posted.ring();
    }

    /// Hands over what was posted, each time the tasks that were ready have had their turn.
    pub async fn run(&self) {
        loop {
            self.posted.rung().await;
            for (batch, peer) in self.batches.borrow_mut().iter_mut().zip(&self.peers) {
                if !batch.is_empty() {
                    let next = Vec::with_capacity(batch.len());
                    // A core that is gone has failed, and the process is on its way out.
                    let _ = peer.unbounded_send(std::mem::replace(batch, next));
                }
            }
        }
    }
}

pub struct Inbox<M>(UnboundedReceiver<Vec<M>>);

impl<M> Inbox<M> {
    pub async fn run(mut self, mut deliver: impl FnMut(M)) {
        while let Some(batch) = self.0.next().await {
            batch.into_iter().for_each(&mut deliver);
        }
    }
}
