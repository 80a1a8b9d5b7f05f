use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use futures_lite::FutureExt;
use futures_lite::future::zip;
use futures_util::future::join_all;
use pintle::broker::{Assignment, Extension, GroupSettings, Pop, Reason, Strategy, Target};
use pintle::runtime::Host;

use crate::rig::{DEAD_LETTERS, GROUP, Got, Rig, bodies, seconds};

fn hide_for(invisible: u64) -> Extension {
    Extension { invisible, is_uncounted: false }
}

#[test]
fn a_lease_hides_a_message_across_a_kill_and_holds_back_no_other() {
    let mut rig = Rig::new(1, 1);
    rig.send(0, &["stuck", "done", "next"]);
    let popper = rig.stranger();
    let first = popper.pop(popper.claim("*", 2));
    popper.acknowledge(&first[1]).unwrap();
    rig.restart();

    let popper = rig.stranger();
    let second = popper.pop(popper.claim("*", 32));
    assert_eq!((bodies(&second), popper.acknowledge(&second[0])), (vec!["next"], Ok(())));
    assert_eq!(popper.resume_at("T", 0), Some(0));
    let again = popper.pop(Pop { wait: seconds(20), ..popper.claim("*", 32) });
    assert_eq!((bodies(&again), again[0].reconsumed), (vec!["stuck"], 1));
    assert!((10_000..10_010).contains(&(again[0].token - first[0].token)));

    for wrong in [&first[0], &Got { token: 1, ..again[0].clone() }, &Got { offset: 3, ..again[0].clone() }] {
        assert_eq!(popper.acknowledge(wrong), Err(Reason::NoLease));
    }
    assert_eq!([&again[0]; 2].map(|got| popper.acknowledge(got)), [Ok(()); 2]);
    assert_eq!(popper.resume_at("T", 0), Some(3));
}

#[test]
fn waiting_pops_share_what_comes_on_any_core() {
    let rig = Rig::new(2, 2);
    let poppers: Vec<_> = (0..6).map(|_| rig.stranger()).collect();
    let waiting = join_all(
        poppers.iter().map(|popper| popper.popping(Pop { wait: seconds(9), ..popper.claim("*", 1) })),
    );
    let sending = async {
        rig.world.sleep(seconds(1)).await;
        join_all((0..6).map(|n| rig.sending("T", n % 2, "m"))).await
    };
    let (popped, _) = rig.run(zip(waiting, sending));
    assert_eq!(popped.concat().iter().map(|got| (got.queue, got.offset)).collect::<BTreeSet<_>>().len(), 6);
    assert!(rig.world.uptime() < seconds(2));
}

#[test]
fn a_trickle_on_one_queue_reaches_every_consumer() {
    let rig = Rig::new(8, 1);
    let shares = RefCell::new([0; 6]);
    let consume = async |number: usize| {
        let popper = rig.stranger();
        loop {
            for got in popper.popping(Pop { wait: seconds(9), ..popper.claim("*", 32) }).await {
                shares.borrow_mut()[number] += 1;
                popper.acknowledging(&got).await.unwrap();
            }
        }
    };
    let trickle = async {
        for _ in 0..120 {
            rig.sending("T", 0, "m").await;
            rig.world.sleep(Duration::from_millis(100)).await;
        }
    };
    rig.run(async { drop::<Vec<()>>(join_all((0..6).map(&consume)).await) }.or(trickle));
    assert!(shares.borrow().iter().all(|&share| share >= 10), "{shares:?}");
}

#[test]
fn changing_the_invisible_time_replaces_the_receipt_and_wakes_a_waiting_pop() {
    let rig = Rig::new(3, 1);
    rig.send(0, &["m"]);
    let (holder, waiter) = (rig.stranger(), rig.stranger());
    let got = holder.pop(holder.claim("*", 1)).remove(0);
    let token = rig.run(holder.core.extend_lease(got.receipts(), 0, hide_for(60_000))).unwrap();
    assert_eq!(holder.acknowledge(&got), Err(Reason::NoLease));
    assert!(waiter.pop(Pop { wait: seconds(30), ..waiter.claim("*", 1) }).is_empty());

    let give_back = async {
        rig.world.sleep(seconds(1)).await;
        holder.core.extend_lease(Got { token, ..got }.receipts(), 0, hide_for(0)).await.unwrap()
    };
    let (again, given_back_at) =
        rig.run(zip(waiter.popping(Pop { wait: seconds(20), ..waiter.claim("*", 1) }), give_back));
    assert!(again[0].token - given_back_at < 10);
}

#[test]
fn the_broker_buries_a_message_at_its_limit_and_before_a_client_would_drop_it() {
    for (age, deliveries) in [(0, vec![0, 1, 2]), (4 * 3600, vec![0, 1])] {
        let rig = Rig::new(4, 2);
        rig.set_group(GroupSettings { retry_limit: 2, ..GroupSettings::default() });
        rig.send(1, &["poison"]);
        rig.wait(seconds(age));
        let popper = rig.stranger();
        let pops =
            std::iter::repeat_with(|| popper.pop(Pop { wait: seconds(15), ..popper.claim("*", 1) }).pop());
        assert_eq!(pops.map_while(|got| Some(got?.reconsumed)).collect::<Vec<_>>(), deliveries);
        assert_eq!(
            (bodies(&rig.contents(DEAD_LETTERS)), popper.resume_at("T", 1)),
            (vec!["poison"], Some(1))
        );
    }
}

