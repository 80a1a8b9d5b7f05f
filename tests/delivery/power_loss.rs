//! Clients of every kind at work while the power fails, the process is killed, and the disk fails or fills up.
//! Each answer that they get is a fact, and every later start must agree with all the facts.
//!
//! `PINTLE_SEEDS=0..100000 cargo test --release --test delivery nothing_acknowledged` runs more seeds.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::panic::catch_unwind;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{join, join_all};
use pintle::broker::{
    Backoff, Config, Failure, GroupSettings, Outcome, Policy, Pop, Principal, Reason, TopicSettings,
};
use pintle::runtime::{Host, Millis};
use pintle::store::Flush;

use crate::disk::Promise;
use crate::rig::{self, GROUP, Got, RETRIES, Rig};
use crate::transactions::{beginning, verdict};
use crate::world::World;

const QUEUES: u32 = 2;
/// Plain, timed and transactional messages; de-duplicated ones; and popped ones.
const TOPICS: [&str; 3] = ["M", "D", "T"];
const LIVES: usize = 4;
const LONGEST_LIFE: Duration = Duration::from_millis(700);
/// Long enough that every message is seen by an audit before it can expire.
const RETENTION: Millis = 1000;
const ASYNC_MAY_LOSE: Duration = Duration::from_millis(500);

