//! What each right opens, and that nothing else does.

use std::collections::BTreeSet;

use pintle::grpc::codes::{method, status, transport};
use pintle::grpc::messages::*;
use pintle::remoting::codec::Encoding;
use pintle::remoting::codec::codes::request::*;
use pintle::remoting::codec::codes::response::{self, NO_PERMISSION};
use pintle::store::offset_id;
use serde_json::json;

use crate::common::client::{Reply, Request, messages};
use crate::common::grpc::{Grpc, message, receiving, sending};
use crate::common::{Client, eventually};
use crate::{Guarded, SECRET};

/// Names the topic `closed` and the group `theirs` wherever a request can name any.
fn about_theirs(code: i32) -> Request {
    let queue = json!({"topic": "closed", "queueId": 0});
    let body = json!({
        "clientID": "c", "clientId": "c", "topic": "closed", "consumerGroup": "theirs", "groupName": "theirs",
        "mqSet": [queue], "consumerDataSet": [{"groupName": "theirs"}],
        "acks": [{"c": "theirs", "t": "closed", "q": 0, "so": 0, "pt": 0, "b": ""}],
    });
    let request = Request::new(code).with("topic", "closed").with("b", "closed").body(body.to_string());
    ["group", "groupName", "consumerGroup"]
        .into_iter()
        .fold(request, |request, name| request.with(name, "theirs"))
}

fn codes_that_pass(mut client: Client) -> BTreeSet<i32> {
    let wide = [POP, ACK, CHANGE_INVISIBLE, BATCH_ACK];
    let codes = Vec::from_iter(
        (-1..4000).chain(28_000..28_100).chain(200_000..200_200).chain(wide.map(|it| it as i16 as i32)),
    );
    let mut passed = BTreeSet::new();
    for some in codes.chunks(200) {
        let opaques = Vec::from_iter(some.iter().map(|&code| client.start(&about_theirs(code))));
        let is_denied = |reply: Reply| reply.head.code == NO_PERMISSION && reply.remark().contains("user");
        passed.extend(
            some.iter().zip(opaques).filter(|(_, it)| !is_denied(client.finish(*it))).map(|(code, _)| code),
        );
    }
    passed
}

fn position(sent: &Reply) -> u64 {
    offset_id::position(sent.text("msgId").unwrap()).unwrap().0
}

fn send_back(group: &str, position: u64, level: i32) -> Request {
    Request::new(SEND_BACK).with("group", group).with("offset", position).with("delayLevel", level)
}

#[test]
fn every_request_code_is_denied_to_whoever_lacks_the_right() {
    let guarded = Guarded::start(&[]);
    let mut binary = guarded.broker.client();
    binary.encoding = Encoding::Binary;
    let forger = guarded.broker.client().signing_as("admin", "a wrong secret");
    for stranger in [guarded.broker.client(), binary, forger, guarded.client("nobody")] {
        assert_eq!(codes_that_pass(stranger), [ROUTE].into());
    }
    // The last two find a message by its position, and are checked against its topic.
    let harmless = [ROUTE, CLUSTER_INFO, CHECK_FILTER, UNREGISTER_CLIENT, VIEW_MESSAGE, END_TRANSACTION];
    let other = guarded.user("other", "--admin-topic open,close --admin-group their,theirs-*");
    assert_eq!(codes_that_pass(other), harmless.into());

    let by_watching = codes_that_pass(guarded.user("watcher", "--watch"));
    assert!(
        by_watching.is_superset(&[OVERVIEW, BROKER_STATUS, GROUP_OFFSETS, TOPIC_OFFSETS, CONSUMERS].into())
    );
    let of_messages =
        [PULL, POP, QUERY_BY_KEY, FIND_MESSAGES, PENDING_TIMERS, OPEN_TRANSACTIONS, CONSUME_DIRECTLY];
    let changes =
        [SEND, UPDATE_TOPIC, DELETE_TOPIC, DELETE_GROUP, REWIND, COMMIT_OFFSET, HEARTBEAT, ADD_USER, USERS];
    assert!(of_messages.iter().chain(&changes).all(|code| !by_watching.contains(code)), "{by_watching:?}");
    assert_eq!(guarded.client("admin").max_offset("closed", 0), 0);
}

