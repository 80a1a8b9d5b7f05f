//! The store on the real disk, with tiny segments and caches, held to a simple model.

mod common;

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use common::{files, scratch};
use pintle::runtime::cores::{self, Cpus};
use pintle::runtime::{DirectDisk, Machine};
use pintle::store::message::Message;
use pintle::store::{self, Cache, Error, Flush, Folder, Layout, Position, QueueKey, Settings, TopicId};
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
struct Notes(Vec<u64>);

impl store::Ledger for Notes {
    type Change = u64;

    fn apply(&mut self, note: u64) {
        self.0.push(note);
    }
}

type Store = store::Store<Notes>;

/// Opens the store for `work`, and then abandons it as a killed process would.
fn with_store<T: Send + 'static>(
    directory: &Path,
    flush: Flush,
    work: impl AsyncFnOnce(&Store) -> T + Send + 'static,
) -> Result<T, Error> {
    let directory = directory.to_owned();
    let run = async move || {
        let roots =
            [Folder::new(Rc::new(DirectDisk::new(&directory.join("probe")).await.unwrap()), &directory)];
        let layout = Layout::open(&roots, &Machine, 1, &[false]).await?;
        let settings = Settings {
            is_replica: false,
            flush,
            segment_capacity: 64 << 10,
            tail_memory: 0,
            index_memory: 1 << 20,
            reserve: 0,
        };
        let cache = Rc::new(Cache::new(128 << 10, 256));
        let store = Rc::new(Store::open(Rc::new(Machine), (&roots, &layout), 0, cache, settings).await?);
        store.start(|error| panic!("{error}"));
        Ok(work(&store).await)
    };
    cores::start(Cpus::allowed().as_slice()[0], run).unwrap().join().unwrap()
}

fn key(queue: u32) -> QueueKey {
    QueueKey { topic: TopicId(queue % 3), queue }
}

fn append(store: &Store, queue: u32, bodies: &[Vec<u8>]) -> store::Appended {
    let messages: Vec<_> = bodies.iter().map(|body| Message { body, ..Message::default() }).collect();
    store.append(key(queue), &messages)
}

async fn read(store: &Store, queue: u32, from: u64) -> Result<Vec<Vec<u8>>, Error> {
    let mut bodies = Vec::new();
    loop {
        let entries = store.locate(key(queue), from + bodies.len() as u64, 50).await?;
        if entries.is_empty() {
            return Ok(bodies);
        }
        store.load(&entries, |stored| bodies.push(stored.message().body.to_vec())).await?;
    }
}

#[derive(Default)]
struct Model {
    queues: BTreeMap<u32, Vec<Vec<u8>>>,
    notes: Vec<u64>,
}

impl Model {
    async fn assert_equals(&self, store: &Store, random: &mut fastrand::Rng) {
        assert_eq!(store.ledger().0, self.notes);
        for (&queue, bodies) in &self.queues {
            assert_eq!(store.bounds(key(queue)), 0..bodies.len() as u64);
            let from = if random.bool() { 0 } else { random.usize(..bodies.len()) };
            assert!(
                read(store, queue, from as u64).await.unwrap() == bodies[from..],
                "queue {queue} from {from}"
            );
        }
    }

    async fn grow(&mut self, store: &Store, random: &mut fastrand::Rng) {
        for _ in 0..random.usize(..600) {
            // A few busy queues, and many that appear in a segment only now and then.
            let queue = if random.bool() { random.u32(..3) } else { random.u32(..60) };
            let max_len = if random.u8(..100) == 0 { 200_000 } else { 900 };
            let bodies: Vec<_> =
                (0..random.usize(1..4)).map(|_| vec![random.u8(..); random.usize(1..max_len)]).collect();
            let stored = self.queues.entry(queue).or_default();
            assert_eq!(append(store, queue, &bodies).first_offset, stored.len() as u64);
            stored.extend(bodies);
            if random.u8(..10) == 0 {
                self.notes.push(random.u64(..));
                store.change(*self.notes.last().unwrap());
                store.commit().await;
            }
        }
        store.commit().await;
    }
}

fn overwrite(file: &Path, at: usize, bytes: &[u8]) {
    std::fs::File::options().write(true).open(file).unwrap().write_all_at(bytes, at as u64).unwrap();
}

#[test]
fn whatever_befalls_derived_files_the_store_equals_its_model() {
    for seed in 0..4 {
        let (data, mut model, mut random) = (scratch(), Model::default(), fastrand::Rng::with_seed(seed));
        for _ in 0..5 {
            let (flush, mut inner) = (if random.bool() { Flush::Sync } else { Flush::Async }, random.fork());
            let run = async move |store: &Store| {
                model.assert_equals(store, &mut inner).await;
                model.grow(store, &mut inner).await;
                model.assert_equals(store, &mut inner).await;
                store.settle().await;
                model
            };
            model = with_store(data.path(), flush, run).unwrap();
            for file in [files(data.path(), ".index"), files(data.path(), "checkpoint")].concat() {
                match random.u8(..6) {
                    0 => std::fs::remove_file(file).unwrap(),
                    1 => overwrite(&file, random.usize(..4000), b"damage"),
                    2 => std::fs::write(file, "").unwrap(),
                    _ => {}
                }
            }
        }
    }
}

