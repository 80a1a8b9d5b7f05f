//! Real nodes on a simulated network and disks, through seeded faults: nothing acknowledged or delivered is lost,
//! an offset has one message, service returns unaided, and the replicas end up equal.

mod clients;
mod life;
mod network;
mod site;

use std::collections::BTreeMap;
use std::panic::catch_unwind;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use clients::History;
use futures_channel::oneshot;
use life::State;
use pintle::broker::{Config, Retention};
use pintle::cluster::Operation;
use pintle::cluster::charter::Kind::{self, AsyncFollower, Replica, Witness};
use pintle::runtime::{BLOCK, Host};
use pintle::store::Flush;
use site::{BROKER, Site};

use crate::disk::Promise;
use crate::rig::{self, seconds};
use crate::world::World;

const LAYOUTS: [&[Kind]; 4] =
    [&[Replica; 3], &[Replica; 3], &[Replica, Replica, Witness], &[Replica, Replica, Witness, AsyncFollower]];
const FAULTS: usize = 8;
const RECOVERY: Duration = Duration::from_secs(40);

#[derive(Debug, Default, derive_more::Add, derive_more::Sum)]
struct Tally {
    facts: u64,
    epochs: u64,
    crashes: u64,
    partitions: u64,
    spoilt_disks: u64,
    /// By the nodes themselves.
    restarts: u64,
}

struct Run {
    site: Rc<Site>,
    history: Rc<History>,
    config: Config,
    tally: Tally,
}

impl Run {
    fn pick(&self, count: usize) -> usize {
        self.site.world.random() as usize % count
    }

    fn machines(&self) -> std::ops::Range<usize> {
        0..self.site.machines.len()
    }

    fn master(&self) -> Option<usize> {
        self.site.machine_of(self.site.charter.borrow().master_of(BROKER)?.1)
    }

    /// In bursts, so that faults find writes in flight, and idle logs too.
    async fn load(&self, duration: Duration) {
        let (site, end) = (&self.site, self.site.world.uptime() + duration);
        while site.world.uptime() < end {
            site.world.sleep(Duration::from_millis(self.pick(250) as u64)).await;
            for _ in 0..=self.pick(8) {
                for (machine, node) in
                    self.machines().filter_map(|machine| Some((machine, site.node(machine)?)))
                {
                    let history = self.history.clone();
                    site.machines[machine]
                        .life
                        .borrow()
                        .spawn(Box::pin(async move { history.act(&node.broker).await }));
                }
                site.world.sleep(Duration::from_micros(self.pick(700) as u64)).await;
            }
        }
    }

    fn crash(&mut self, machine: usize) {
        self.tally.crashes += 1;
        if self.config.flush == Flush::Sync && self.pick(2) == 0 {
            self.site.cut_power(machine)
        } else {
            self.site.kill(machine)
        }
    }

    fn heal(&self) {
        self.site.network.is_cut.iter().flatten().for_each(|is_cut| is_cut.set(false));
        for machine in self.machines() {
            self.site.machines[machine].life.borrow().set(State::Running);
            self.site.start(machine);
        }
    }

    async fn inflict(&mut self) {
        let (site, any) = (self.site.clone(), self.pick(self.site.machines.len()));
        let victim = self.master().filter(|_| self.pick(3) > 0).unwrap_or(any);
        let cut = |from: usize, to: usize| site.network.is_cut[from][to].set(from != to);
        let fault = self.pick(14);
        tracing::info!("fault {fault} on {victim} (other {any})");
        self.tally.partitions += u64::from(matches!(fault, 4..=6 | 10));
        match fault {
            0 | 1 => self.crash(victim),
            2 => self.machines().for_each(|machine| self.crash(machine)),
            3 => site.machines[victim].life.borrow().set(State::Paused),
            4 => self.isolate(victim),
            5 => self
                .machines()
                .for_each(|other| if any % 2 == 0 { cut(victim, other) } else { cut(other, victim) }),
            6 => [(victim, any), (any, victim)]
                .into_iter()
                .skip(self.pick(2))
                .for_each(|(from, to)| cut(from, to)),
            7 => site.network.reset_some(victim),
            8 | 9 => {
                let Some(node) = site.node(victim) else { return };
                let hand_over =
                    async move { drop(node.operate(Operation::HandOver, &format!("n{any}")).await) };
                site.machines[victim].life.borrow().spawn(Box::pin(hand_over));
            }
            10 => self.isolate_master_amid_a_change(any).await,
            _ => {
                self.spoil_disk(victim).await;
                if self.pick(2) == 0 {
                    // It is the first to come back from a crash of all.
                    let others =
                        self.machines().filter(|&it| it != victim && site.machines[it].kind == Replica);
                    others.take(1 + self.pick(2)).for_each(|other| self.crash(other));
                    site.start(victim);
                    self.load(seconds(2)).await;
                }
            }
        }
    }