#[test]
fn every_grpc_method_is_denied_to_whoever_lacks_the_right() {
    let guarded = Guarded::start(&[]);
    guarded.user("other", "--publish open --subscribe open --group own");
    let (topic, group) = (Resource::named("closed"), Resource::named("theirs"));
    let own = Resource::named("own");
    for grpc in [Grpc::connect(guarded.broker.grpc), guarded.grpc("nobody"), guarded.grpc("other")] {
        let topic = || topic.clone();
        let mut codes = vec![
            grpc.status(method::ROUTE, &RouteRequest { topic: topic(), ..Default::default() }),
            grpc.status(
                method::SEND,
                &SendRequest { messages: vec![message("open", "x"), message("closed", "x")] },
            ),
            grpc.status(
                method::END_TRANSACTION,
                &EndTransactionRequest { topic: topic(), ..Default::default() },
            ),
            grpc.status(method::RECALL, &RecallRequest { topic: topic(), ..Default::default() }),
            grpc.status(method::HEARTBEAT, &HeartbeatRequest { group: group.clone(), ..Default::default() }),
        ];
        for (group, topic) in [(&own, &topic()), (&group, &Resource::named("open"))] {
            let (group, topic) = (|| group.clone(), || topic.clone());
            codes.extend([
                grpc.status(method::RECEIVE, &receiving(&group().name, &topic().name, 0)),
                grpc.status(
                    method::ASSIGNMENT,
                    &AssignmentRequest { group: group(), topic: topic(), ..Default::default() },
                ),
                grpc.status(
                    method::ACK,
                    &AckRequest { group: group(), topic: topic(), ..Default::default() },
                ),
                grpc.status(
                    method::FORWARD,
                    &ForwardRequest { group: group(), topic: topic(), ..Default::default() },
                ),
                grpc.status(
                    method::SYNC_LITE,
                    &SyncLiteRequest { group: group(), topic: topic(), ..Default::default() },
                ),
                grpc.status(
                    method::CHANGE_INVISIBLE,
                    &ChangeInvisibleRequest { group: group(), topic: topic(), ..Default::default() },
                ),
            ]);
        }
        assert!(codes.iter().all(|it| it.code == status::UNAUTHORIZED), "{codes:?}");
        let publishing = Some(Publishing { topics: vec![topic()], ..Default::default() });
        let command = TelemetryCommand {
            settings: Some(Settings { publishing, ..Default::default() }),
            ..Default::default()
        };
        assert_eq!(
            grpc.finish(grpc.start(method::TELEMETRY, &command)).grpc_status,
            transport::PERMISSION_DENIED
        );
    }
    let (forger, other) =
        (Grpc::connect(guarded.broker.grpc).signing_as("other", "wrong"), guarded.grpc("other"));
    assert_eq!(forger.status(method::SEND, &sending(message("open", "x"))).code, status::UNAUTHORIZED);
    assert!(other.receive(&receiving("own", "open", 0)).is_empty());
    other.send(message("open", "x"));
    assert_eq!(other.receive(&receiving("own", "open", 10_000)).len(), 1);
}

#[test]
fn a_signature_covers_every_field_and_the_body_but_for_what_clients_add_later() {
    let guarded = Guarded::start(&[]);
    let (mut client, send) = (guarded.broker.client(), Request::send("open", 0, "x"));
    let signed = send.clone().signed("admin", SECRET);
    for sound in [
        signed.clone().with("SecurityToken", "as Go sends it").with("__ZONE_NAME", "z"),
        send.with("SecurityToken", "as Java does").signed("admin", SECRET),
    ] {
        client.ok(&sound);
    }
    for changed in [
        signed.clone().body("y"),
        signed.clone().with("b", "closed"),
        signed.clone().with("topic", "closed"),
        signed.with("Signature", ""),
    ] {
        client.expect(NO_PERMISSION, &changed);
    }
}

#[test]
fn a_subscriber_retries_its_own_messages_and_reaches_no_other_topics() {
    let guarded = Guarded::start(&[]);
    let (mut admin, mut reader) =
        (guarded.client("admin"), guarded.user("reader", "--subscribe open --group readers"));
    let send = |topic| Request::send(topic, 0, topic).with("i", "KEYS\u{1}key\u{2}");
    let [open, closed] = ["open", "closed"].map(|topic| position(&admin.ok(&send(topic))));
    reader.ok(&Request::new(VIEW_MESSAGE).with("offset", open));
    reader.ok(&send_back("readers", open, 1));
    let retry = |origin: &str| {
        Request::send("%RETRY%readers", 0, "x").with("i", format!("RETRY_TOPIC\u{1}{origin}\u{2}"))
    };
    reader.ok(&retry("open"));
    assert_eq!(messages(&reader.ok(&Request::pull("%RETRY%readers", 0, 0).waiting(20_000)))[0].body, b"open");

    // Another member of the group, who may read more, fails a message.
    admin.ok(&send_back("readers", closed, -1));
    let letter = messages(&admin.ok(&Request::pull("%DLQ%readers", 0, 0)))[0].position;
    admin.ok(&Request::new(REDRIVE).with("consumerGroup", "readers"));
    let query = |code, topic| {
        let query = Request::new(code).with("topic", topic).with("key", "key").with("maxNum", 9);
        query.with("beginTimestamp", 0).with("endTimestamp", i64::MAX)
    };
    let pop = Request::on_queue(POP, "%DLQ%readers", 0)
        .with("initMode", 0)
        .with("maxMsgNums", 9)
        .with("invisibleTime", 1);
    for reach in [
        Request::pull("closed", 0, 0),
        Request::pull("closed", 0, 0).with("consumerGroup", "TOOLS_CONSUMER").with("commitOffset", 0),
        Request::new(VIEW_MESSAGE).with("offset", closed),
        Request::new(VIEW_MESSAGE).with("offset", letter),
        send_back("readers", closed, 1),
        send_back("readers", letter, 1),
        send_back("theirs", open, 1),
        query(QUERY_BY_KEY, "closed"),
        query(QUERY_BY_KEY, "%DLQ%readers"),
        query(FIND_MESSAGES, "%RETRY%readers"),
        Request::pull("%RETRY%readers", 0, 0),
        Request::pull("%DLQ%readers", 0, 0),
        Request::pull("%RETRY%theirs", 0, 0),
        pop,
        retry("closed"),
        Request::send("%DLQ%readers", 0, "x"),
        Request::send("open", 0, "x"),
    ] {
        assert!(reader.expect(NO_PERMISSION, &reach).body().is_empty());
    }
    let login = format!("reader:{SECRET}");
    assert_eq!(
        guarded.broker.console("GET /api/messages?topic=%25DLQ%25readers", &login),
        (200, "[]".into())
    );
    assert_eq!(guarded.broker.console("GET /api/messages?topic=%25DLQ%25readers&key=key", &login).0, 403);
}

