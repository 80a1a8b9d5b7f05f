//! Machines that run real nodes. Raft is stood in for by what it promises: one order of motions, which only those
//! that reach a majority can add to or read. Motions and their answers are lost, late and repeated.

use std::cell::{Cell, RefCell};
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use event_listener::Event;
use futures_lite::FutureExt;
use pintle::broker::{Broker, Config};
use pintle::cluster::charter::{Charter, Kind, Member, Motion, NodeId, Rejection};
use pintle::cluster::{Node, Outside, Purpose, Shared};
use pintle::runtime::net::Socket;
use pintle::runtime::{Host, LocalFuture, mailbox};
use pintle::store::{Folder, Layout};

use super::life::{Life, State};
use super::network::Network;
use crate::disk::{MemoryDisk, Storage};
use crate::world::World;

pub const BROKER: &str = "broker";
const PATIENCE: Duration = Duration::from_secs(1);

pub struct Machine {
    pub kind: Kind,
    cores: usize,
    pub storage: RefCell<Rc<Storage>>,
    pub id: Cell<NodeId>,
    /// As on its disk.
    charter: RefCell<Arc<Charter>>,
    pub life: RefCell<Life>,
    /// By core, as they come up.
    nodes: RefCell<Vec<Option<Rc<Node>>>>,
    has_power: Cell<bool>,
}

pub struct Site {
    pub world: Rc<World>,
    pub network: Rc<Network>,
    pub machines: Vec<Machine>,
    config: Config,
    /// The newest.
    pub charter: RefCell<Arc<Charter>>,
    changed: Event,
    pub motions_on_their_way: Cell<usize>,
    pub restarts: Cell<u64>,
}

impl Site {
    pub fn new(world: &Rc<World>, kinds: &[Kind], config: Config) -> Rc<Self> {
        let machine = |&kind| {
            let (cores, life) = (1 + world.random() as usize % 2, Life::new(world, State::Dead).into());
            let (storage, id, charter, nodes, has_power) = Default::default();
            Machine { kind, cores, storage, id, charter, life, nodes, has_power }
        };
        let (machines, (charter, changed, motions_on_their_way, restarts)) =
            (kinds.iter().map(machine).collect(), Default::default());
        let (world, network) = (world.clone(), Network::new(world));
        let site = Rc::new(Self {
            world,
            network,
            machines,
            config,
            charter,
            changed,
            motions_on_their_way,
            restarts,
        });
        (0..kinds.len()).for_each(|machine| site.replace_disk(machine));
        site
    }

    pub fn replace_disk(&self, machine: usize) {
        let Machine { storage, id, charter, .. } = &self.machines[machine];
        storage.take();
        // A small disk makes small segments.
        storage.borrow().total.set(6 << 20);
        id.set(self.world.random());
        charter.take();
    }

    pub fn state(&self, machine: usize) -> State {
        self.machines[machine].life.borrow().state()
    }

    /// One of its cores, if all are up.
    pub fn node(&self, machine: usize) -> Option<Rc<Node>> {
        let nodes: Vec<_> = self.machines[machine].nodes.borrow().iter().cloned().collect::<Option<_>>()?;
        nodes.get(self.world.random() as usize % nodes.len().max(1)).cloned()
    }

    pub fn machine_of(&self, node: NodeId) -> Option<usize> {
        self.machines.iter().position(|machine| machine.id.get() == node)
    }

    pub fn kill(&self, machine: usize) {
        let Machine { life, nodes, storage, .. } = &self.machines[machine];
        life.borrow().set(State::Dead);
        nodes.take();
        storage.borrow().abandon_writes(|| !self.world.random().is_multiple_of(4));
    }

    pub fn cut_power(&self, machine: usize) {
        self.network.lose_power(machine);
        self.kill(machine);
        self.machines[machine].has_power.set(false);
        self.machines[machine].storage.borrow().lose_power(|| self.world.random().is_multiple_of(2));
    }

    /// Does nothing if it is running.
    pub fn start(self: &Rc<Self>, number: usize) {
        let (machine, life) = (&self.machines[number], Life::new(&self.world, State::Running));
        if self.state(number) != State::Dead {
            return;
        }
        machine.life.replace(life.clone());
        machine.has_power.set(true);
        machine.nodes.replace(vec![None; machine.cores]);
        life.spawn(Box::pin(Place { site: self.clone(), number }.boot()));
    }

    fn reaches_majority(&self, machine: usize) -> bool {
        let voters = || (0..self.machines.len()).filter(|&it| self.machines[it].kind != Kind::AsyncFollower);
        let hears = |one, other| self.state(other) == State::Running && self.network.connects(one, other);
        let could_lead =
            |&leader: &usize| 2 * voters().filter(|&it| hears(leader, it)).count() > voters().count();
        voters()
            .filter(|&leader| hears(leader, leader))
            .find(could_lead)
            .is_some_and(|leader| hears(leader, machine))
    }

    fn carry(&self, motion: Motion) -> Result<(), Rejection> {
        let mut charter = Charter::clone(&self.charter.borrow());
        charter.apply(motion)?;
        self.charter.replace(charter.into());
        self.changed.notify(usize::MAX);
        Ok(())
    }
}

#[derive(Clone)]
struct Place {
    site: Rc<Site>,
    number: usize,
}

impl Place {
    fn machine(&self) -> &Machine {
        &self.site.machines[self.number]
    }

