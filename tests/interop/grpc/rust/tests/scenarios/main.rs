//! The published crate has a producer and a simple consumer, and no recall, priority or lite topics.

mod fixture;

use std::collections::{BTreeSet, HashMap};
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use fixture::{LONG_LEASE, Scene, bodies, differs, eventually, stage, status};
use rocketmq::model::common::{FilterExpression, FilterType};
use rocketmq::model::transaction::Transaction;

#[tokio::test]
async fn every_field_arrives() {
    let scene = Scene::create("").await;
    let properties = HashMap::from([("città".to_owned(), "Zürich 🚲".to_owned())]);
    let message = scene.message("身体").set_tag("标签").set_keys(vec!["first", "ключ"]);
    let id = scene.send(message.set_properties(properties.clone())).await.unwrap();
    let got = &scene.receive(1, LONG_LEASE).await[0];
    assert_eq!((got.message_id(), got.topic(), got.body()), (&*id, &*scene.topic, "身体".as_bytes()));
    assert_eq!((got.tag(), got.properties(), got.delivery_attempt()), (Some("标签"), &properties, 1));
    assert_eq!(got.keys(), ["first", "ключ"]);
}

#[tokio::test]
async fn a_large_body_arrives_intact() {
    let (scene, body) = (Scene::create("").await, "0123456789".repeat(400_000));
    scene.send(scene.message(&body)).await.unwrap();
    assert!(bodies(&scene.receive(1, LONG_LEASE).await) == [body]);
}

#[tokio::test]
async fn a_compressed_remoting_message_is_readable_only_from_pintle() {
    let (scene, body) = (Scene::create("").await, "compressible ".repeat(1000));
    stage(&["send-compressed", &scene.topic, &body]);
    assert_eq!(scene.receive(1, LONG_LEASE).await[0].body() == body.as_bytes(), differs(false, true));
}

#[tokio::test]
async fn a_batch_arrives_in_order() {
    let scene = Scene::create("").await;
    let batch = ["0", "1", "2"].map(|body| scene.message(body).build().unwrap());
    let receipts = scene.producer.batch_send(batch.into()).await.unwrap();
    let got = scene.receive(3, LONG_LEASE).await;
    assert_eq!(bodies(&got), ["0", "1", "2"]);
    let sent: Vec<_> = receipts.iter().map(|receipt| receipt.message_id()).collect();
    let ids: Vec<_> = got.iter().map(|message| message.message_id()).collect();
    assert_eq!(sent.len(), differs(1, 3));
    assert!(differs(true, sent == ids), "{sent:?} and {ids:?}");
}

/// Apache picks any queue for a batch, whatever its message group.
#[tokio::test]
async fn pintle_only_batches_and_single_sends_of_a_message_group_keep_their_order() {
    let scene = Scene::create("--type FIFO --fifo --queues 8").await;
    let ordered = |body| scene.message(body).set_message_group("key").build().unwrap();
    for batch in [&["0"][..], &["1", "2"], &["3"], &["4", "5"], &["6", "7"]] {
        scene.producer.batch_send(batch.iter().copied().map(ordered).collect()).await.unwrap();
    }
    assert_eq!(bodies(&scene.receive(8, LONG_LEASE).await).concat(), "01234567");
}

#[tokio::test]
async fn a_fifo_group_waits_for_the_acknowledgement() {
    let scene = Scene::create("--type FIFO --fifo").await;
    for body in ["first", "second"] {
        scene.send(scene.message(body).set_message_group("key")).await.unwrap();
    }
    let first = scene.poll(1, LONG_LEASE).await.unwrap();
    assert_eq!((bodies(&first), first[0].message_group()), (vec!["first"], Some("key")));
    assert!(scene.poll(1, LONG_LEASE).await.unwrap().is_empty());
    scene.consumer.ack(&first[0]).await.unwrap();
    assert_eq!(bodies(&scene.receive(1, LONG_LEASE).await), ["second"]);
}

/// The client's deadline is its polling time, so the answer must come a little before that.
#[tokio::test]
async fn an_empty_poll_waits_and_ends_before_the_deadline() {
    let (scene, start) = (Scene::create("").await, Instant::now());
    assert!(scene.poll(1, LONG_LEASE).await.unwrap().is_empty());
    assert!(start.elapsed() > Duration::from_secs(differs(19, 3)));
}

