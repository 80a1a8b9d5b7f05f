//! One core's part of a node of a cluster.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use event_listener::Event;
use futures_lite::FutureExt;
use serde::{Deserialize, Serialize};

use super::bulletins::Directory;
use super::charter::{Charter, Epoch, Motion, NodeId, Rejection, Team};
use super::muster::Convoy;
use super::steward::Desk;
use super::wire::Wire;
use crate::broker::{Broker, Replica, core_of};
use crate::runtime::mailbox::{self, Address, Outbox, Resident, Work};
use crate::runtime::net::Socket;
use crate::runtime::{Host, LocalFuture};
use crate::store::{Position, ShardId};

/// Between two attempts to reach a node.
pub(super) const REDIAL: Duration = Duration::from_millis(50);

/// What a connection between two nodes is for. Each epoch is that of the broker concerned, as the caller knows it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    Control,
    Log(ShardId, Epoch),
    Bulletins(Epoch),
    Errand(Epoch),
    /// A client's requests, in the protocol with this number.
    Guest {
        protocol: usize,
        client: SocketAddr,
        epoch: Epoch,
    },
}

impl Purpose {
    /// The core that answers.
    pub fn core(self, cores: usize) -> usize {
        if let Self::Log(shard, _) = self { core_of(shard, cores) } else { 0 }
    }
}

/// The other nodes and the controller as one core reaches them, so that a simulation can stand in.
pub trait Outside {
    fn id(&self) -> NodeId;
    /// The newest that this node has stored.
    fn charter(&self) -> Arc<Charter>;
    /// Returns when that is no longer `known`.
    fn charter_after(&self, known: Arc<Charter>) -> LocalFuture<'_, ()>;
    /// Gives up within about a second.
    fn propose(&self, motion: Motion) -> LocalFuture<'_, Result<(), Rejection>>;
    /// Gives up within about a second. A node that is not running has refused the connection.
    fn dial(&self, node: NodeId, purpose: Purpose) -> LocalFuture<'_, io::Result<Rc<dyn Socket>>>;
    /// Starts the process afresh, and never returns.
    fn restart(&self) -> LocalFuture<'_, ()>;
    /// Ends the process, and never returns.
    fn quit(&self, reason: String) -> LocalFuture<'_, ()>;
}

/// What the cores of a node have in common. None of it is on the path of a message.
pub struct Shared {
    /// As the node found it at its start. It leads no epoch that an earlier run may have led.
    pub(super) first_charter: Arc<Charter>,
    /// How many nodes there must be before a broker is founded, so that one with data is not passed over.
    pub(super) peers: usize,
    pub(super) directory: Mutex<Directory>,
    /// Shards whose files are being changed, after which the process restarts.
    pub(super) repairs: AtomicUsize,
}

impl Shared {
    pub fn new(first_charter: Arc<Charter>, peers: usize) -> Arc<Self> {
        Arc::new(Self { first_charter, peers, directory: Mutex::default(), repairs: AtomicUsize::new(0) })
    }
}

pub type Post = Work<Node>;

/// A shard of this core.
pub(super) struct Copy {
    pub id: ShardId,
    pub store: Rc<Replica>,
    /// Held by whatever adds to the log or changes its files, other than the broker in office.
    pub intake: async_lock::Mutex<()>,
    /// While this node leads it.
    pub convoy: RefCell<Option<(Epoch, Convoy)>>,
    /// Since this run began, it has had all that a master had. Until then its disk may have lost anything.
    pub is_proven: Cell<bool>,
    /// None while this node is not even listening, because its own disk is behind.
    pub master_heard_at: Cell<Option<Duration>>,
    /// The master of this epoch is known not to serve.
    pub vacant_epoch: Cell<Epoch>,
    /// How far the log was written, and since when more has been waiting.
    pub last_progress: Cell<(Position, Duration)>,
}

pub struct Node {
    pub broker: Rc<Broker>,
    pub(super) id: NodeId,
    pub(super) outside: Rc<dyn Outside>,
    pub(super) shared: Arc<Shared>,
    outbox: Outbox<Post>,
    charter: RefCell<Arc<Charter>>,
    /// Of the charter, of a convoy, or of the spent epoch.
    pub(super) changed: Event,
    /// This run leads no epoch up to this one, or does no longer.
    pub(super) spent_epoch: Cell<Epoch>,
    pub(super) copies: BTreeMap<ShardId, Copy>,
    /// First core only.
    pub(super) desk: Desk,
}

impl Resident for Node {
    type Mail = Post;

    fn outbox(&self) -> &Outbox<Post> {
        &self.outbox
    }

    fn host(&self) -> &dyn Host {
        &*self.broker.host
    }
}

