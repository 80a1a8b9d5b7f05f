//! A real data directory with some bytes changed, under a whole broker.
//!
//! An input is edits of six bytes: a file, a place in it, and a mask. If the sum of its bytes is odd,
//! checksums are made to fit, so that the edits get past them. Nothing may panic or hang then. If it
//! is even, nothing that was changed may be served either. The ledger's values are never forged: a library
//! decodes them, and the broker trusts what it has checksummed to mean what it says.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use pintle::broker::{KeyQuery, Pop, repair};
use pintle::store::Layout;
use pintle::store::message::Message;
use pintle::store::offline::Examination;

use crate::rig::{self, Rig};
use crate::world::World;

const BLOCK: usize = 4096;
const PAGE: usize = 16 << 10;

static DIRECTORY: LazyLock<Vec<(PathBuf, Vec<u8>)>> = LazyLock::new(|| {
    let crate_root = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().find(|it| it.join("src").exists()).unwrap();
    let root = crate_root.join("tests/formats/version-2");
    let list = |path: PathBuf| path.read_dir().map_or(vec![path], |entries| entries.map(|it| it.unwrap().path()).collect());
    let paths: BTreeSet<_> = list(root.clone()).into_iter().flat_map(list).collect();
    let read = |path: &PathBuf| {
        let mut bytes = zstd::decode_all(&std::fs::read(path).unwrap()[..]).unwrap();
        bytes.truncate(bytes.iter().rposition(|&byte| byte != 0).unwrap_or(0).next_multiple_of(PAGE));
        (Path::new("data").join(path.strip_prefix(&root).unwrap()), bytes)
    };
    paths.iter().map(read).collect()
});

static SOUND: LazyLock<BTreeSet<Vec<u8>>> = LazyLock::new(|| serve(&DIRECTORY).unwrap());

pub fn segments(input: &[u8]) -> bool {
    run(input, |path| !rig::is_derived(path), |path| !path.ends_with("checkpoint"))
}

pub fn indexes(input: &[u8]) -> bool {
    run(input, rig::is_derived, |_| true)
}

fn run(input: &[u8], is_edited: fn(&Path) -> bool, is_kept: fn(&Path) -> bool) -> bool {
    let forges = input.iter().fold(0, |sum, byte| sum ^ byte) & 1 == 1;
    let mut files: Vec<_> = DIRECTORY.iter().filter(|(path, _)| is_kept(path)).cloned().collect();
    let mut edited: Vec<_> = files.iter_mut().filter(|(path, bytes)| is_edited(path) && !bytes.is_empty()).collect();
    for &[file, unit, high, low, first, second] in input.as_chunks().0.iter().take(8) {
        let count = edited.len();
        let (path, bytes) = &mut *edited[usize::from(file) % count];
        let units = checked_units(path, bytes);
        let (checksum_at, covered) = units[usize::from(unit) % units.len()].clone();
        // The first bytes of a unit are the ones that mean most.
        let at = covered.start + (usize::from(u16::from_be_bytes([high, low])) % [200, 65536][usize::from(high >> 7)]) % (covered.len() - 1);
        let kind = bytes[covered.start + 3] & 0x7F;
        let before = crc32c::crc32c(&bytes[covered.clone()]);
        (bytes[at], bytes[at + 1]) = (bytes[at] ^ first, bytes[at + 1] ^ second);
        let is_ledger = path.ends_with("checkpoint") || (checksum_at % PAGE != 12 && matches!(kind, 5 | 10));
        if forges && !is_ledger {
            // A checksum changes by the same amount whatever it was seeded with.
            let change = (before ^ crc32c::crc32c(&bytes[covered])).to_le_bytes();
            bytes[checksum_at..].iter_mut().zip(change).for_each(|(byte, change)| *byte ^= change);
        }
    }
    let served = serve(&files);
    assert!(forges || served.as_ref().is_none_or(|served| served.is_subset(&SOUND)));
    served.as_ref() == Some(&SOUND)
}

/// Where each checksum of a file lies, and the bytes after it that it covers.
fn checked_units(path: &Path, bytes: &[u8]) -> Vec<(usize, Range<usize>)> {
    match path.extension().and_then(|it| it.to_str()) {
        Some("index") => (0..bytes.len()).step_by(PAGE).map(|page| (page + 12, page + 16..page + PAGE)).collect(),
        Some("log") => {
            let record = |at: usize| {
                let len = u32::from_le_bytes(*bytes.get(at + 4..)?.first_chunk()?) as usize & 0xFF_FFFF;
                (len >= 8 && at + len <= bytes.len()).then_some((at, at + 4..at + len))
            };
            [(12, 16..BLOCK)].into_iter().chain(std::iter::successors(record(BLOCK), |(_, covered)| record(covered.end))).collect()
        }
        _ => vec![(12, 16..bytes.len())],
    }
}

/// The bodies that a broker gives out, by every way there is. None if it does not start.
fn serve(files: &[(PathBuf, Vec<u8>)]) -> Option<BTreeSet<Vec<u8>>> {
    let (world, mut served) = (World::new(1), BTreeSet::new());
    // New segments are then small.
    world.storage.total.set(8 << 20);
    files.iter().for_each(|(path, bytes)| world.storage.put(path, bytes));
    let roots = rig::roots(&world);
    if let Ok(layout) = world.run(Layout::read(&roots)) {
        let examination = Examination { host: &*world, roots: &roots, layout: &layout, mends: false, progress: &|_, _, _| {} };
        let _ = world.run(repair::examine(&examination, |_, _| {}));
    }
    let rig = Rig::try_start(world.clone(), rig::config(), 1, || false);
    if let Some(rig) = &rig {
        let mut note = |records: &[u8]| served.extend(Message::decode_all(records).map(|message| message.body.to_vec()));
        let (client, turn) = (rig.stranger(), async || Ok(()));
        let read = async {
            for (topic, queue) in [("T", 0), ("T", 1), ("P", 0), ("D", 0), ("X", 0), ("L", 0), ("%DLQ%readers", 0)] {
                let first = client.core.bounds(topic, queue).await.map_or(0, |bounds| bounds.start);
                let pulled = client.core.pull(client.request_all("readers", topic, queue, first), turn).await;
                let popped = client.core.pop(Pop { topic, group: "poppers", ..client.claim("*", 9) }, turn, std::future::pending()).await;
                let query = KeyQuery { key: b"order".into(), is_unique_key: false, times: 0..=u64::MAX, limit: 9 };
                let found = client.core.find_by_key(topic, query).await;
                [pulled.map(|it| it.records), popped.map(|it| it.records), found].iter().flatten().for_each(|it| note(it));
                let _ = client.core.offset_at(topic, queue, 1).await;
            }
            let _ = client.core.open_transactions().await;
            pintle::runtime::Host::sleep(&*world, Duration::from_millis(5)).await;
        };
        world.run_unless(read, || rig::failure().is_some());
    }
    world.crash();
    rig.map(|_| served)
}