#[tokio::test]
async fn a_message_comes_back_until_it_is_a_dead_letter() {
    let mut scene = Scene::create("--retries 1").await;
    scene.send(scene.message("poison")).await.unwrap();
    for attempt in [1, 2] {
        let got = scene.receive(1, Duration::from_secs(differs(10, 1))).await;
        assert_eq!(got[0].delivery_attempt(), attempt);
    }
    let group = scene.topic.clone();
    let letters = std::thread::spawn(move || stage(&["dead-letters", &group]));
    // Apache moves a message only when a poll finds it.
    while !letters.is_finished() {
        assert!(scene.poll(1, LONG_LEASE).await.unwrap().is_empty());
    }
    scene = Scene::create("").await;
    scene.topic = letters.join().unwrap();
    assert_eq!(bodies(&scene.receive(1, LONG_LEASE).await), ["poison"]);
}

#[tokio::test]
async fn tag_and_sql_filters() {
    for (kind, expression) in [(FilterType::Tag, "red || blue"), (FilterType::Sql, "TAGS <> 'green'")] {
        let mut scene = Scene::create("--queues 1").await;
        scene.filter = FilterExpression::new(kind, expression);
        for tag in ["red", "green", "blue"] {
            scene.send(scene.message(tag).set_tag(tag)).await.unwrap();
        }
        assert_eq!(bodies(&scene.receive(2, LONG_LEASE).await), ["red", "blue"]);
    }
}

#[tokio::test]
async fn a_delayed_message_is_never_early() {
    let scene = Scene::create("--type DELAY").await;
    let now = || SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs() as i64;
    let due = now() + 5;
    scene.send(scene.message("due").set_delivery_timestamp(due)).await.unwrap();
    assert_eq!(scene.receive(1, LONG_LEASE).await[0].delivery_timestamp(), Some(due));
    assert!(now() >= due - differs(1, 0));
}

async fn begin(scene: &Scene, body: &str) -> impl Transaction {
    let half = scene.message(body).enable_transaction().build().unwrap();
    scene.producer.send_transaction_message(half).await.unwrap()
}

#[tokio::test]
async fn only_a_committed_transaction_arrives() {
    let scene = Scene::create("--type TRANSACTION --queues 1").await;
    begin(&scene, "undone").await.rollback().await.unwrap();
    begin(&scene, "done").await.commit().await.unwrap();
    assert_eq!(bodies(&scene.receive(1, LONG_LEASE).await), ["done"]);
}

#[tokio::test]
async fn orphans_are_settled_by_the_checker() {
    let scene = Scene::create("--type TRANSACTION --queues 1").await;
    begin(&scene, "roll back").await;
    begin(&scene, "commit").await;
    assert_eq!(bodies(&scene.receive(1, LONG_LEASE).await), ["commit"]);
}

/// The client checks none of these itself, and panics on a status that it does not know.
#[tokio::test]
async fn bad_messages_get_a_status_that_the_client_knows() {
    let scene = Scene::create("").await;
    for (message, expected) in [
        (scene.message("x").set_message_group("key"), "MESSAGE_PROPERTY_CONFLICT_WITH_TYPE"),
        (scene.message("x").set_tag("a|b"), "ILLEGAL_MESSAGE_TAG"),
        (scene.message(&"x".repeat((4 << 20) + 1)), "MESSAGE_BODY_TOO_LARGE"),
    ] {
        assert_eq!(status(&scene.send(message).await.unwrap_err()), expected);
    }
}

/// Apache's answer is MESSAGE_BODY_EMPTY, which is newer than the client.
#[tokio::test]
async fn pintle_only_an_empty_body_is_refused_without_a_panic() {
    let scene = Scene::create("").await;
    assert_eq!(status(&scene.send(scene.message("")).await.unwrap_err()), "BAD_REQUEST");
}

#[tokio::test]
async fn pintle_only_clients_carry_on_after_the_broker_is_killed() {
    let mut command = Command::new("stage");
    let mut broker = command.arg("own-broker").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut endpoints = BufReader::new(broker.stdout.take().unwrap()).lines().map(Result::unwrap);
    let endpoint = endpoints.next().unwrap();
    let scene = Scene::connect(&endpoint, "orders".into()).await;
    scene.send(scene.message("before")).await.unwrap();

    writeln!(broker.stdin.as_ref().unwrap()).unwrap();
    assert_eq!(endpoints.next(), Some(endpoint));
    eventually(async || scene.send(scene.message("after")).await.is_ok()).await;
    let mut read = BTreeSet::new();
    eventually(async || {
        let got = scene.poll(32, LONG_LEASE).await.unwrap_or_default();
        read.extend(bodies(&got).into_iter().map(str::to_owned));
        read.iter().eq(["after", "before"])
    })
    .await;
    assert!(broker.wait().unwrap().success());
}
