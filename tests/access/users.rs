//! Making and changing users, and where their secrets go.

use std::os::unix::fs::PermissionsExt;

use pintle::remoting::codec::codes::request;
use pintle::remoting::codec::codes::response::{BAD_PARAMETER, NO_PERMISSION};

use crate::common::client::Request;
use crate::common::{Broker, failure_of, output_of, pintle, scratch, serve};
use crate::{Guarded, SECRET};

#[test]
fn off_loopback_the_broker_needs_a_user_or_leave_to_go_without() {
    let data = scratch();
    // A broker that gets past the check stops at its directory, before it listens.
    let start = |flags: &[&str]| {
        failure_of(serve("/dev/null/data".as_ref()).args(["--bind", "192.0.2.1"]).args(flags))
    };
    assert!(start(&[]).contains("--admin-secret-file admin.secret"));
    assert!(start(&["--allow-anonymous"]).contains("/dev/null/data"));
    let file = data.path().join("secret");
    for (contents, cause) in
        [("tiny\n", "8 to 256 bytes"), ("one line\nanother", "one line"), (SECRET, "/dev/null/data")]
    {
        std::fs::write(&file, contents).unwrap();
        let said = start(&["--admin-secret-file", file.to_str().unwrap()]);
        assert!(said.contains(cause) && !said.contains(contents), "{said}");
    }
}

#[test]
fn the_first_user_must_be_an_admin_and_closes_the_broker() {
    let files = scratch();
    let broker = Broker::start(&files.path().join("data"), &[]);
    let command = |words: &str| {
        let mut command = pintle();
        command
            .current_dir(files.path())
            .args(words.split(' '))
            .args(["-n", &broker.name_server.to_string()]);
        command
    };
    let mut early = broker.client().signing_as("unknown", "as yet");
    early.ok(&Request::topic("T", 1));
    assert!(failure_of(&mut command("user create shop --publish T")).contains("make an admin first"));
    std::fs::write(files.path().join("secret"), output_of(&mut command("user create admin --admin")))
        .unwrap();
    early.expect(NO_PERMISSION, &Request::send("T", 0, "x"));
    assert!(failure_of(&mut command("topic list")).contains("the broker has users"));
    output_of(&mut command("send T x --secret-file secret"));
    assert!(
        failure_of(&mut command("user disable admin --secret-file secret")).contains("no user would be able")
    );
    assert!(
        failure_of(&mut command("user delete admin --secret-file secret"))
            .contains("anybody may do anything")
    );
    assert_eq!(files.path().join("data").metadata().unwrap().permissions().mode() & 0o777, 0o700);
}