    /// As `pintle serve` does.
    async fn boot(self) {
        let (machine, life) = (self.machine(), Rc::new(self.machine().life.borrow().clone()));
        let disk = MemoryDisk(self.site.world.clone(), machine.storage.borrow().clone());
        let (roots, charter) = (vec![Folder::new(Rc::new(disk), Path::new("data"))], self.charter());
        let form = charter.teams.get(BROKER).filter(|_| machine.kind != Kind::Witness).map(|team| team.form);
        let layout = Layout::open_replica(&roots, &*life, form, (machine.cores, &[false])).await.unwrap();
        let (address, kind) = (([127, 0, 0, self.number as u8], 1).into(), machine.kind);
        let stock = layout.has_records(&roots).await.unwrap().then(|| layout.form());
        let member = Member {
            address: format!("n{}", self.number),
            remoting: address,
            grpc: address,
            broker: BROKER.into(),
            kind,
            is_never_alone: false,
            stock,
        };
        life.spawn(Box::pin(self.clone().learn_forever()));
        life.spawn(Box::pin(self.clone().enrol(member)));

        let shared = Shared::new(charter, self.site.machines.len());
        for (mail, post) in mailbox::network(machine.cores).into_iter().zip(mailbox::network(machine.cores)) {
            let (place, host, roots, layout, shared) =
                (self.clone(), life.clone(), roots.clone(), layout.clone(), shared.clone());
            life.spawn(Box::pin(async move {
                let (config, core) = (place.site.config.clone(), mail.place());
                match Broker::start(config, host.clone(), roots.clone(), layout.clone(), mail, |error| {
                    panic!("{error}")
                })
                .await
                {
                    Ok(broker) => {
                        place.machine().nodes.borrow_mut()[core.0] =
                            Some(Node::start(broker, Rc::new(place.clone()), shared, post))
                    }
                    Err(damage) => panic!(
                        "{}",
                        Node::recover_from(damage, (&*host, &place), (BROKER, (&roots, &layout)), core).await
                    ),
                }
            }));
        }
    }

    async fn enrol(self, member: Member) {
        while self.charter().nodes.get(&self.id()) != Some(&member) {
            let outcome = self.propose(Motion::Enrol(self.id(), member.clone())).await;
            assert!(matches!(outcome, Ok(()) | Err(Rejection::NoQuorum)), "{outcome:?}");
            self.site.world.sleep(PATIENCE / 10).await;
        }
    }

    async fn learn_forever(self) {
        let site = &self.site;
        loop {
            while Arc::ptr_eq(&self.charter(), &site.charter.borrow()) {
                site.changed.listen().await;
            }
            let newest = site.charter.borrow().clone();
            site.network.delay().await;
            if site.reaches_majority(self.number) && !site.world.random().is_multiple_of(8) {
                self.machine().charter.replace(newest);
                site.changed.notify(usize::MAX);
            } else {
                site.world.sleep(PATIENCE / 5).await;
            }
        }
    }

    async fn time_out<T>(&self, outcome: T) -> T {
        self.site.world.sleep(PATIENCE).await;
        outcome
    }
}

impl Outside for Place {
    fn id(&self) -> NodeId {
        self.machine().id.get()
    }

    fn charter(&self) -> Arc<Charter> {
        self.machine().charter.borrow().clone()
    }

    fn charter_after(&self, known: Arc<Charter>) -> LocalFuture<'_, ()> {
        Box::pin(async move {
            while Arc::ptr_eq(&self.charter(), &known) {
                self.site.changed.listen().await;
            }
        })
    }

    fn propose(&self, motion: Motion) -> LocalFuture<'_, Result<(), Rejection>> {
        let (site, world) = (&self.site, &self.site.world);
        Box::pin(async move {
            site.network.delay().await;
            let is_late = world.random().is_multiple_of(3);
            if is_late {
                let (site, motion, delay) =
                    (site.clone(), motion.clone(), Duration::from_millis(world.random() % 3000));
                site.motions_on_their_way.update(|count| count + 1);
                world.spawn(Box::pin(async move {
                    site.world.sleep(delay).await;
                    site.motions_on_their_way.update(|count| count - 1);
                    let _ = site.carry(motion);
                }));
            }
            if !site.reaches_majority(self.number)
                || world.random().is_multiple_of(if is_late { 2 } else { 10 })
            {
                return self.time_out(Err(Rejection::NoQuorum)).await;
            }
            let outcome = site.carry(motion);
            site.network.delay().await;
            if world.random().is_multiple_of(10) {
                self.time_out(Err(Rejection::NoQuorum)).await
            } else {
                outcome
            }
        })
    }

    fn dial(&self, node: NodeId, purpose: Purpose) -> LocalFuture<'_, io::Result<Rc<dyn Socket>>> {
        let site = &self.site;
        let dial = async move {
            site.network.delay().await;
            let number = site.machine_of(node).ok_or(io::ErrorKind::ConnectionRefused)?;
            let Machine { nodes, cores, has_power, .. } = &site.machines[number];
            while !site.network.connects(self.number, number)
                || !has_power.get()
                || site.state(number) == State::Paused
            {
                site.world.sleep(PATIENCE / 4).await;
            }
            let callee =
                nodes.borrow().get(purpose.core(*cores)).cloned().ok_or(io::ErrorKind::ConnectionRefused)?;
            let [own, other] = site.network.connect(self.number, number);
            callee.into_iter().for_each(|callee| callee.answer(self.id(), purpose, other.clone()));
            Ok(own)
        };
        Box::pin(dial.or(self.time_out(Err(io::ErrorKind::TimedOut.into()))))
    }

    fn restart(&self) -> LocalFuture<'_, ()> {
        self.site.restarts.update(|count| count + 1);
        self.site.kill(self.number);
        self.site.start(self.number);
        Box::pin(std::future::pending())
    }

    fn quit(&self, reason: String) -> LocalFuture<'_, ()> {
        panic!("machine {} quits: {reason}", self.number)
    }
}
