//! Appending and finding messages on the real store. Only the processor's part is timed: the disk
//! catches up between rounds.

use std::rc::Rc;
use std::time::{Duration, Instant};

use pintle::runtime::cores::{self, Cpus};
use pintle::runtime::{DirectDisk, Machine};
use pintle::store::message::Message;
use pintle::store::properties::Properties;
use pintle::store::{self, Cache, Flush, Folder, Layout, QueueKey, Settings, Store, TopicId};

const ROUNDS: u32 = 1000;
const PER_ROUND: u32 = 400;

#[derive(Default, serde::Serialize, serde::Deserialize)]
struct NoLedger;

impl store::Ledger for NoLedger {
    type Change = ();

    fn apply(&mut self, (): ()) {}
}

fn main() {
    println!("body     queues   append   find 32 entries: open segment, sealed segments");
    for (size, queues) in [(128, 16), (1024, 16), (128, 10_000)] {
        cores::start(Cpus::allowed().as_slice()[0], move || measure(size, queues)).unwrap().join().unwrap();
    }
}

async fn measure(size: usize, queues: u32) {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let disk = DirectDisk::new(&directory.path().join("probe")).await.unwrap();
    let roots = [Folder::new(Rc::new(disk), directory.path())];
    let (layout, cache) =
        (Layout::open(&roots, &Machine, 1, &[false]).await.unwrap(), Rc::new(Cache::new(64 << 20, 256)));
    let settings = Settings::new(Flush::Async, 128 << 20);
    let store = Rc::new(
        Store::<NoLedger>::open(Rc::new(Machine), (&roots, &layout), 0, cache, settings).await.unwrap(),
    );
    store.start(|error| panic!("{error}"));

    let key = |turn: u32| QueueKey { topic: TopicId(0), queue: turn % queues };
    let properties =
        Properties(b"UNIQ_KEY\x017F0000011F2018B4AAC2093A5C3D0001\x02WAIT\x01true\x02TAGS\x01paid\x02");
    let body = vec![7; size];
    let message = [Message { topic: b"orders", body: &body, properties, ..Message::default() }];
    let append = median(async |round| {
        store.commit().await;
        let start = Instant::now();
        (round * PER_ROUND..)
            .take(PER_ROUND as usize)
            .for_each(|turn| drop(store.append(key(turn), &message)));
        start.elapsed() / PER_ROUND
    });
    let append = append.await;
    store.commit().await;

    let find = async |offset: &dyn Fn(u64) -> u64| {
        median(async |turn| {
            let (offset, start) = (offset(store.bounds(key(turn)).end), Instant::now());
            assert!(!store.locate(key(turn), offset, 32).await.unwrap().is_empty());
            start.elapsed()
        })
        .await
    };
    let (open, sealed) =
        (find(&|end| end - end.min(320) / 10).await, find(&|end| fastrand::u64(..end / 4)).await);
    println!("{size:>4} B {queues:>8} {append:>8?} {open:>12?} {sealed:>12?}");
    store.settle().await;
}

async fn median(mut round: impl AsyncFnMut(u32) -> Duration) -> Duration {
    let mut times = Vec::new();
    for number in 0..ROUNDS {
        times.push(round(number).await);
    }
    *times.select_nth_unstable(ROUNDS as usize / 2).1
}
