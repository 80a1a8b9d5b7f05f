//! Getting work to the core that owns the shard. Everything that crosses cores is a [`Mail`].

use std::collections::BTreeMap;
use std::rc::Rc;

use futures_util::future::join_all;
use smallvec::SmallVec;

use super::catalog::Place;
use super::dedup::Claim;
use super::send::{Order, Ticket};
use super::shard::Shard;
use super::{Broker, Refusal};
use crate::runtime::mailbox::{self, Inbox, Outbox, Resident, Work};
use crate::runtime::{Host, Millis};
use crate::store::message::Message;
use crate::store::{Appended, QueueKey, ShardId};

pub struct Mail(pub(super) Letter);

impl From<Work<Broker>> for Mail {
    fn from(work: Work<Broker>) -> Self {
        Self(Letter::Run(work))
    }
}

impl Resident for Broker {
    type Mail = Mail;

    fn outbox(&self) -> &Outbox<Mail> {
        &self.outbox
    }

    fn host(&self) -> &dyn Host {
        &*self.host
    }
}

pub(super) enum Letter {
    /// The messages come as the attachment.
    Send(Order),
    Acknowledge(Ticket, Result<Appended, Refusal>),
    /// With how long the key is to be remembered, if it was used.
    Release(Claim, Option<Millis>),
    /// Everything but sends, which are too many to pay for an allocation each.
    Run(Work<Broker>),
}

pub fn core_of(shard: ShardId, cores: usize) -> usize {
    usize::from(shard) % cores
}

impl Broker {
    pub(super) fn core_of(&self, shard: ShardId) -> usize {
        core_of(shard, self.outbox.cores())
    }

    pub(super) fn shard_ids(&self) -> impl Iterator<Item = ShardId> {
        self.layout.homes.keys().copied()
    }

    pub(super) fn has_shard(&self, id: ShardId) -> bool {
        self.layout.homes.contains_key(&id)
    }

    /// A shard of this core.
    pub(super) fn shard(&self, id: ShardId) -> &Rc<Shard> {
        self.shards[usize::from(id)].as_ref().expect("work is routed to the core that owns the shard")
    }

    pub(super) fn start_mail(self: &Rc<Self>, inbox: Inbox<Mail>) {
        let (sender, broker) = (self.clone(), self.clone());
        self.spawn(async move { sender.outbox.run().await });
        self.spawn(inbox.run(self.host.clone(), move |Mail(letter), attachment| match letter {
            Letter::Send(order) => {
                let messages: SmallVec<[_; 1]> = Message::decode_all(attachment).collect();
                broker.shard(order.place.shard).append(&broker, order, &messages);
            }
            Letter::Acknowledge(ticket, outcome) => broker.acknowledge(ticket, outcome),
            Letter::Release(claim, window) => broker.release(claim, window),
            Letter::Run(work) => work(&broker),
        }));
    }

    pub(super) fn run_on(&self, core: usize, work: impl FnOnce(&Rc<Self>) + Send + 'static) {
        mailbox::run_on(self, core, work);
    }

    pub(super) fn on_core<T: Send + 'static>(
        self: &Rc<Self>,
        core: usize,
        work: impl AsyncFnOnce(&Rc<Self>) -> T + Send + 'static,
    ) -> impl Future<Output = T> {
        mailbox::on_core(self, core, work)
    }

    pub(super) async fn on_shard<T: Send + 'static>(
        self: &Rc<Self>,
        id: ShardId,
        work: impl AsyncFnOnce(&Rc<Self>, &Rc<Shard>) -> T + Send + 'static,
    ) -> T {
        self.on_core(self.core_of(id), async move |broker| work(broker, broker.shard(id)).await).await
    }

    /// Runs `work` once on each shard that has any of `places`, with the queues that it has.
    pub(super) async fn on_shards_of<T: Send + 'static>(
        self: &Rc<Self>,
        places: impl IntoIterator<Item = Place>,
        work: impl AsyncFnOnce(&Shard, Vec<QueueKey>) -> T + Clone + Send + 'static,
    ) -> Vec<T> {
        let mut by_shard = BTreeMap::<_, Vec<_>>::new();
        places.into_iter().for_each(|place| by_shard.entry(place.shard).or_default().push(place.key));
        let run = |(id, queues)| {
            let work = work.clone();
            self.on_shard(id, async move |_, shard| work(shard, queues).await)
        };
        join_all(by_shard.into_iter().map(run)).await
    }

    pub(super) async fn on_every_core<T: Send + 'static>(
        self: &Rc<Self>,
        work: impl AsyncFnOnce(&Rc<Self>) -> T + Clone + Send + 'static,
    ) -> Vec<T> {
        mailbox::on_every_core(self, work).await
    }
}