#[test]
fn a_producer_groups_name_gives_no_right_to_its_transactions_nor_a_client_id_to_its_replies() {
    let guarded = Guarded::start(&[]);
    let (mut owner, mut spy) =
        (guarded.user("owner", "--publish closed"), guarded.user("spy", "--publish open"));
    let heartbeat = json!({"clientID": "requester", "producerDataSet": [{"groupName": "P"}]}).to_string();
    spy.ok(&Request::new(HEARTBEAT).body(&*heartbeat));
    let properties = "TRAN_MSG=true PGROUP=P UNIQ_KEY=id CHECK_IMMUNITY_TIME_IN_SECONDS=1";
    let half =
        Request::send("closed", 0, "half").with("i", properties.replace('=', "\u{1}").replace(' ', "\u{2}"));
    let verdict = Request::new(END_TRANSACTION)
        .with("producerGroup", "P")
        .with("msgId", "id")
        .with("commitOrRollback", 8);
    let position = position(&owner.ok(&half));
    spy.expect(NO_PERMISSION, &verdict.clone().with("topic", "open").with("commitLogOffset", position));
    spy.expect(NO_PERMISSION, &verdict);

    let reply = Request::new(REPLY).with("topic", "closed").with("queueId", 0).body("reply");
    owner.expect(response::SYSTEM_ERROR, &reply.with("properties", "REPLY_TO_CLIENT\u{1}requester\u{2}"));
    // The spy is the only producer of the group until the check is long due.
    std::thread::sleep(std::time::Duration::from_secs(8));
    spy.ok(&Request::new(CLUSTER_INFO));
    assert!(!spy.has_unclaimed());
    owner.ok(&verdict);
    eventually(1, || owner.max_offset("closed", 0));
}

#[test]
fn the_console_and_the_metrics_need_a_login_and_show_only_what_the_user_may_see() {
    let guarded = Guarded::start(&["--allow-anonymous"]);
    guarded.user("reader", "--subscribe open --group readers").expect(19, &Request::pull("open", 0, 0));
    guarded.user("watcher", "--watch");
    for (call, [reader, watcher]) in [
        ("GET /metrics", [403, 200]),
        ("GET /api/overview", [403, 200]),
        ("GET /api/cluster", [403, 200]),
        ("GET /api/topic?topic=closed", [403, 200]),
        ("GET /api/group?group=readers", [200, 200]),
        ("GET /api/messages?topic=open", [200, 403]),
        ("GET /api/timers?topic=open", [403, 403]),
        ("GET /api/transactions", [403, 403]),
        ("POST /api/send?topic=open", [403, 403]),
        ("POST /api/rewind?group=readers&time=0", [403, 403]),
        ("POST /api/redrive?group=readers", [403, 403]),
    ] {
        let logins = ["", "admin:wrong", &format!("reader:{SECRET}"), &format!("watcher:{SECRET}")];
        assert_eq!(
            logins.map(|login| guarded.broker.console(call, login).0),
            [401, 401, reader, watcher],
            "{call}"
        );
    }
    let (_, topics) = guarded.broker.console("GET /api/topics", &format!("reader:{SECRET}"));
    assert!(topics.contains(r#""open""#) && topics.contains(r#""total":1"#), "{topics}");
    assert_eq!(guarded.broker.console("GET /api/redrive?group=readers", &format!("admin:{SECRET}")).0, 404);
    assert_eq!(guarded.broker.http("GET /healthz", "broker.example").0, 200);
}
