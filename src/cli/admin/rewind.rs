//! `pintle group rewind`

use serde::Serialize;

use super::group::Target;
use super::output::Verdict;
use super::topic::topic_name;
use super::{Consent, Remote, table, times};
use crate::broker::{TopicProgress, names};
use crate::remoting::client::successful;
use crate::remoting::codec::codes::{request, response};
use crate::remoting::codec::{Command as Reply, FrameWriter};
use crate::runtime::Millis;

#[derive(clap::Args)]
pub struct Command {
    #[command(flatten)]
    target: Target,
    /// start, now, a time ago such as -1h, or a date such as '2026-03-01 14:30'
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = times::moment)]
    to: Millis,
    /// [default: all that the group has subscribed to, but not its retries]
    #[arg(long, value_parser = topic_name)]
    topic: Option<String>,
    /// Only show what would happen
    #[arg(long, conflicts_with = "yes")]
    preview: bool,
    #[command(flatten)]
    consent: Consent,
}

/// Counts of messages.
#[derive(Serialize)]
struct Effect {
    topic: String,
    delivered_again: u64,
    skipped: u64,
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    let (group, mut cluster) = (&*command.target.group, command.target.scope.find_pintles().await?);
    let nothing =
        format!("there is no group {group} that reads {}", command.topic.as_deref().unwrap_or("any topic"));
    let preview = cluster.on_each(async |broker| command.foresee(broker).await).await;
    if command.preview {
        return preview.report(&nothing, |effects| describe(&effects));
    }
    // It is better not begun than done on some brokers only.
    let effects = preview.unless_any_failed()?;
    if effects.is_empty() {
        return Err(Verdict::nothing_to_do(&nothing));
    }
    eprintln!("{}", describe(&effects));
    command
        .consent
        .require(&format!("move {group} to {}?", times::show(command.to)), "nothing was changed")?;
    let rewind = async |broker: &mut Remote| {
        let Some((_, effects)) = effects.iter().find(|(name, _)| *name == broker.name) else {
            return Ok(None);
        };
        for Effect { topic, .. } in effects {
            let fields = [("group", group), ("topic", topic), ("timestamp", &command.to.to_string())];
            broker.ask(request::REWIND, &fields, &[]).await?;
        }
        Ok(Some(()))
    };
    cluster.on_each(rewind).await.report_as("moved", &nothing)
}

impl Command {
    async fn foresee(&self, broker: &mut Remote) -> anyhow::Result<Option<Vec<Effect>>> {
        let fields =
            [("consumerGroup", &*self.target.group), ("topic", self.topic.as_deref().unwrap_or_default())];
        let topics: Option<Vec<TopicProgress>> =
            broker.read_unless(response::NO_GROUP, request::PROGRESS, &fields).await?;
        let is_meant = |it: &TopicProgress| self.topic.is_some() || names::group_of_own(&it.topic).is_none();
        let mut effects = Vec::new();
        for TopicProgress { topic, queues, .. } in topics.into_iter().flatten().filter(is_meant) {
            let write = |frame: FrameWriter<'_>, queue: u32| {
                frame.field("topic", &topic).number("queueId", queue).number("timestamp", self.to).finish(&[])
            };
            let read = |reply: &Reply<'_>| Ok(successful(reply)?.number::<u64>("offset")?);
            let numbers = queues.iter().map(|progress| progress.queue);
            let targets =
                broker.client().await?.call_each(request::OFFSET_AT_TIME, numbers, write, read).await?;
            let moves = || queues.iter().map(|progress| progress.consumed).zip(targets.iter().copied());
            let delivered_again = moves().map(|(from, to)| from.saturating_sub(to)).sum();
            effects.push(Effect {
                topic,
                delivered_again,
                skipped: moves().map(|(from, to)| to.saturating_sub(from)).sum(),
            });
        }
        Ok(Some(effects).filter(|effects| !effects.is_empty()))
    }
}

fn describe(brokers: &[(String, Vec<Effect>)]) -> String {
    let rows = brokers.iter().flat_map(|(broker, effects)| {
        effects.iter().map(|it| {
            [it.topic.clone(), broker.clone(), it.delivered_again.to_string(), it.skipped.to_string()]
        })
    });
    table(["TOPIC", "BROKER", "DELIVERED AGAIN", "SKIPPED"], rows)
}
