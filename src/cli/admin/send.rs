//! `pintle send`

use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use anyhow::ensure;
use serde_json::json;

use super::output::{Verdict, print, print_json};
use super::topic::topic_name;
use super::{Scope, plain, times};
use crate::broker::{Permission, UniqueKeys, names};
use crate::remoting::codec::codes::request;
use crate::runtime::{Host, Machine};
use crate::store::message::MAX_BODY;
use crate::store::properties::{self, KEYS, TAGS, UNIQUE_KEY};

#[derive(clap::Args)]
pub struct Command {
    #[arg(value_parser = topic_name)]
    topic: String,
    /// [default: all of standard input]
    body: Option<OsString>,
    /// What tag filters go by
    #[arg(short, long, value_parser = text)]
    tag: Option<String>,
    /// What the message can be found by; repeat it for more
    #[arg(short, long, value_parser = key)]
    key: Vec<String>,
    /// What SQL filters go by; repeat it for more
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = property)]
    property: Vec<(String, String)>,
    /// Deliver it only after this long, such as 10m
    #[arg(long, value_name = "TIME", value_parser = times::duration)]
    delay: Option<Duration>,
    /// [default: any]
    #[arg(long, value_name = "NUMBER")]
    queue: Option<u32>,
    #[command(flatten)]
    scope: Scope,
}

/// Control characters divide properties from each other.
fn text(text: &str) -> Result<String, &'static str> {
    let is_sound = !text.is_empty() && !text.contains(char::is_control);
    is_sound.then(|| text.into()).ok_or("it must not be empty or have a control character")
}

fn key(key: &str) -> Result<String, &'static str> {
    if key.contains(' ') { Err("a space would make it two keys") } else { text(key) }
}

fn property(pair: &str) -> Result<(String, String), &'static str> {
    let (name, value) = pair.split_once('=').ok_or("give a name and a value, such as region=eu")?;
    Ok((text(name)?, text(value)?))
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    let Command { topic, body, tag, key, property, delay, queue, scope } = command;
    let mut body = body.map(OsString::into_vec);
    if body.is_none() {
        std::io::stdin().take(MAX_BODY as u64 + 1).read_to_end(body.insert(Vec::new()))?;
    }
    let body = body.unwrap_or_default();
    ensure!((1..=MAX_BODY).contains(&body.len()), "a body must be 1 to {MAX_BODY} bytes long");

    let mut hosts = scope.find_hosts(&topic).await?;
    if hosts.is_empty() {
        return Err(Verdict::nothing_to_do(&format!(
            "there is no topic {topic}; make it with `pintle topic create`"
        )));
    }
    hosts.retain(|(_, queues)| {
        Permission(queues.perm).allows(Permission::WRITE) && queue.unwrap_or(0) < queues.write_queue_nums
    });
    ensure!(
        !hosts.is_empty(),
        "no broker takes messages for {topic}{}",
        queue.map_or("", |_| " in that queue")
    );
    let (mut broker, queues) = hosts.swap_remove(fastrand::usize(..hosts.len()));

    let (id, mut packed) = (UniqueKeys::new(&Machine).next(Machine.now()), Vec::new());
    let (id, delay) = (str::from_utf8(&id)?, delay.map(|time| time.as_millis().to_string()));
    let own =
        [(TAGS, tag), (KEYS, Some(key.join(" ")).filter(|it| !it.is_empty())), ("TIMER_DELAY_MS", delay)];
    property.iter().for_each(|(name, value)| properties::push(&mut packed, name, value));
    own.iter()
        .filter_map(|(name, it)| Some((name, it.as_ref()?)))
        .for_each(|(name, it)| properties::push(&mut packed, name, it));
    properties::push(&mut packed, UNIQUE_KEY, id);
    let queue = queue.unwrap_or_else(|| fastrand::u32(..queues.write_queue_nums));
    let fields = [
        ("producerGroup", "pintle-send"),
        ("topic", &topic),
        ("defaultTopic", names::AUTO_CREATE_TEMPLATE),
        ("defaultTopicQueueNums", "1"),
        ("queueId", &queue.to_string()),
        ("sysFlag", "0"),
        ("bornTimestamp", &Machine.now().to_string()),
        ("flag", "0"),
        ("properties", str::from_utf8(&packed)?),
    ];
    let reply = broker.ask(request::SEND, &fields, &body).await?;
    if scope.json {
        print_json(
            &json!({"id": id, "offset_id": reply.text("msgId")?, "broker": broker.name, "queue": queue}),
        )
    } else {
        print(&plain(&format!("sent {id} to {}/{queue}", broker.name)))
    }
}
