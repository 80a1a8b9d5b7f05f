//! `pintle message`: finding a message, and what has become of it.

use super::shown::short_body;
use super::topic::topic_name;
use super::{Remote, Scope, table, times};
use crate::broker::{Doubt, Fate, Found, Shown};
use crate::remoting::codec::codes::{request, response};

#[derive(clap::Args)]
pub struct Command {
    #[arg(value_parser = topic_name)]
    topic: String,
    /// Its id, its offset id or one of its keys
    #[arg(value_name = "ID|KEY", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    key: String,
    /// How many of the newest to show from each broker
    #[arg(short, long, default_value_t = 10, value_parser = clap::value_parser!(u8).range(1..=64))]
    count: u8,
    #[command(flatten)]
    scope: Scope,
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    let fields =
        [("topic", &*command.topic), ("key", command.key.trim()), ("maxNum", &command.count.to_string())];
    let find = async |broker: &mut Remote| {
        let found = broker.read_unless(response::NO_TOPIC, request::FIND_MESSAGES, &fields).await?;
        Ok(found.filter(|found: &Vec<Found>| !found.is_empty()))
    };
    let nothing = format!(
        "no message in {} has this id or key; one that waits is listed by `pintle timers` or `pintle transaction list`",
        command.topic
    );
    command.scope.find_pintles().await?.on_each(find).await.report(&nothing, |brokers| {
        brokers.into_iter().flat_map(|(_, found)| found).map(describe).collect::<Vec<_>>().join("\n\n")
    })
}

fn describe(Found { message, groups }: Found) -> String {
    let Shown { broker, queue, offset, .. } = &message;
    let facts = [
        ("offset id", message.offset_id.clone()),
        ("place", format!("{broker}, queue {queue}, offset {offset}")),
        ("stored", times::show(message.stored_at)),
        ("body", short_body(&message)),
    ];
    let properties = message.properties.iter().map(|(name, value)| [name.clone(), value.clone()]);
    let facts = facts.into_iter().map(|(label, value)| [label.into(), value]).chain(properties);
    let fates = match groups.len() {
        0 => "no group has subscribed to its topic".into(),
        _ => table(["GROUP", "STATE"], groups.into_iter().map(|(group, fate)| [group, explain(fate)])),
    };
    format!("{}\n\n{fates}", table(["MESSAGE", &super::plain(&message.id)], facts))
}

fn explain(fate: Fate) -> String {
    match fate {
        Fate::Untracked => "unknown: its members each keep their own place".into(),
        Fate::Filtered => "not wanted by the group's filter".into(),
        Fate::BeforeStart => "skipped: the group starts after it".into(),
        Fate::Waiting { behind, members: 0 } => format!("waiting behind {behind}: no member is online"),
        Fate::Waiting { behind, .. } => format!("waiting behind {behind}, or being handled"),
        Fate::Leased { deliveries, until } => {
            format!("in delivery {deliveries}, leased until {}", times::show(until))
        }
        Fate::RetryDue { failures, at } => {
            format!("to be retried at {} (failures: {failures})", times::show(at))
        }
        Fate::Retrying { failures } => format!("waiting in the retry queue (failures: {failures})"),
        Fate::DeadLetter { failures } => format!("a dead letter (failures: {failures})"),
        Fate::Consumed { doubt: None } => "consumed".into(),
        Fate::Consumed { doubt: Some(Doubt::OlderThanSubscription) } => {
            "consumed, unless the group started after it".into()
        }
        Fate::Consumed { doubt: Some(Doubt::TooManyTimers) } => {
            "consumed, unless a retry is among the later timers".into()
        }
    }
}
