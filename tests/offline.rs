//! `pintle store`, several data directories, and the directories of earlier releases, on the real binary.

mod common;

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use common::client::{Request, messages};
use common::{Broker, failure_of, files, pintle, scratch, serve};
use serde_json::Value;

fn store(verb: &str, directories: &[&Path]) -> Command {
    let mut command = pintle();
    command.args(["store", verb]).args(directories.iter().flat_map(|path| [Path::new("--data-dir"), path]));
    command
}

/// Whether it succeeded, and what it printed.
fn outcome(command: &mut Command) -> (bool, String) {
    let output = command.output().unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap())
}

fn bodies(broker: &Broker, queue: u32) -> Vec<String> {
    broker.client().bodies("T", queue).into_iter().map(|body| String::from_utf8(body).unwrap()).collect()
}

fn stopped_with(directory: &Path, sent: &[&str]) {
    let broker = Broker::start(directory, &[]);
    let mut client = broker.client();
    client.ok(&Request::topic("T", 1));
    sent.iter().for_each(|&body| drop(client.ok(&Request::send("T", 0, body))));
    assert!(failure_of(&mut store("verify", &[directory])).contains("in use by another pintle"));
    assert!(broker.stop().success());
}

#[test]
fn damage_is_named_by_a_start_and_by_verify_and_repair_keeps_the_rest() {
    let data = scratch();
    stopped_with(data.path(), &["first", "rotten", "third"]);
    let (is_sound, said) = outcome(&mut store("verify", &[data.path()]));
    assert!(is_sound && said.contains("of which 3 are messages"), "{said}");
    let (_, dump) = outcome(&mut store("dump", &[data.path()]));
    let mut lines = dump.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let rotten = lines.find(|line| line["message"]["body"] == "rotten").unwrap();

    let (shard, at) = (rotten["shard"].as_u64().unwrap(), rotten["byte"].as_u64().unwrap());
    let log = data.path().join(format!("shard-{shard:03}/0000000000.log"));
    std::fs::File::options().write(true).open(&log).unwrap().write_all_at(b"rot", at + 50).unwrap();
    files(data.path(), "checkpoint").iter().for_each(|file| std::fs::remove_file(file).unwrap());
    assert!(
        failure_of(&mut serve(data.path())).contains(&format!("{} is damaged at byte {at}", log.display()))
    );
    let (is_sound, said) = outcome(&mut store("verify", &[data.path()]));
    assert!(!is_sound && said.contains(&format!("{} is damaged from byte {at}", log.display())), "{said}");

    std::fs::write(data.path().join("manifest"), "rot").unwrap();
    let (is_repaired, said) = outcome(&mut store("repair", &[data.path()]));
    assert!(is_repaired && said.contains("lost: topic T, queue 0, offsets 1 to 1"), "{said}");
    assert!(outcome(&mut store("verify", &[data.path()])).0 && files(data.path(), ".damaged").len() == 1);
    let broker = Broker::start(data.path(), &[]);
    assert_eq!(broker.client().ok(&Request::send("T", 0, "fourth")).number::<u64>("queueOffset").unwrap(), 3);
    let pulled = broker.client().ok(&Request::pull("T", 0, 0));
    let kept: Vec<_> =
        messages(&pulled).iter().map(|it| (it.offset, str::from_utf8(it.body).unwrap())).collect();
    assert_eq!(kept, [(0, "first"), (2, "third"), (3, "fourth")]);
}