type Place = (&'static str, u32, u64);

#[derive(Clone, Debug)]
enum Fact {
    Stored(Place, String),
    Scheduled(String),
    Begun(String),
    Decided(String, Outcome),
    SentBack(String),
    Committed(u32, u64),
    Leased(String, Millis),
    Released(String),
    Created(String),
}

/// What one run of a seed has met with, so that the test can tell that it tests something.
#[derive(Debug, Default, derive_more::Add, derive_more::Sum)]
struct Tally {
    facts: usize,
    power_cuts: usize,
    kills: usize,
    crashes_in_recovery: usize,
    disk_failures: usize,
    refusals: usize,
    expired: usize,
    segments_deleted: usize,
}

struct Run {
    world: Rc<World>,
    config: Config,
    /// Transactions and resends keep their segments for two minutes, so runs without them delete far more.
    claims_keys: bool,
    facts: RefCell<Vec<(Duration, Fact)>>,
    /// Facts that a power cut was allowed to undo.
    doubted: RefCell<Vec<(Duration, Fact)>>,
    /// The uptime at which each message was first offered, and the time before which it must not appear.
    offered: RefCell<BTreeMap<String, (Duration, Millis)>>,
    refused: RefCell<BTreeSet<String>>,
    /// What was asked for, whether or not it was answered.
    asked_to: RefCell<BTreeSet<(&'static str, String)>>,
    resent: Cell<u64>,
    tally: RefCell<Tally>,
}

/// A body is a name, and filling after a space.
fn name_of(got: &Got) -> String {
    got.body.split(' ').next().unwrap().into()
}

impl Run {
    fn below(&self, limit: u64) -> u64 {
        self.world.random() % limit
    }

    fn note(&self, fact: Fact) {
        self.facts.borrow_mut().push((self.world.uptime(), fact));
    }

    fn new_name(&self, not_before: Millis) -> String {
        let name = format!("m{}", self.offered.borrow().len());
        self.offered.borrow_mut().insert(name.clone(), (self.world.uptime(), not_before));
        name
    }

    fn note_refusal(&self, name: String, reason: Reason) {
        assert_eq!(reason, Reason::Unavailable);
        self.refused.borrow_mut().insert(name);
    }

    async fn send(&self, rig: &Rig, topic: &'static str) {
        let (queue, names) = (
            self.below(QUEUES.into()) as u32,
            (0..=self.below(4) / 3).map(|_| self.new_name(0)).collect::<Vec<_>>(),
        );
        let len = if self.below(60) == 0 { 70_000 } else { [40, 40, 700, 5000][self.below(4) as usize] };
        let bodies: Vec<_> = names.iter().map(|name| format!("{name} {}", "x".repeat(len))).collect();
        match rig
            .offering(topic, queue, &bodies.iter().map(|body| (&**body, &[][..])).collect::<Vec<_>>())
            .await
        {
            Ok(sent) => {
                let first = names[0].clone();
                (sent.first_offset..)
                    .zip(names)
                    .for_each(|(offset, name)| self.note(Fact::Stored((topic, queue, offset), name)));
                if self.below(8) == 0
                    && rig
                        .core()
                        .send_back((&Principal::Unrestricted, GROUP), sent.positions[0], Failure::default())
                        .await
                        .is_ok()
                {
                    self.note(Fact::SentBack(first));
                }
            }
            Err(reason) => names.into_iter().for_each(|name| self.note_refusal(name, reason)),
        }
    }

    /// Goes on with the same key until that is answered, and now and then beyond.
    async fn resend(&self, rig: &Rig) {
        let name = format!("d{}", self.resent.get());
        self.offered.borrow_mut().entry(name.clone()).or_insert((self.world.uptime(), 0));
        if let Ok(sent) =
            rig.offering("D", self.below(QUEUES.into()) as u32, &[(&name, &[("UNIQ_KEY", &name)])]).await
        {
            self.note(Fact::Stored(("D", sent.queue, sent.first_offset), name));
            self.resent.update(|number| number + self.below(3).min(1));
        }
    }

    async fn schedule(&self, rig: &Rig) {
        let due = self.world.now() + 1 + [self.below(300), self.below(5000)][self.below(2) as usize];
        let name = self.new_name(due);
        match rig
            .offering(
                "M",
                self.below(QUEUES.into()) as u32,
                &[(&name, &[("TIMER_DELIVER_MS", &due.to_string())])],
            )
            .await
        {
            Ok(_) => self.note(Fact::Scheduled(name)),
            Err(reason) => self.note_refusal(name, reason),
        }
    }

    async fn begin(&self, rig: &Rig) {
        let name = self.new_name(0);
        self.asked_to.borrow_mut().insert(("begin", name.clone()));
        match beginning(rig, "M", self.below(QUEUES.into()) as u32, &name).await {
            Ok(_) => self.note(Fact::Begun(name)),
            Err(reason) => self.note_refusal(name, reason),
        }
    }

    /// Of any transaction, decided or not, and so often of one from long ago.
    async fn decide(&self, rig: &Rig) {
        let begun: Vec<_> = self
            .facts
            .borrow()
            .iter()
            .filter_map(|it| if let Fact::Begun(id) = &it.1 { Some(id.clone()) } else { None })
            .collect();
        let Some(id) = begun.get(self.below(begun.len().max(1) as u64) as usize) else { return };
        let (verb, outcome) =
            [("commit", Outcome::Committed), ("roll back", Outcome::RolledBack)][self.below(2) as usize];
        self.asked_to.borrow_mut().insert((verb, id.clone()));
        if rig.core().decide(verdict(outcome, id, Default::default())).await.is_ok() {
            self.note(Fact::Decided(id.clone(), outcome));
        }
    }

    async fn pull_and_commit(&self, rig: &Rig) {
        let (reader, queue) = (rig.stranger(), self.below(QUEUES.into()) as u32);
        let from = reader.core.stored_offset(GROUP, "M", queue).await.unwrap().unwrap_or(0);
        let (_, next, got) = reader.pulling(reader.request_all(GROUP, "M", queue, from)).await;
        got.iter().for_each(|got| self.note(Fact::Stored(("M", queue, got.offset), name_of(got))));
        if reader.core.commit_offset(reader.link, (GROUP, "M", queue), next, true).await.is_ok() {
            self.note(Fact::Committed(queue, next));
        }
    }

    async fn pop(&self, rig: &Rig, max_messages: usize) -> Vec<Got> {
        let (popper, invisible) = (rig.stranger(), 100 + self.below(3000));
        let popped = popper.popping(Pop { invisible, ..popper.claim("*", max_messages) }).await;
        for got in &popped {
            for (_, fact) in self.facts.borrow().iter() {
                match fact {
                    Fact::Leased(name, until) if *name == name_of(got) => {
                        assert!(got.token > *until, "{name} is lent twice")
                    }
                    Fact::Released(name) => assert!(*name != name_of(got), "{name} came back after its ack"),
                    _ => {}
                }
            }
            self.note(Fact::Leased(name_of(got), got.token + invisible));
        }
        for got in popped.iter().filter(|_| self.below(3) > 0) {
            self.asked_to.borrow_mut().insert(("release", name_of(got)));
            if popper.acknowledging(got).await.is_ok() {
                self.note(Fact::Released(name_of(got)));
            }
        }
        popped
    }

    async fn create(&self, rig: &Rig) {
        let name = format!("topic{}", self.below(1000));
        rig.core().put_topic(&name, TopicSettings::with_queues(1), Policy::default()).await.unwrap();
        self.note(Fact::Created(name));
    }

    async fn work(&self, rig: &Rig, client: usize) {
        loop {
            // Bursts make writes overlap, and rests let marks and deletions come first.
            self.world.sleep(Duration::from_millis(self.below(2) * self.below(200))).await;
            match (client, self.below(10)) {
                (0, 5..) | (1.., 5 | 6) if !self.claims_keys => self.send(rig, "T").await,
                (0, ..5) => self.pull_and_commit(rig).await,
                (0, _) => self.resend(rig).await,
                (_, ..2) => self.send(rig, "M").await,
                (_, 2..4) => self.send(rig, "T").await,
                (_, 4) => self.schedule(rig).await,
                (_, 5) => self.begin(rig).await,
                (_, 6) => self.decide(rig).await,
                (_, 7 | 8) => drop(self.pop(rig, 2).await),
                _ => self.create(rig).await,
            }
        }
    }

    async fn fill_the_disk_for_a_while(&self) {
        let storage = &self.world.storage;
        self.world.sleep(Duration::from_millis(self.below(2000))).await;
        storage.foreign.set(storage.total.get() - storage.used() - self.below(2) * self.below(400_000));
        self.world.sleep(Duration::from_millis(self.below(400))).await;
        storage.foreign.set(0);
    }

    /// Plans a crash, at a step of the disk or at a time, and returns whether it has come.
    fn doom(&self, steps: u64) -> impl Fn() -> bool {
        let (storage, time) = (
            &self.world.storage,
            self.world.uptime()
                + LONGEST_LIFE.mul_f64(self.below(1000).max(self.below(1000)) as f64 / 1000.0),
        );
        let step = storage.steps.get() + self.below(steps);
        storage.fails_at.set(if self.below(6) == 0 {
            storage.steps.get() + self.below(steps.min(2000))
        } else {
            u64::MAX
        });
        move || storage.steps.get() >= step || self.world.uptime() >= time || rig::failure().is_some()
    }

    fn crash(&self) {
        let (storage, mut tally) = (&self.world.storage, self.tally.borrow_mut());
        if let Some(failure) = rig::failure() {
            assert!(failure.contains("Input/output error"), "{failure}");
            tally.disk_failures += 1;
        }
        self.world.crash();
        storage.fails_at.set(u64::MAX);
        if self.below(4) == 0 {
            tally.kills += 1;
        } else {
            let kept_in_ten = [0, 1, 5, 9, 10][self.below(5) as usize];
            storage.lose_power(|| self.below(10) < kept_in_ten);
            tally.power_cuts += 1;
            if self.config.flush == Flush::Async {
                let is_recent =
                    |(time, _): &mut (Duration, Fact)| *time + ASYNC_MAY_LOSE >= self.world.uptime();
                self.doubted.borrow_mut().extend(self.facts.borrow_mut().extract_if(.., is_recent));
            }
        }
        if self.below(5) == 0 {
            storage.remove(|path| rig::is_derived(path) && self.below(4) > 0);
        }
        self.world.epoch.update(|epoch| epoch + self.below(2) * self.below(300));
    }

    /// Starts the broker, crashing it on the way now and then.
    fn recover(&self) -> Rig {
        loop {
            let cores = 1 + self.below(3).min(1) as usize;
            let started = if self.below(4) == 0 {
                Rig::try_start(self.world.clone(), self.config.clone(), cores, self.doom(300))
            } else {
                Rig::try_start(self.world.clone(), self.config.clone(), cores, || false)
            };
            match started.filter(|_| rig::failure().is_none()) {
                Some(rig) => {
                    self.world.storage.fails_at.set(u64::MAX);
                    return rig;
                }
                None => self.crash(),
            }
            self.tally.borrow_mut().crashes_in_recovery += 1;
        }
    }

    /// Reads everything, and holds it against the facts.
    fn audit(&self, rig: &Rig) {
        let (mut present, mut bounds) = (BTreeMap::new(), BTreeMap::new());
        for (topic, queue) in
            TOPICS.into_iter().flat_map(|topic| (0..QUEUES).map(move |queue| (topic, queue)))
        {
            for got in rig.contents_of(topic, queue) {
                assert!(
                    got.stored_at >= self.offered.borrow()[&name_of(&got)].1,
                    "{} is early",
                    name_of(&got)
                );
                present.insert((topic, queue, got.offset), name_of(&got));
            }
            bounds.insert((topic, queue), rig.run(rig.core().bounds(topic, queue)).unwrap());
        }
        // A message that has expired since was not undone, and can no longer be seen.
        let has_expired = |(_, fact): &(Duration, Fact)| matches!(fact, Fact::Stored((topic, queue, offset), _) if *offset < bounds[&(*topic, *queue)].start);
        self.facts.borrow_mut().extend(self.doubted.take().into_iter().filter(has_expired));
        let (known, mut places, mut names, mut verdicts) =
            (self.facts.borrow().clone(), BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
        let stored = known.iter().filter_map(|(_, fact)| {
            if let Fact::Stored(place, name) = fact { Some((place, name)) } else { None }
        });
        for (place @ &(topic, queue, offset), name) in stored.chain(&present) {
            let is_first = !names.contains_key(place);
            assert_eq!(names.entry(*place).or_insert(name), &name, "{place:?} has held two messages");
            assert_eq!(places.entry(name).or_insert(place), &place, "{name} is stored twice");
            assert!(!self.refused.borrow().contains(name), "{name} was refused");
            if offset < bounds[&(topic, queue)].start {
                let age = self.world.uptime() - self.offered.borrow()[name].0;
                assert!(age.as_millis() >= RETENTION.into(), "{name} expired after {age:?}");
            } else {
                assert!(present.contains_key(place), "{name} is lost from {place:?}");
            }
            if is_first && present.get(place).is_some_and(|it| std::ptr::eq(it, name)) {
                self.note(Fact::Stored(*place, name.clone()));
            }
        }
        let was_asked = |verb, name: &String| self.asked_to.borrow().contains(&(verb, name.clone()));
        let open: BTreeSet<_> =
            rig.run(rig.core().open_transactions()).unwrap().0.into_iter().map(|it| it.id).collect();
        for name in places.keys().filter(|name| was_asked("begin", name)) {
            assert!(was_asked("commit", name) && !open.contains(*name), "{name} was delivered uncommitted");
        }
        for (_, fact) in &known {
            let holds = match fact {
                Fact::Begun(id) => open.contains(id) || places.contains_key(id) || was_asked("roll back", id),
                Fact::Decided(id, outcome) => {
                    let is_final = *verdicts.entry(id).or_insert(outcome) == outcome && !open.contains(id);
                    is_final && places.contains_key(id) == (*outcome == Outcome::Committed)
                }
                &Fact::Committed(queue, offset) => {
                    rig.run(rig.core().stored_offset(GROUP, "M", queue)).unwrap() >= Some(offset)
                }
                Fact::Created(topic) => rig.core().route(topic).is_some(),
                _ => true,
            };
            assert!(holds, "{fact:?} no longer holds");
        }
        self.tally.borrow_mut().expired = bounds.values().map(|bounds| bounds.start as usize).sum();
    }

    fn await_the_end_of_the_first_claims(&self, rig: &Rig) {
        // Every timer must be seen before it expires.
        for _ in 0..10 {
            rig.wait(LONGEST_LIFE);
            self.audit(rig);
        }
        rig.wait(Duration::from_secs(120) - self.world.uptime());
        self.resent.update(|number| number + 1);
    }

    /// Lets all that waits come due, and checks that it comes.
    fn finish(&self) {
        self.crash();
        self.world.epoch.update(|epoch| epoch + 10_000);
        // With no fault, since a failure to rebuild an index puts its timers off.
        let rig = &Rig::start(self.world.clone(), self.config.clone());
        rig.wait(Duration::from_millis(150));
        self.audit(rig);
        let retried: BTreeSet<_> = rig.contents(RETRIES).iter().map(name_of).collect();
        let (facts, mut popped) = (self.facts.borrow().clone(), BTreeSet::new());
        while let some = rig.run(self.pop(rig, 1000))
            && some.iter().filter(|got| popped.insert(name_of(got))).count() > 0
        {}
        let stored: BTreeSet<_> = facts
            .iter()
            .filter_map(|(_, fact)| if let Fact::Stored(_, name) = fact { Some(name) } else { None })
            .collect();
        for (_, fact) in &facts {
            let holds = match fact {
                Fact::Scheduled(name) => stored.contains(name),
                Fact::SentBack(name) => retried.contains(name),
                Fact::Leased(name, _) => {
                    popped.contains(name) || self.asked_to.borrow().contains(&("release", name.clone()))
                }
                _ => true,
            };
            assert!(holds, "{fact:?} came to nothing");
        }
    }
}

fn run(seed: u64, broken: Option<Promise>) -> Tally {
    rig::FAILURE.take();
    let (world, mut config) = (World::new(seed), rig::config());
    // So small a disk makes segments of about 50 KB.
    world.storage.total.set(6 << 20);
    world.storage.breaks.set(broken);
    (config.flush, config.retention.age) =
        (if seed.is_multiple_of(3) { Flush::Async } else { Flush::Sync }, RETENTION);
    let (facts, doubted, offered, refused, asked_to, resent, tally) = Default::default();
    let run = Run {
        world: world.clone(),
        config,
        claims_keys: seed.is_multiple_of(2),
        facts,
        doubted,
        offered,
        refused,
        asked_to,
        resent,
        tally,
    };

    let mut rig = run.recover();
    for (topic, dedup_window) in TOPICS.into_iter().zip([None, Some(60_000), None]) {
        let policy = Policy { dedup_window, ..Policy::default() };
        rig.run(rig.core().put_topic(topic, TopicSettings::with_queues(QUEUES), policy)).unwrap();
    }
    rig.set_group(GroupSettings {
        retry_limit: 1000,
        backoff: Backoff::Steps(vec![run.below(2000)]),
        ..GroupSettings::default()
    });
    for life in 0..LIVES {
        if life == LIVES - 2 && seed.is_multiple_of(32) {
            run.await_the_end_of_the_first_claims(&rig);
        }
        let clients = join_all((0..3).map(|client| run.work(&rig, client)));
        world.run_unless(
            join(clients, run.fill_the_disk_for_a_while()),
            run.doom([600, 20_000][run.below(3).min(1) as usize]),
        );
        run.crash();
        rig = run.recover();
        world.storage.foreign.set(0);
        run.audit(&rig);
    }
    run.finish();
    let first_segment = |shard| {
        world
            .storage
            .paths()
            .iter()
            .filter(|path| path.starts_with(shard))
            .find_map(|path| path.file_stem()?.to_str()?.parse().ok())
    };
    let (facts, refusals) = (run.facts.borrow().len(), run.refused.borrow().len());
    world.crash();
    Tally { facts, refusals, segments_deleted: first_segment("data/shard-000").unwrap(), ..run.tally.take() }
}

#[test]
fn nothing_acknowledged_is_lost() {
    let mut failed = Vec::new();
    let run = |seed| catch_unwind(|| run(seed, None)).map_err(|_| failed.push(seed)).ok();
    let tally: Tally = crate::world::seeds(0..60).filter_map(run).sum();
    println!("{tally:?}");
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    let Tally {
        facts,
        power_cuts,
        kills,
        crashes_in_recovery,
        disk_failures,
        refusals,
        expired,
        segments_deleted,
    } = tally;
    let counts =
        [facts, power_cuts, kills, crashes_in_recovery, disk_failures, refusals, expired, segments_deleted];
    assert!(crate::world::seeds(0..60) != (0..60) || counts.iter().all(|&count| count >= 5));
}

#[test]
fn what_a_killed_start_left_unflushed_is_not_relied_on() {
    for steps in 0..150 {
        let world = World::new(1);
        Rig::try_start(world.clone(), rig::config(), 1, || world.storage.steps.get() >= steps);
        world.crash();
        Rig::try_start(world.clone(), rig::config(), 1, || false).unwrap().create("T", 1);
        world.crash();
        world.storage.lose_power(|| false);
        assert!(Rig::start(world, rig::config()).core().route("T").is_some(), "{steps}");
    }
}

#[test]
fn a_missing_flush_is_caught() {
    for promise in [Promise::FileFlush, Promise::DirectoryFlush, Promise::WriteThrough] {
        assert!((0..20).any(|seed| catch_unwind(|| run(seed, Some(promise))).is_err()), "{promise:?}");
    }
}