#[test]
fn messages_stay_hidden_until_they_are_committed() {
    let run = async |store: &Store| {
        let arrival = store.watch(key(0));
        append(store, 0, &[vec![1]]);
        assert_eq!((store.bounds(key(0)), read(store, 0, 0).await.unwrap().len()), (0..0, 0));
        arrival.await;
        read(store, 0, 0).await.unwrap()
    };
    assert_eq!(with_store(scratch().path(), Flush::Sync, run).unwrap(), [[1]]);
}

#[test]
fn an_index_with_many_pages_finds_every_queue() {
    let data = scratch();
    let directory = data.path().to_owned();
    let run = async move || {
        let roots =
            [Folder::new(Rc::new(DirectDisk::new(&directory.join("probe")).await.unwrap()), &directory)];
        let (layout, cache) =
            (Layout::open(&roots, &Machine, 1, &[false]).await.unwrap(), Rc::new(Cache::new(1 << 20, 256)));
        let store =
            Store::open(Rc::new(Machine), (&roots, &layout), 0, cache, Settings::new(Flush::Sync, 64 << 20));
        let store = Rc::new(store.await.unwrap());
        store.start(|error| panic!("{error}"));
        let bodies = |queue: u32| vec![queue.to_le_bytes().to_vec(); if queue == 7 { 3000 } else { 2 }];
        (0..3000).for_each(|queue| drop(append(&store, queue, &bodies(queue))));
        store.settle().await;
        for queue in 0..3000 {
            assert!(read(&store, queue, 0).await.unwrap() == bodies(queue), "queue {queue}");
        }
    };
    cores::start(Cpus::allowed().as_slice()[0], run).unwrap().join().unwrap();
}

/// Three commits with no mark after the last: one message, one message, and a batch of two.
fn unmarked_log(directory: &Path) -> (PathBuf, Vec<Position>) {
    let run = async |store: &Store| {
        let mut positions = Vec::new();
        for bodies in [&[vec![1; 700]][..], &[vec![2; 700]], &[vec![3; 700], vec![4; 700]]] {
            positions.extend(append(store, 0, bodies).positions);
            store.commit().await;
        }
        positions
    };
    let positions = with_store(directory, Flush::Sync, run).unwrap();
    let log = files(directory, ".log").remove(0);
    // The idle mark would have come here, had the store been left running.
    overwrite(&log, positions[3].offset() + 803 + 16, &[0; 16]);
    (log, positions)
}

fn first_bytes(directory: &Path) -> Result<Vec<u8>, Error> {
    let bodies = with_store(directory, Flush::Sync, async |store| read(store, 0, 0).await)??;
    Ok(bodies.iter().map(|body| body[0]).collect())
}

#[test]
fn a_torn_last_commit_is_cut_with_its_whole_batch_and_never_comes_back() {
    let data = scratch();
    let (log, positions) = unmarked_log(data.path());
    overwrite(&log, positions[3].offset() + 100, &[0; 512]);
    assert_eq!(first_bytes(data.path()).unwrap(), [1, 2]);

    let run = async |store: &Store| {
        let offset = append(store, 0, &[vec![5; 700]]).first_offset;
        store.settle().await;
        offset
    };
    assert_eq!(with_store(data.path(), Flush::Sync, run).unwrap(), 2);
    std::fs::remove_file(&files(data.path(), "checkpoint")[0]).unwrap();
    assert_eq!(first_bytes(data.path()).unwrap(), [1, 2, 5]);
}

#[test]
fn damage_before_a_mark_is_refused_and_nothing_is_cut() {
    let data = scratch();
    let (log, positions) = unmarked_log(data.path());
    let (sound, place) = (std::fs::read(&log).unwrap(), positions[1].offset());
    overwrite(&log, place + 200, b"rot");
    let Err(Error::Damaged { path, at, .. }) = first_bytes(data.path()) else { panic!("it opened") };
    assert_eq!((&path, at), (&log, place));

    overwrite(&log, place + 200, &sound[place + 200..][..3]);
    assert_eq!(first_bytes(data.path()).unwrap(), [1, 2, 3, 4]);
}

#[test]
fn damage_behind_a_checkpoint_is_never_served() {
    let data = scratch();
    let (log, positions) = unmarked_log(data.path());
    first_bytes(data.path()).unwrap();
    overwrite(&log, positions[2].offset() + 200, b"rot");
    let Err(Error::Damaged { path, at, .. }) = first_bytes(data.path()) else { panic!("it was served") };
    assert_eq!((path, at), (log, positions[2].offset()));
}

#[test]
fn missing_and_foreign_files_are_refused() {
    let (data, other) = (scratch(), scratch());
    let ((log, _), (foreign, _)) = (unmarked_log(data.path()), unmarked_log(other.path()));
    first_bytes(data.path()).unwrap();
    for needed in [&log, &data.path().join("manifest")] {
        let aside = other.path().join("aside");
        std::fs::rename(needed, &aside).unwrap();
        assert!(matches!(first_bytes(data.path()), Err(Error::Missing(path)) if path == *needed));
        std::fs::rename(aside, needed).unwrap();
    }
    assert_eq!(first_bytes(data.path()).unwrap(), [1, 2, 3, 4]);
    std::fs::copy(foreign, &log).unwrap();
    assert!(matches!(first_bytes(data.path()), Err(Error::Foreign(path)) if path == log));
}
