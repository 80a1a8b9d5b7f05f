//! Damage of every kind, in every file, and what a repair makes of it.

use std::collections::BTreeMap;
use std::path::Path;

use pintle::broker::{Outcome, repair};
use pintle::store::Layout;
use pintle::store::offline::Examination;

use crate::rig::{self, Rig, seconds};
use crate::transactions::{beginning, verdict};
use crate::world::World;

/// The faults that are found, or with `mends` the report of the repair.
fn examine(world: &std::rc::Rc<World>, mends: bool) -> Vec<String> {
    world.crash();
    let roots = rig::roots(world);
    let layout = world.run(Layout::read(&roots)).unwrap();
    let examination =
        Examination { host: &**world, roots: &roots, layout: &layout, mends, progress: &|_, _, _| {} };
    let lines = if mends {
        world.run(repair::repair(world.clone(), &examination, |error| panic!("{error}"))).unwrap()
    } else {
        world
            .run(repair::examine(&examination, |_, _| {}))
            .unwrap()
            .values()
            .flatten()
            .map(ToString::to_string)
            .collect()
    };
    world.crash();
    lines
}

fn contents(rig: &Rig) -> BTreeMap<(u32, u64), String> {
    (0..2)
        .flat_map(|queue| rig.contents_of("T", queue))
        .map(|got| ((got.queue, got.offset), got.body))
        .collect()
}

fn is_listed(report: &[String], (queue, offset): (u32, u64)) -> bool {
    let ranges = report.iter().filter_map(|line| {
        line.strip_prefix(&format!("lost: topic T, queue {queue}, offsets "))?.split_once(" to ")
    });
    ranges.into_iter().any(|(first, last)| (first.parse().unwrap()..=last.parse().unwrap()).contains(&offset))
}

#[test]
fn repair_keeps_all_that_is_sound_and_lists_the_rest() {
    let (mut repairs, mut lost) = (0, 0);
    for seed in 0..40 {
        let (world, mut random, mut config) =
            (World::new(seed), fastrand::Rng::with_seed(seed), rig::config());
        world.storage.total.set(8 << 20);
        config.retention.age = 100_000;
        let rig = Rig::start(world.clone(), config.clone());
        rig.create("T", 2);
        let halves: Vec<_> = (0..4)
            .map(|n| (format!("half{n}"), rig.run(beginning(&rig, "T", n % 2, &format!("half{n}"))).unwrap()))
            .collect();
        rig.wait(seconds(seed % 2 * 400));
        for n in 0..300 {
            let delay = [("TIMER_DELAY_SEC", "50")];
            let body = format!("{n} {}", "x".repeat(random.usize(..3000)));
            rig.run(rig.sending_with("T", n % 2, &body, if n % 10 < 2 { &delay } else { &[] }));
        }
        let before = contents(&rig);
        rig.run(rig.core().stop());
        assert_eq!(examine(&world, false), [""; 0]);

        let is_log =
            |path: &Path| path.extension() == Some("log".as_ref()) && !path.starts_with("data/shard-255");
        let logs: Vec<_> = world.storage.paths().into_iter().filter(|path| is_log(path)).collect();
        let (victim, kind, keeps_derived) = (&logs[random.usize(..logs.len())], seed / 2 % 4, random.bool());
        let mut spoilt = 0;
        world.storage.damage(|path, bytes| {
            let at = if kind == 0 { 20 } else { random.usize(..bytes.len().max(1)) };
            let end = bytes.len().min(at + [1, 1, 6000, 0][kind as usize]);
            if path == victim {
                bytes[at..end].iter_mut().for_each(|byte| *byte ^= random.u8(1..));
                spoilt = if kind == 3 { bytes.len() } else { end - at };
            }
        });
        world
            .storage
            .remove(|path| (kind == 3 && path == victim) || (!keeps_derived && rig::is_derived(path)));
        let faults = examine(&world, false);
        assert!(
            faults.iter().all(|fault| fault.starts_with(victim.to_str().unwrap()) || !keeps_derived),
            "{faults:?}"
        );
        let report = examine(&world, true);
        assert!(
            faults.iter().all(|fault| report.contains(fault)) && examine(&world, false).is_empty(),
            "seed {seed}"
        );

        // The repair must hold without anything that is derived.
        world.storage.remove(|path| seed % 3 == 0 && rig::is_derived(path));
        let rig = Rig::start(world.clone(), config);
        let (after, ends) =
            (contents(&rig), [0, 1].map(|queue| rig.run(rig.core().bounds("T", queue)).unwrap().end));
        assert!(after.iter().all(|(place, body)| before.get(place) == Some(body)), "seed {seed}");
        let missing: Vec<_> = before.iter().filter(|(place, _)| !after.contains_key(place)).collect();
        for &(&place, _) in &missing {
            let is_past_all_memory = !keeps_derived && place.1 >= ends[place.0 as usize];
            assert!(
                is_listed(&report, place) || is_past_all_memory,
                "seed {seed}: {place:?} is not in {report:?}"
            );
        }
        assert!(missing.iter().map(|(_, body)| body.len()).sum::<usize>() <= spoilt + 6100, "seed {seed}");

        rig.wait(seconds(60));
        for (id, sent) in &halves {
            let _ = rig.run(rig.core().decide(verdict(Outcome::Committed, id, sent.positions[0])));
        }
        rig.send(0, &["new"]);
        let delivered = rig.delivered("T");
        assert!(
            delivered.is_sorted_by(|one, next| one < next) && delivered.len() > after.len() + 50,
            "seed {seed}"
        );
        assert!(rig.run(rig.core().open_transactions()).unwrap().1 == 0, "seed {seed}");
        (repairs, lost) = (repairs + usize::from(!report.is_empty()), lost + missing.len());
    }
    assert!(repairs > 25 && lost > 50, "{repairs} {lost}");
}