    fn isolate(&self, machine: usize) {
        for (from, to) in
            self.machines().filter(|&other| other != machine).flat_map(|it| [(it, machine), (machine, it)])
        {
            self.site.network.is_cut[from][to].set(true);
        }
    }

    /// The motion to seat a `follower` again is carried, or not, when the master can no longer learn which.
    async fn isolate_master_amid_a_change(&mut self, follower: usize) {
        self.crash(follower);
        self.load(seconds(3)).await;
        self.heal();
        let give_up = self.site.world.uptime() + seconds(2);
        while self.site.motions_on_their_way.get() == 0 && self.site.world.uptime() < give_up {
            self.site.world.sleep(Duration::from_millis(5)).await;
        }
        self.master().into_iter().for_each(|master| self.isolate(master));
        self.load(seconds(4)).await;
    }

    /// Only one disk is ever spoilt at a time, and only while another replica has all that it has.
    async fn spoil_disk(&mut self, victim: usize) {
        if self.tally.spoilt_disks > 0 {
            self.settle().await;
            self.load(Duration::from_millis(300)).await;
        }
        let in_sync = self.site.charter.borrow().teams.get(BROKER).map_or(0, |team| team.in_sync.len());
        if in_sync < 2 || self.site.motions_on_their_way.get() > 0 {
            return;
        }
        self.crash(victim);
        self.tally.spoilt_disks += 1;
        self.history.has_damage.set(true);
        let (storage, logs) = (self.site.machines[victim].storage.borrow().clone(), self.logs(victim));
        // Near the end of a log, the least is there to give the damage away.
        let is_newest =
            |path: &&PathBuf| logs.keys().rfind(|other| other.parent() == path.parent()) == Some(path);
        let (is_near_end, how) = (self.pick(2) == 0, self.pick(4));
        let paths: Vec<_> = logs.keys().filter(|path| !is_near_end || is_newest(path)).collect();
        let Some(&path) = paths.get(self.pick(paths.len().max(1))) else { return };
        let at = logs[path].len()
            - 1
            - self.pick(logs[path].len().min(if is_near_end { 3000 } else { usize::MAX }));
        tracing::info!("spoiling {path:?} at {at} in way {how}");
        match how {
            0 => self.site.replace_disk(victim),
            1 => storage.damage(|other, bytes| {
                bytes.iter_mut().skip(at).take((other == path).into()).for_each(|byte| *byte ^= 4)
            }),
            _ => {
                // The end of a log is gone, with or without what was derived from it.
                let is_beside = |other: &std::path::Path| other.parent() == path.parent();
                let is_later =
                    |other: &std::path::Path| other.extension() == path.extension() && other > path;
                storage.remove(|other| {
                    is_beside(other) && (is_later(other) || (how == 2 && rig::is_derived(other)))
                });
                storage.damage(|other, bytes| {
                    bytes.iter_mut().skip(at).filter(|_| other == path).for_each(|byte| *byte = 0)
                });
            }
        }
    }

    /// The segments that have records.
    fn logs(&self, machine: usize) -> BTreeMap<PathBuf, Vec<u8>> {
        let storage = self.site.machines[machine].storage.borrow();
        let paths = storage.paths().into_iter().filter(|path| path.extension() == Some("log".as_ref()));
        paths
            .map(|path| (storage.read(&path), path))
            .filter(|(bytes, _)| bytes.len() > BLOCK)
            .map(|(bytes, path)| (path, bytes))
            .collect()
    }

