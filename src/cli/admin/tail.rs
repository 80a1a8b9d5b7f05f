//! `pintle tail`: reading a topic without moving any group.

use std::ops::Range;
use std::time::Duration;

use anyhow::bail;

use super::output::{Verdict, print, print_json};
use super::shown::line;
use super::topic::{missing, topic_name};
use super::{Remote, Scope};
use crate::broker::{Shown, names};
use crate::remoting::client::{Problem, successful};
use crate::remoting::codec::codes::{pull_flag, request, response};
use crate::runtime::{Host, Machine};
use crate::store::message::Message;

const POLLED_EVERY: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Command {
    #[arg(value_parser = topic_name)]
    topic: String,
    #[command(flatten)]
    last: Last,
    /// Go on printing messages as they come
    #[arg(short, long)]
    follow: bool,
    #[command(flatten)]
    scope: Scope,
}

#[derive(clap::Args)]
pub struct Last {
    /// How many of the newest to print
    #[arg(short, long, default_value_t = 10)]
    count: u16,
}

/// Some offsets of each queue of a topic on one broker.
pub struct Stretch {
    pub broker: Remote,
    pub queues: Vec<Range<u64>>,
}

pub async fn run(Command { topic, last, follow, scope }: Command) -> anyhow::Result<()> {
    let mut stretches = Vec::new();
    for (mut broker, queues) in scope.find_hosts(&topic).await? {
        let queues = broker.client().await?.bounds(&topic, queues.read_queue_nums).await?;
        stretches.push(Stretch { broker, queues });
    }
    if stretches.is_empty() {
        return Err(Verdict::nothing_to_do(&missing(&topic)));
    }
    last.print(&topic, &mut stretches, scope.json).await?;
    if !follow {
        return Ok(());
    }
    loop {
        Machine.sleep(POLLED_EVERY).await;
        for Stretch { broker, queues } in &mut stretches {
            let ends =
                broker.client().await?.max_offsets((0..queues.len() as u32).map(|it| (&*topic, it))).await?;
            for ((queue, seen), end) in (0..).zip(queues).zip(ends) {
                *seen = seen.end..end;
                read(broker, (&topic, queue), seen.clone(), |message| show(&message, scope.json)).await?;
            }
        }
    }
}

fn show(message: &Shown, as_json: bool) -> anyhow::Result<()> {
    if as_json { print_json(message) } else { print(&line(message)) }
}

impl Last {
    /// Oldest first.
    pub async fn print(&self, topic: &str, stretches: &mut [Stretch], as_json: bool) -> anyhow::Result<()> {
        let (count, mut newest) = (usize::from(self.count), Vec::new());
        for Stretch { broker, queues } in stretches {
            for (queue, Range { start, end }) in (0..).zip(queues.iter().cloned()) {
                let keep = |message| {
                    newest.push(message);
                    Ok(())
                };
                read(broker, (topic, queue), start.max(end.saturating_sub(count as u64))..end, keep).await?;
                newest.sort_by_key(|message: &Shown| (message.stored_at, message.position));
                newest.drain(..newest.len().saturating_sub(count));
            }
        }
        newest.iter().try_for_each(|message| show(message, as_json))
    }
}

async fn read(
    broker: &mut Remote,
    (topic, queue): (&str, u32),
    mut offsets: Range<u64>,
    mut visit: impl FnMut(Shown) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    while !offsets.is_empty() {
        let fields = [
            ("consumerGroup", names::TOOLS),
            ("topic", topic),
            ("queueId", &queue.to_string()),
            ("queueOffset", &offsets.start.to_string()),
            ("maxMsgNums", &offsets.clone().count().min(i32::MAX as usize).to_string()),
            ("sysFlag", &pull_flag::HAS_SUBSCRIPTION.to_string()),
            ("subscription", "*"),
            ("commitOffset", "0"),
            ("suspendTimeoutMillis", "0"),
            ("subVersion", "0"),
        ];
        let reply = broker.call(request::PULL, &fields, &[]).await?;
        // Messages can expire meanwhile.
        if !matches!(reply.head.code, response::OFFSET_MOVED | response::NO_MATCH) {
            successful(&reply)?;
        }
        let wanted = Message::decode_all(reply.body()).filter(|message| offsets.contains(&message.offset));
        wanted.map(|message| Shown::of(&broker.name, &message, usize::MAX)).try_for_each(&mut visit)?;
        match reply.number("nextBeginOffset")? {
            next if next > offsets.start => offsets.start = next,
            _ => bail!(Problem::refused(&reply)),
        }
    }
    Ok(())
}
