use std::ops::RangeInclusive;
use std::time::Duration;

use futures_util::future::join_all;
use pintle::broker::{KeyQuery, Reason};
use pintle::runtime::{Host, Millis};
use pintle::store::message::Message;
use pintle::store::properties::Properties;

use crate::rig::{Got, Rig, bodies};

fn find(rig: &Rig, topic: &str, key: &str, times: RangeInclusive<Millis>, limit: usize) -> Vec<Got> {
    let query = KeyQuery { key: key.into(), is_unique_key: false, times, limit };
    Got::all(&rig.run(rig.core().find_by_key(topic, query)).unwrap())
}

#[test]
fn keys_and_times_are_found_in_open_sealed_and_rebuilt_indexes() {
    let (mut rig, mut times) = (Rig::new(1, 2), Vec::new());
    rig.create("Other", 1);
    for round in 0..6 {
        rig.wait(Duration::from_millis(50));
        times.push(rig.world.now());
        let names: Vec<_> = (0..3000).map(|n| format!("{round}-{n}")).collect();
        rig.run(join_all(names.iter().zip(0..).map(|(name, n)| rig.sending("T", n % 2, name))));
        rig.run(rig.sending("Other", 0, &names[7]));
        if round % 2 == 0 {
            rig.restart();
        }
    }
    for (round, &time) in times.iter().enumerate() {
        for key in (0..3000).step_by(7).map(|n| format!("{round}-{n}")) {
            assert_eq!(bodies(&find(&rig, "T", &key, 0..=Millis::MAX, 64)), [&key]);
        }
        let hits = find(&rig, "T", "all", time..=time + 40, 50);
        assert!(hits.len() == 50 && hits.iter().all(|hit| hit.body.starts_with(&format!("{round}-"))));
        assert!(hits.is_sorted_by_key(|hit| hit.stored_at));
        assert_eq!(rig.run(rig.core().offset_at("T", 1, time)), Ok(1500 * round as u64));
    }
    assert!(find(&rig, "T", "0-7", times[1]..=Millis::MAX, 64).is_empty());
    assert!(find(&rig, "T", "absent", 0..=Millis::MAX, 64).is_empty());
    assert_eq!(find(&rig, "Other", "all", 0..=Millis::MAX, 64).len(), 6);
}

#[test]
fn keys_with_one_hash_are_told_apart() {
    let mut seen = std::collections::HashMap::new();
    let mut keys = (0u64..).map(|n| format!("{:016x}", n.wrapping_mul(0x9E37_79B9_7F4A_7C15)));
    let (one, other) =
        keys.find_map(|key| Some((seen.insert(crc32c::crc32c(key.as_bytes()), key.clone())?, key))).unwrap();

    let rig = Rig::new(2, 1);
    rig.send(0, &[&one]);
    rig.send(0, &[&*other; 40]);
    assert_eq!(bodies(&find(&rig, "T", &one, 0..=Millis::MAX, 2)), [&one]);
}

#[test]
fn a_reply_goes_to_the_client_that_asked() {
    let rig = Rig::new(3, 1);
    let (asker, bystander) = (rig.join("asker", &[]), rig.join("bystander", &[]));
    let reply = |to: &str| {
        let properties = format!("REPLY_TO_CLIENT\u{1}{to}");
        let reply =
            Message { body: b"pong", properties: Properties(properties.as_bytes()), ..Message::default() };
        rig.run(bystander.core.reply(reply)).map_err(|refusal| refusal.reason)
    };
    assert_eq!([reply("asker"), reply("gone")], [Ok(()), Err(Reason::Undeliverable)]);
    assert_eq!(
        [asker, bystander].map(|client| client.inbox.0.take().contains(&"reply pong".into())),
        [true, false]
    );
}