    /// Heals everything, and returns the master once all replicas are in sync and equal.
    async fn settle(&self) -> usize {
        self.heal();
        let (site, give_up) = (&self.site, self.site.world.uptime() + RECOVERY);
        loop {
            site.world.sleep(Duration::from_millis(370)).await;
            let (charter, holders) = (site.charter.borrow().clone(), || {
                self.machines().filter(|&it| site.machines[it].kind != Witness)
            });
            let replicas =
                site.machines.iter().filter(|it| it.kind == Replica).map(|it| it.id.get()).collect();
            let master = self
                .master()
                .filter(|&master| site.node(master).is_some_and(|node| node.broker.is_in_office()));
            let is_whole = charter.teams.get(BROKER).is_some_and(|team| team.in_sync == replicas);
            let is_equal = |master| {
                holders().all(|machine| machine == master || self.logs(machine) == self.logs(master))
            };
            match master
                .filter(|&master| is_whole && site.motions_on_their_way.get() == 0 && is_equal(master))
            {
                Some(master) => return master,
                None => assert!(
                    site.world.uptime() < give_up,
                    "no recovery: master {master:?}, {:?}",
                    charter.teams
                ),
            }
        }
    }

    async fn play(&mut self) {
        self.heal();
        for _ in 0..FAULTS {
            self.load(Duration::from_millis([5, 200, 1000, 3000][self.pick(4)])).await;
            if self.pick(5) < 3 {
                self.heal();
                self.load(Duration::from_millis([0, 100, 1500][self.pick(3)])).await;
            }
            self.inflict().await;
        }
        self.load(seconds(1)).await;
        self.settle().await;
        let before = self.history.facts();
        for _ in 0..20 {
            if self.history.facts() == before {
                self.load(seconds(1)).await;
            }
        }
        assert!(self.history.facts() > before, "no progress");
        // Timers fire meanwhile, also those that have been put off for damage.
        self.site.world.sleep(seconds(if self.tally.spoilt_disks > 0 { 15 } else { 5 })).await;
        let (master, (checked, is_checked)) = (self.settle().await, oneshot::channel());
        let (node, history, expires) =
            (self.site.node(master).unwrap(), self.history.clone(), self.config.retention.size.is_some());
        self.site.machines[master].life.borrow().spawn(Box::pin(async move {
            history.check(&node.broker, expires).await;
            checked.send(()).unwrap();
        }));
        is_checked.await.unwrap();
    }
}

fn run(seed: u64, broken: Option<Promise>) -> Tally {
    let world = World::new(seed);
    let retention =
        Retention { size: seed.is_multiple_of(3).then_some(100 << 10), ..rig::config().retention };
    let flush = if seed % 7 == 1 { Flush::Async } else { Flush::Sync };
    let config = Config { is_replica: true, flush, retention, ..rig::config() };
    let site = Site::new(&world, LAYOUTS[seed as usize % LAYOUTS.len()], config.clone());
    site.machines.iter().for_each(|machine| machine.storage.borrow().breaks.set(broken));
    let mut run = Run { site, history: Rc::default(), config, tally: Tally::default() };
    world.run(run.play());
    run.machines().for_each(|machine| run.site.kill(machine));
    world.run(world.sleep(seconds(4)));
    let (epochs, restarts) = (run.site.charter.borrow().teams[BROKER].epoch, run.site.restarts.get());
    Tally { facts: run.history.facts(), epochs, restarts, ..run.tally }
}

#[test]
fn nothing_acknowledged_is_lost_in_a_failover() {
    if std::env::var_os("PINTLE_TRACE").is_some() {
        tracing_subscriber::fmt().without_time().init();
    }
    let mut failed = Vec::new();
    let run = |seed| catch_unwind(|| run(seed, None)).map_err(|_| failed.push(seed)).ok();
    let tally: Tally = crate::world::seeds(0..40).filter_map(run).sum();
    println!("{tally:?}");
    assert_eq!(failed, [0; 0], "these seeds failed");
    assert!(tally.epochs > 0 && tally.facts > 0);
}

#[test]
fn replicas_that_confirm_what_is_not_durable_are_caught() {
    assert!((0..20).any(|seed| catch_unwind(|| run(seed, Some(Promise::WriteThrough))).is_err()));
}