#[test]
fn changes_hold_at_once_on_open_connections_and_survive_a_crash_and_no_secret_is_shown_again() {
    let guarded = Guarded::start(&["--log-format", "json"]);
    let first = guarded.run("user create shop --publish open,other-*");
    let (mut shop, send) =
        (guarded.broker.client().signing_as("shop", first.trim()), Request::send("open", 0, "x"));
    for (change, code) in [
        ("grant shop --watch", 0),
        ("disable shop", 16),
        ("enable shop", 0),
        ("revoke shop --publish open", 16),
        ("grant shop --publish op*", 0),
    ] {
        guarded.run(&format!("user {change}"));
        shop.expect(code, &send);
    }
    guarded.run("user grant shop --subscribe open --group readers");
    let waiting = shop.start(&Request::pull("open", 0, 3).waiting(60_000));
    shop.ok(&Request::new(request::CLUSTER_INFO));
    guarded.run("user revoke shop --subscribe open");
    shop.ok(&send);
    assert_eq!(shop.finish(waiting).head.code, NO_PERMISSION);
    let second = guarded.run("user rotate shop --yes");
    shop.expect(NO_PERMISSION, &send);
    guarded.broker.client().signing_as(second.trim(), "swapped").expect(NO_PERMISSION, &send);
    guarded.user("eve", "--watch").expect(NO_PERMISSION, &Request::send("a\nforged line\u{1b}[2J", 0, "x"));
    let unreadable =
        Request::new(request::CREATE_USER).with("username", "x").body(r#"{"password":314159265358}"#);
    assert!(!guarded.client("admin").expect(BAD_PARAMETER, &unreadable).remark().contains("314159"));
    let events = Vec::from_iter(
        guarded.log().lines().map(|it| serde_json::from_str::<serde_json::Value>(it).unwrap()),
    );
    assert!(events.iter().any(|it| it["user"] == "eve" && it["level"] == "WARN" && it["client"].is_string()));

    let guarded = guarded.restart();
    guarded.broker.client().signing_as("shop", second.trim()).ok(&send);
    let list = guarded.run("user list");
    assert!(list.contains("--watch --publish op* --publish other-* --group readers"), "{list}");
    let acls = [request::LIST_USERS, request::LIST_ACLS, request::USERS, request::BROKER_SETTINGS];
    let acls = acls.map(|code| {
        String::from_utf8(guarded.client("admin").ok(&Request::new(code)).body().into()).unwrap()
    });
    let (log, Guarded { broker, files }) = (guarded.log(), guarded);
    broker.stop();
    let dump = output_of(pintle().args(["store", "dump", "--data-dir"]).arg(files.path().join("data")));
    for told in acls.iter().chain([&list, &log, &dump]) {
        assert!(
            [first.trim(), second.trim(), SECRET, "\u{1b}", "\nforged"].iter().all(|it| !told.contains(it)),
            "{told}"
        );
    }
    assert!(dump.contains("shop"));
}

#[test]
fn mistakes_are_named_and_change_nothing() {
    let guarded = Guarded::start(&[]);
    guarded.user("shop", "--publish open");
    let before = guarded.run("user list");
    for (words, cause) in [
        ("create shop --watch", "exists"),
        ("create new", "give a right"),
        ("create a/b --watch", "only letters"),
        ("grant shop --publish a*b", "may end in *"),
        ("grant shop --subscribe %DLQ%g", "goes with the right to its group"),
        ("grant ghost --watch", "there is no user ghost"),
        ("revoke shop --publish op*", "has no right --publish op*"),
        ("delete shop", "nothing was deleted"),
        ("rotate admin --yes", "comes from --admin-secret-file"),
    ] {
        let said = failure_of(&mut guarded.command(&format!("user {words}")));
        assert!(said.contains(cause), "{words}: {said}");
    }
    assert_eq!(guarded.run("user list"), before);
}

#[test]
fn anonymous_clients_that_are_allowed_beside_users_cannot_administer() {
    let guarded = Guarded::start(&["--allow-anonymous"]);
    let mut guest = guarded.broker.client();
    guest.ok(&Request::send("closed", 0, "x"));
    guest.ok(&Request::pull("closed", 0, 0));
    for code in [request::DELETE_TOPIC, request::ADD_USER, request::REGISTER_BROKER, request::REWIND] {
        guest.expect(NO_PERMISSION, &Request::new(code).with("topic", "closed"));
    }
    guest.signing_as("admin", "wrong").expect(NO_PERMISSION, &Request::send("closed", 0, "x"));
}

#[test]
fn the_load_generator_signs_over_both_protocols() {
    let guarded = Guarded::start(&[]);
    guarded.user("load", "--admin-topic pintle-bench* --admin-group pintle-bench*");
    guarded.run("bench --user load --count 2000");
    guarded.run(&format!("bench --user load --count 500 --protocol grpc --endpoint {}", guarded.broker.grpc));
}

#[test]
fn an_acl_leaves_alone_a_name_that_differs_in_letter_case() {
    let guarded = Guarded::start(&[]);
    guarded.user("shop", "--publish Orders");
    let change = |code| Request::new(code).with("subject", "User:shop");
    let entry = r#"{"resource":"topic:orders","actions":["Sub"],"decision":"Allow"}"#;
    let mut admin = guarded.client("admin");
    admin.ok(&change(request::CREATE_ACL).body(format!(r#"{{"policies":[{{"entries":[{entry}]}}]}}"#)));
    assert!(guarded.run("user list").contains("--publish Orders --subscribe orders"));
    admin.expect(BAD_PARAMETER, &change(request::DELETE_ACL).with("resource", "orders"));
    admin.ok(&change(request::DELETE_ACL).with("resource", "TOPIC:orders"));
    let list = guarded.run("user list");
    assert!(list.contains("--publish Orders") && !list.contains("--subscribe"), "{list}");
}