#[test]
fn a_backup_under_load_is_one_moment_and_the_next_copies_only_what_is_new() {
    let (data, copy) = (scratch(), scratch());
    let (broker, is_done) = (Broker::start(data.path(), &[]), AtomicBool::new(false));
    broker.client().ok(&Request::topic("T", 2));
    let back_up = || outcome(store("backup", &[data.path()]).arg(copy.path()));
    let acknowledged = std::thread::scope(|scope| {
        // Each send follows the one before it, in the other queue and so on another shard if there is one.
        scope.spawn(|| {
            let (mut client, numbers) =
                (broker.client(), (0..).take_while(|_| !is_done.load(Ordering::Relaxed)));
            numbers
                .for_each(|number: u32| drop(client.ok(&Request::send("T", number % 2, number.to_string()))));
        });
        while broker.client().max_offset("T", 1) < 20 {}
        let (first, acknowledged, second) = (back_up(), broker.client().max_offset("T", 1), back_up());
        is_done.store(true, Ordering::Relaxed);
        assert!(
            first.0 && first.1.contains("; 0 were there") && second.0 && !second.1.contains("; 0 were"),
            "{first:?} {second:?}"
        );
        acknowledged as usize
    });
    let restored = Broker::start(copy.path(), &[]);
    let (even, odd) = (bodies(&restored, 0), bodies(&restored, 1));
    assert!(odd.len() >= acknowledged && (odd.len()..=odd.len() + 1).contains(&even.len()));
    assert!(bodies(&broker, 0).starts_with(&even) && bodies(&broker, 1).starts_with(&odd));

    restored.kill();
    assert!(failure_of(store("backup", &[data.path()]).arg(copy.path())).contains("never been started"));
}

#[test]
fn shards_spread_over_directories_all_of_which_are_needed_and_back_up_into_one() {
    let (first, second, copy) = (scratch(), scratch(), scratch());
    stopped_with(first.path(), &["before"]);
    let both = [first.path(), second.path()].map(|path| ["--data-dir", path.to_str().unwrap()]).concat();
    let broker = Broker::start(first.path(), &both);
    broker.client().ok(&Request::topic("T", 300));
    (1..300).for_each(|queue| drop(broker.client().ok(&Request::send("T", queue, "after"))));
    broker.kill();
    for directory in [&first, &second] {
        let holds = |log| memchr::memmem::find(&std::fs::read(log).unwrap(), b"after").is_some();
        assert!(files(directory.path(), ".log").iter().any(holds));
        assert!(failure_of(&mut serve(directory.path())).contains("give every --data-dir"));
    }

    assert!(outcome(store("backup", &[second.path(), first.path()]).arg(copy.path())).0);
    let config = first.path().join("pintle.toml");
    std::fs::write(&config, format!("data_dir = [{:?}, {:?}]", second.path(), first.path())).unwrap();
    let swapped = Broker::run(serve(first.path()).env_remove("PINTLE_DATA_DIR").arg("--config").arg(config));
    for broker in [swapped, Broker::start(copy.path(), &[])] {
        assert_eq!([0, 298, 299].map(|queue| bodies(&broker, queue)), [["before"], ["after"], ["after"]]);
    }
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let data = scratch();
    stopped_with(data.path(), &["kept"]);
    let mut manifest = std::fs::read(data.path().join("manifest")).unwrap();
    manifest[8] += 1;
    let checksum = crc32c::crc32c_append(crc32c::crc32c(&manifest[..12]), &manifest[16..]);
    manifest[12..16].copy_from_slice(&checksum.to_le_bytes());
    std::fs::write(data.path().join("manifest"), manifest).unwrap();

    let contents = || {
        files(data.path(), "").into_iter().map(|file| (std::fs::read(&file).ok(), file)).collect::<Vec<_>>()
    };
    let before = contents();
    for mut command in [serve(data.path()), store("repair", &[data.path()]), store("verify", &[data.path()])]
    {
        assert!(failure_of(&mut command).contains("run a newer pintle"));
    }
    assert!(contents() == before);
}

#[test]
fn a_purge_asks_first() {
    let data = scratch();
    stopped_with(data.path(), &["a", "b"]);
    let broker = Broker::start(data.path(), &[]);
    let purge = || {
        let mut command = pintle();
        command.args(["topic", "purge", "T", "-n", &broker.name_server.to_string()]);
        command
    };
    assert!(failure_of(&mut purge()).contains("nothing was deleted"));
    assert_eq!(outcome(purge().arg("--yes")), (true, "messages deleted: 2\n".into()));
    assert_eq!(broker.client().expect(21, &Request::pull("T", 0, 0)).number::<u64>("minOffset").unwrap(), 2);
}
