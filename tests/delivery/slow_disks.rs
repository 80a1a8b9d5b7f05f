//! Group commit on drives that take milliseconds to flush and to seek. All times are simulated.

use std::cell::Cell;
use std::time::Duration;

use futures_util::future::join_all;
use pintle::broker::Config;
use pintle::runtime::Host;

use crate::drive::Drive;
use crate::rig::{self, Rig, seconds};
use crate::world::World;

const BANDWIDTH: f64 = 200e6;
const MILLISECONDS_8: Duration = Duration::from_millis(8);
const BODY: usize = 256 << 10;

/// The share of the drive's bandwidth that acknowledged bodies get, and the longest that one waited.
fn load(drive: Drive, cores: usize, bytes_in_flight: usize) -> (f64, Duration) {
    let world = World::new(1);
    world.storage.drive.replace(Some(Drive {
        bytes_per_second: f64::MAX,
        flush_time: Duration::ZERO,
        seek_time: Duration::ZERO,
        ..drive
    }));
    let rig =
        Rig::try_start(world.clone(), Config { memory: cores * (512 << 20), ..rig::config() }, cores, || {
            false
        })
        .unwrap();
    rig.create("T", 64);
    let bandwidth = drive.bytes_per_second;
    world.storage.drive.replace(Some(drive));

    let (body, measured) = ("x".repeat(BODY), world.uptime() + seconds(1)..world.uptime() + seconds(4));
    let (bytes, longest) = (Cell::new(0), Cell::new(Duration::ZERO));
    let produce = async |_| {
        while world.uptime() < measured.end {
            rig.room_to_send().await;
            let start = world.uptime();
            rig.sending("T", world.random() as u32 % 64, &body).await;
            if measured.contains(&start) {
                longest.update(|longest| longest.max(world.uptime() - start));
            }
            bytes.update(|bytes| bytes + BODY * usize::from(measured.contains(&world.uptime())));
        }
    };
    rig.run(join_all((0..bytes_in_flight / BODY).map(produce)));
    world.crash();
    (bytes.get() as f64 / (measured.end - measured.start).as_secs_f64() / bandwidth, longest.get())
}

#[test]
fn group_commit_gets_most_of_a_drive_that_takes_8_ms_to_flush() {
    let (share, _) = load(Drive::new(BANDWIDTH, MILLISECONDS_8, Duration::ZERO), 1, 32 << 20);
    println!("8 ms a flush: {share:.2}");
    assert!(share >= 0.8, "{share}");
}

#[test]
fn on_32_cores_a_drive_that_seeks_is_best_off_with_one_shard() {
    let drive = Drive::new(BANDWIDTH, MILLISECONDS_8, MILLISECONDS_8);
    let [(one, _), (each, _)] =
        [true, false].map(|is_known_to_seek| load(Drive { is_known_to_seek, ..drive }, 32, 32 << 20));
    println!("8 ms a flush and a seek: {one:.2} with one shard, {each:.2} with 32");
    assert!(one >= 0.7 && one > 2.0 * each, "{one} {each}");
}

#[test]
fn a_slow_drive_is_given_no_more_than_it_writes_in_a_second() {
    let (share, longest) = load(Drive::new(8e6, MILLISECONDS_8, Duration::ZERO), 1, 32 << 20);
    assert!(share > 0.7 && longest < seconds(1), "{share} {longest:?}");
}