impl Node {
    pub fn start(
        broker: Rc<Broker>,
        outside: Rc<dyn Outside>,
        shared: Arc<Shared>,
        address: Address<Post>,
    ) -> Rc<Self> {
        let ((outbox, inbox), charter, now) =
            (address.open(), shared.first_charter.clone(), broker.host.uptime());
        let copy = |(id, store): (ShardId, &Rc<Replica>)| {
            let (intake, convoy, is_proven, vacant_epoch) = Default::default();
            let (master_heard_at, last_progress) = (Cell::new(Some(now)), Cell::new((store.head(), now)));
            (
                id,
                Copy {
                    id,
                    store: store.clone(),
                    intake,
                    convoy,
                    is_proven,
                    master_heard_at,
                    vacant_epoch,
                    last_progress,
                },
            )
        };
        let node = Rc::new(Self {
            id: outside.id(),
            spent_epoch: Cell::new(
                charter.teams.get(&broker.config.broker_name).map_or(0, |team| team.epoch),
            ),
            copies: broker.replicas().map(copy).collect(),
            charter: RefCell::new(charter),
            changed: Event::new(),
            desk: Desk::default(),
            broker,
            outside,
            shared,
            outbox,
        });
        let here = node.clone();
        node.broker.spawn(inbox.run(node.broker.host.clone(), move |work, _| work(&here)));
        node.spawn(async |node| node.outbox.run().await);
        for &shard in node.copies.keys() {
            node.spawn(async move |node| node.follow_forever(&node.copies[&shard]).await);
            node.spawn(async move |node| node.mend_forever(&node.copies[&shard]).await);
        }
        node.spawn(async |node| node.scrub_forever().await);
        if node.outbox.core() == 0 {
            node.spawn(async |node| node.publish_charters_forever().await);
            node.spawn(async |node| node.read_bulletins_forever().await);
            node.spawn(async |node| node.steward_forever().await);
        }
        node
    }

    pub(super) fn spawn(self: &Rc<Self>, task: impl AsyncFnOnce(&Rc<Self>) + 'static) {
        let node = self.clone();
        self.broker.spawn(async move { task(&node).await });
    }

    /// Serves a connection that another node has made, on the core that its purpose names.
    pub fn answer(self: &Rc<Self>, caller: NodeId, purpose: Purpose, socket: Rc<dyn Socket>) {
        self.spawn(async move |node| {
            let wire = Wire::new(socket);
            // The caller says what is wrong, and calls again.
            let _ = match purpose {
                Purpose::Log(shard, epoch) => node.serve_log(shard, (caller, epoch), wire).await,
                Purpose::Bulletins(epoch) => node.serve_bulletins((caller, epoch), wire).await,
                Purpose::Errand(epoch) => node.serve_errand(epoch, wire).await,
                Purpose::Control | Purpose::Guest { .. } => unreachable!("those have their own servers"),
            };
        });
    }

    async fn publish_charters_forever(self: &Rc<Self>) {
        loop {
            self.outside.charter_after(self.charter()).await;
            let charter = self.outside.charter();
            if charter.removed.contains(&self.id) {
                return self.outside.quit(Rejection::Removed.to_string()).await;
            }
            mailbox::on_every_core(self, async move |node| {
                node.charter.replace(charter);
                node.changed.notify(usize::MAX);
            })
            .await;
            self.desk.bell.ring();
        }
    }

    pub(super) fn charter(&self) -> Arc<Charter> {
        self.charter.borrow().clone()
    }

    pub(super) fn name(&self) -> &str {
        &self.broker.config.broker_name
    }

    pub(super) fn now(&self) -> Duration {
        self.broker.host.uptime()
    }

    pub(super) fn sleep(&self, duration: Duration) -> LocalFuture<'static, ()> {
        self.broker.host.sleep(duration)
    }

    /// None unless this node stores the broker's messages, in the broker's shards.
    pub(super) fn team(&self) -> Option<Team> {
        let charter = self.charter();
        let team = charter.teams.get(self.name()).filter(|team| team.form == self.broker.form());
        team.filter(|_| charter.holders(self.name()).any(|(id, _)| id == self.id)).cloned()
    }

    pub(super) fn epoch_of(&self, broker: &str) -> Epoch {
        self.charter.borrow().teams.get(broker).map_or(0, |team| team.epoch)
    }

    /// Of this node's own broker.
    pub fn epoch(&self) -> Epoch {
        self.epoch_of(self.name())
    }

    pub(super) fn address_of(&self, node: NodeId) -> String {
        self.charter
            .borrow()
            .nodes
            .get(&node)
            .map_or_else(|| "a removed node".into(), |it| it.address.clone())
    }

    /// Waits for what `find` looks for in the charter, the convoys or the spent epoch.
    pub(super) async fn until<T>(&self, find: impl Fn() -> Option<T>) -> T {
        loop {
            match find() {
                Some(found) => return found,
                None => self.changed.listen().await,
            }
        }
    }

    /// Drops `work`, before it can go on, as soon as `broker` has another epoch.
    pub(super) async fn during<T>(
        &self,
        (broker, epoch): (&str, Epoch),
        work: impl Future<Output = T>,
    ) -> Option<T> {
        self.until(|| (self.epoch_of(broker) != epoch).then_some(None)).or(async { Some(work.await) }).await
    }

    pub(super) async fn within<T>(&self, patience: Duration, work: impl Future<Output = T>) -> io::Result<T> {
        crate::runtime::within(&*self.broker.host, patience, work).await
    }

    /// Waits a little for this node to learn of an epoch that a caller knows.
    pub async fn catch_up_with(&self, epoch: Epoch) -> io::Result<()> {
        self.within(super::muster::PATIENCE, self.until(|| (self.epoch() >= epoch).then_some(()))).await
    }

    pub(super) async fn call(&self, node: NodeId, purpose: Purpose) -> io::Result<Wire> {
        Ok(Wire::new(self.outside.dial(node, purpose).await?))
    }
}
