//! Mail between cores, handed over in batches and in order.

use std::cell::RefCell;
use std::rc::Rc;

use futures_channel::mpsc::{UnboundedReceiver, UnboundedSender, unbounded};
use futures_channel::oneshot;
use futures_lite::StreamExt;
use futures_util::future::join_all;

use super::{Bell, Host};

struct Batch<M> {
    /// Each item, and where its attachment ends.
    mail: Vec<(M, usize)>,
    /// One buffer for all, so that cores share no reference count and free one allocation a batch.
    attachments: Vec<u8>,
}

impl<M> Batch<M> {
    fn with_capacity(items: usize, bytes: usize) -> Self {
        Self { mail: Vec::with_capacity(items), attachments: Vec::with_capacity(bytes) }
    }
}

/// One core's end of the network. It has no limit of its own: senders bound what they have in flight.
pub struct Address<M> {
    core: usize,
    peers: Vec<UnboundedSender<Batch<M>>>,
    inbox: UnboundedReceiver<Batch<M>>,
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
    /// The number of its core, and how many there are.
    pub fn place(&self) -> (usize, usize) {
        (self.core, self.peers.len())
    }

    /// Call this on the core that the address belongs to.
    pub fn open(self) -> (Outbox<M>, Inbox<M>) {
        let batches = RefCell::new(self.peers.iter().map(|_| Batch::with_capacity(0, 0)).collect());
        (Outbox { core: self.core, peers: self.peers, batches, posted: Bell::default() }, Inbox(self.inbox))
    }
}

pub struct Outbox<M> {
    core: usize,
    peers: Vec<UnboundedSender<Batch<M>>>,
    batches: RefCell<Vec<Batch<M>>>,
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
        self.post_with(core, mail, |_| {});
    }

    /// Posts `mail` with the bytes that `attach` appends.
    pub fn post_with(&self, core: usize, mail: M, attach: impl FnOnce(&mut Vec<u8>)) {
        let batch = &mut self.batches.borrow_mut()[core];
        attach(&mut batch.attachments);
        batch.mail.push((mail, batch.attachments.len()));
        self.posted.ring();
    }

    /// Hands over what was posted, each time the tasks that were ready have had their turn.
    pub async fn run(&self) {
        const MAX_PRESIZE: usize = 128 << 10;
        loop {
            self.posted.rung().await;
            for (batch, peer) in self.batches.borrow_mut().iter_mut().zip(&self.peers) {
                if !batch.mail.is_empty() {
                    let next =
                        Batch::with_capacity(batch.mail.len(), batch.attachments.len().min(MAX_PRESIZE));
                    // A core that is gone has failed, and the process is on its way out.
                    let _ = peer.unbounded_send(std::mem::replace(batch, next));
                }
            }
        }
    }
}

pub type Work<T> = Box<dyn FnOnce(&Rc<T>) + Send>;

/// Something that every core has one of, and that takes work by mail.
pub trait Resident: Sized + 'static {
    type Mail: From<Work<Self>>;

    fn outbox(&self) -> &Outbox<Self::Mail>;
    fn host(&self) -> &dyn Host;
}

pub fn run_on<T: Resident>(here: &T, core: usize, work: impl FnOnce(&Rc<T>) + Send + 'static) {
    here.outbox().post(core, T::Mail::from(Box::new(work)));
}

/// Runs `work` on `core`. Work that one core sends to another starts in the order it was sent.
pub async fn on_core<T: Resident, R: Send + 'static>(
    here: &Rc<T>,
    core: usize,
    work: impl AsyncFnOnce(&Rc<T>) -> R + Send + 'static,
) -> R {
    let origin = here.outbox().core();
    if core == origin {
        return work(here).await;
    }
    let (answer, answered) = oneshot::channel();
    run_on(&**here, core, move |there| {
        let resident = there.clone();
        there.host().spawn(Box::pin(async move {
            let result = work(&resident).await;
            // The answer goes back by mail too, so that it is batched and its wake-up is local.
            run_on(&*resident, origin, move |_| drop(answer.send(result)));
        }));
    });
    match answered.await {
        Ok(result) => result,
        // That core has failed to start, and is ending the process with the reason.
        Err(oneshot::Canceled) => std::future::pending().await,
    }
}

pub async fn on_every_core<T: Resident, R: Send + 'static>(
    here: &Rc<T>,
    work: impl AsyncFnOnce(&Rc<T>) -> R + Clone + Send + 'static,
) -> Vec<R> {
    join_all((0..here.outbox().cores()).map(|core| on_core(here, core, work.clone()))).await
}

pub struct Inbox<M>(UnboundedReceiver<Batch<M>>);

impl<M> Inbox<M> {
    /// Gives `deliver` each item and its attachment.
    pub async fn run(mut self, host: Rc<dyn Host>, mut deliver: impl FnMut(M, &[u8])) {
        const BATCHES_BETWEEN_PAUSES: usize = 32;
        loop {
            for _ in 0..BATCHES_BETWEEN_PAUSES {
                let Some(Batch { mail, attachments }) = self.0.next().await else { return };
                let mut start = 0;
                for (item, end) in mail {
                    deliver(item, &attachments[std::mem::replace(&mut start, end)..end]);
                }
            }
            host.pause().await;
        }
    }
}
