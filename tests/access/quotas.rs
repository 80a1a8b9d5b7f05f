//! A quota is a promise that something takes at least so long, which a slow machine keeps too.

use std::time::{Duration, Instant};

use pintle::grpc::codes::{method, status};
use pintle::remoting::codec::codes::response::{FLOW_CONTROL, SUCCESS};

use crate::Guarded;
use crate::common::client::Request;
use crate::common::grpc::{message, sending};

#[test]
fn producers_on_any_core_are_paced_together_and_none_that_waits_is_refused() {
    let guarded = Guarded::start(&[]);
    guarded.run("topic update open --rate-limit 100");
    let (guarded, begun) = (guarded.restart(), Instant::now());
    std::thread::scope(|scope| {
        for mut client in [(); 4].map(|()| guarded.client("admin")) {
            scope.spawn(move || (0..30).for_each(|_| _ = client.ok(&Request::send("open", 0, "x"))));
        }
    });
    // A tenth of a second's worth goes at once.
    assert!(begun.elapsed() >= Duration::from_millis(1080), "{:?}", begun.elapsed());
    assert_eq!(guarded.client("admin").max_offset("open", 0), 120);
}

#[test]
fn a_send_that_would_wait_over_a_second_is_refused_and_not_stored() {
    let guarded = Guarded::start(&[]);
    guarded.run("topic update open --rate-limit 1");
    let (mut client, grpc) = (guarded.client("admin"), guarded.grpc("admin"));
    let batch = pintle::grpc::messages::SendRequest { messages: vec![message("open", "x"); 500] };
    assert_eq!(grpc.status(method::SEND, &batch).code, status::OK);
    assert_eq!(grpc.status(method::SEND, &sending(message("open", "x"))).code, status::TOO_MANY_REQUESTS);
    client.expect(FLOW_CONTROL, &Request::send("open", 0, "x"));
    client.expect(SUCCESS, &Request::send("closed", 0, "x"));
    assert_eq!(client.max_offset("open", 0), 500);
    guarded.run("topic update open --rate-limit none");
    client.expect(SUCCESS, &Request::send("open", 0, "x"));
}

#[test]
fn a_group_is_given_all_its_messages_and_no_faster_than_its_quota() {
    let guarded = Guarded::start(&[]);
    let mut client = guarded.client("admin");
    guarded.run("group create readers --rate-limit 200");
    guarded.run("group update readers --retry-limit 3");
    assert!(guarded.run("group show readers").contains("200 messages a second"));
    guarded.grpc("admin").status(
        method::SEND,
        &pintle::grpc::messages::SendRequest { messages: vec![message("open", "x"); 240] },
    );
    let begun = Instant::now();
    assert_eq!(client.bodies("open", 0).len(), 240);
    assert!(begun.elapsed() >= Duration::from_millis(1080), "{:?}", begun.elapsed());
}