#[test]
fn an_ordered_queue_waits_for_its_batch_and_repeats_it_in_order() {
    let rig = Rig::new(5, 1);
    rig.send(0, &["1", "2", "3"]);
    let (a, b) = (rig.stranger(), rig.stranger());
    let ordered = |id: &'static [u8], wait| Pop {
        is_ordered: true,
        attempt_id: Some(id),
        wait: seconds(wait),
        ..a.claim("*", 2)
    };
    let counts = |got: &[Got]| got.iter().map(|got| (got.offset, got.reconsumed)).collect::<Vec<_>>();
    assert_eq!(counts(&a.pop(ordered(b"x", 0))), [(0, 0), (1, 0)]);
    assert_eq!(counts(&a.pop(ordered(b"x", 0))), [(0, 0), (1, 0)]);
    assert_eq!(counts(&b.pop(ordered(b"y", 5))), []);
    let again = b.pop(ordered(b"y", 20));
    assert_eq!(counts(&again), [(0, 1), (1, 1)]);

    let started = rig.world.uptime();
    let (next, _) =
        rig.run(zip(a.popping(ordered(b"z", 20)), join_all(again.iter().map(|got| b.acknowledging(got)))));
    assert!(counts(&next) == [(2, 0)] && rig.world.uptime() < started + seconds(1));
}

#[test]
fn groups_whose_names_join_alike_share_no_retries() {
    let rig = Rig::new(6, 1);
    let popper = rig.stranger();
    let pop = |group, topic| bodies(&popper.pop(Pop { group, topic, ..popper.claim("*", 9) })).concat();
    for topic in ["b_c", "c"] {
        rig.create(topic, 1);
        rig.run(rig.sending(topic, 0, topic));
    }
    for _ in 0..2 {
        assert_eq!((pop("a", "b_c"), pop("a_b", "c")), ("b_c".into(), "c".into()));
        rig.wait(seconds(11));
    }
}

#[test]
fn a_rewind_takes_back_leases_and_assignment_follows_the_mode() {
    let rig = Rig::new(7, 3);
    rig.send(0, &["a", "b"]);
    let (member, _) = (rig.join("a", &[("T", "*")]), rig.join("b", &[("T", "*")]));
    assert_eq!(rig.core().assignment(GROUP, ("T", 3), "b", Strategy::Runs), Assignment::Pull(vec![2]));
    rig.run(rig.core().set_popping(GROUP, "T", true)).unwrap();
    assert_eq!(rig.core().assignment(GROUP, ("T", 3), "b", Strategy::Runs), Assignment::PopAll);

    assert_eq!(member.pop(member.claim("*", 9)).len(), 2);
    rig.run(rig.core().rewind(GROUP, "T", Some(0), Target::Offset(1))).unwrap();
    let again = member.pop(member.claim("*", 9));
    assert_eq!((bodies(&again), member.acknowledge(&again[0])), (vec!["b"], Ok(())));

    // A queue that was found empty is looked at again when its offset is set back.
    assert!(member.pop(member.claim("*", 9)).is_empty());
    member.commit("T", 0, 0).unwrap();
    assert_eq!(bodies(&member.pop(member.claim("*", 9))), ["a", "b"]);
}

#[test]
fn through_kills_every_message_is_acknowledged_or_buried_once_and_none_comes_after_its_ack() {
    for seed in 0..20 {
        let (mut rig, random) = (Rig::new(seed, 3), RefCell::new(fastrand::Rng::with_seed(seed)));
        rig.set_group(GroupSettings { retry_limit: 2, ..GroupSettings::default() });
        let names: Vec<_> = (0..300).map(|n| n.to_string()).collect();
        rig.run(join_all(names.iter().zip(0..).map(|(name, n)| rig.sending("T", n % 3, name))));
        let (tried, confirmed) = (RefCell::new(BTreeSet::new()), RefCell::new(BTreeSet::new()));

        for last in (0..15).map(|round| round == 14) {
            let consume = async |popper: crate::rig::Consumer| loop {
                let pop = Pop {
                    invisible: 20,
                    wait: seconds(30),
                    ..popper.claim("*", random.borrow_mut().usize(1..9))
                };
                for got in popper.popping(pop).await {
                    assert!(
                        !confirmed.borrow().contains(&got.body) && got.reconsumed <= 2,
                        "seed {seed}: {got:?}"
                    );
                    if random.borrow_mut().bool() {
                        tried.borrow_mut().insert(got.body.clone());
                        let outcome = popper.acknowledging(&got).await;
                        confirmed.borrow_mut().extend(outcome.ok().map(|()| got.body));
                    }
                }
            };
            let span =
                if last { seconds(5) } else { Duration::from_micros(random.borrow_mut().u64(..25_000)) };
            let consumers = join_all((0..4).map(|_| consume(rig.stranger())));
            rig.run(async { drop::<Vec<()>>(consumers.await) }.or(rig.world.sleep(span)));
            rig.restart();
        }
        let letters = rig.contents(DEAD_LETTERS);
        let buried: BTreeSet<_> = letters.iter().map(|got| got.body.clone()).collect();
        assert!(buried.len() == letters.len() && !buried.is_empty(), "seed {seed}");
        assert!(
            names.iter().all(|name| tried.borrow().contains(name) || buried.contains(name)),
            "seed {seed}"
        );
        assert_eq!([0, 1, 2].map(|queue| rig.stranger().resume_at("T", queue)), [Some(100); 3]);
    }
}
