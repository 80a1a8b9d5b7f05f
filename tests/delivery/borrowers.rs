//! Pops by clients that leave leases and retries to the broker, as gRPC's do.

use futures_lite::future::zip;
use pintle::broker::{Extension, GroupSettings, Pop, Reason, Receipts};
use pintle::runtime::Host;

use crate::rig::{Consumer, DEAD_LETTERS, GROUP, RETRIES, Rig, bodies, free_turn, seconds};

fn borrow(consumer: &Consumer, max_messages: usize) -> Pop<'static> {
    Pop {
        invisible: 3 * 3_600_000,
        borrower: Some(consumer.link),
        client_id: Some("id"),
        ..consumer.claim("*", max_messages)
    }
}

fn waiting(consumer: &Consumer, wait: u64) -> Pop<'static> {
    Pop { wait: seconds(wait), ..borrow(consumer, 9) }
}

#[test]
fn a_borrower_keeps_its_messages_until_it_leaves_and_no_one_elses_come_back() {
    let rig = Rig::new(1, 1);
    rig.send(0, &["leaver's", "handed on", "stayer's"]);
    let [leaver, stayer, next] = std::array::from_fn(|_| rig.stranger());
    let (left, kept) = (leaver.pop(borrow(&leaver, 2)), stayer.pop(borrow(&stayer, 1)));
    let extension = Extension { invisible: 3_600_000, is_uncounted: false };
    rig.run(leaver.core.extend_lease(left[1].receipts(), 1, extension)).unwrap();
    rig.wait(seconds(1800));
    assert!(next.pop(borrow(&next, 9)).is_empty());

    let left_at = rig.world.now();
    let (again, ()) = rig.run(zip(next.popping(waiting(&next, 30)), leaver.core.depart(leaver.link)));
    assert_eq!((bodies(&again), again[0].reconsumed), (vec!["leaver's"], 1));
    assert!((1000..1100).contains(&(again[0].token - left_at)));
    assert_eq!((stayer.acknowledge(&kept[0]), leaver.acknowledge(&left[0])), (Ok(()), Err(Reason::NoLease)));
}

#[test]
fn after_a_restart_a_receipt_is_good_and_what_never_arrived_comes_back_soon() {
    let mut rig = Rig::new(2, 1);
    rig.send(0, &["arrived", "lost on the way"]);
    let borrower = rig.stranger();
    let got = borrower.pop(borrow(&borrower, 2));
    rig.restart();
    let borrower = rig.stranger();
    assert_eq!((borrower.pop(waiting(&borrower, 25)).len(), borrower.acknowledge(&got[0])), (0, Ok(())));
    assert_eq!(bodies(&borrower.pop(waiting(&borrower, 10))), ["lost on the way"]);
}

#[test]
fn an_abandoned_pop_ends_at_once_and_costs_no_attempt() {
    let rig = Rig::new(3, 2);
    let popper = rig.stranger();
    let abandoned = rig.run(popper.core.pop(waiting(&popper, 50), free_turn, rig.world.sleep(seconds(1))));
    assert!(abandoned.is_err() && rig.world.uptime() < seconds(2));

    rig.send(1, &["m"]);
    assert!(rig.run(popper.core.pop(waiting(&popper, 50), free_turn, async {})).is_err());
    let got = popper.pop(waiting(&popper, 1));
    assert_eq!((bodies(&got), got[0].reconsumed), (vec!["m"], 0));
    rig.run(popper.core.extend_lease(got[0].receipts(), 0, Extension { invisible: 10, is_uncounted: true }))
        .unwrap();
    assert_eq!(popper.pop(waiting(&popper, 1))[0].reconsumed, 0);
}

#[test]
fn a_forwarded_message_is_buried_once_and_a_redrive_reaches_the_pop_of_its_topic() {
    let rig = Rig::new(4, 2);
    rig.create("U", 1);
    rig.set_group(GroupSettings { is_ordered: true, ..GroupSettings::default() });
    rig.send(0, &["poison", "next"]);
    let popper = rig.stranger();
    let got = popper.pop(borrow(&popper, 1));
    (0..2).for_each(|_| rig.run(popper.core.bury_popped(got[0].receipts(), 0)).unwrap());
    assert_eq!(
        (bodies(&rig.contents(DEAD_LETTERS)), bodies(&popper.pop(borrow(&popper, 9)))),
        (vec!["poison"], vec!["next"])
    );

    let of_another_topic = popper.popping(Pop { topic: "U", ..waiting(&popper, 3) });
    let ((other, own), _) =
        rig.run(zip(zip(of_another_topic, popper.popping(waiting(&popper, 3))), rig.core().redrive(GROUP)));
    assert_eq!((other.len(), bodies(&own), own[0].reconsumed), (0, vec!["poison"], 0));
    rig.run(popper.core.acknowledge_popped(Receipts { topic: RETRIES, ..own[0].receipts() }, vec![0]))
        .unwrap();
    assert_eq!(rig.run(rig.core().report(GROUP)).unwrap().lag["T"], 1);
}
