//! `pintle timers`

use super::topic::{missing, topic_name};
use super::{Remote, Scope, table, times};
use crate::broker::PendingTimers;
use crate::remoting::codec::codes::{request, response};

#[derive(clap::Args)]
pub struct Command {
    /// Only those for this topic
    #[arg(value_parser = topic_name)]
    topic: Option<String>,
    #[command(flatten)]
    scope: Scope,
}

pub async fn run(Command { topic, scope }: Command) -> anyhow::Result<()> {
    let topic = topic.unwrap_or_default();
    let list = async |broker: &mut Remote| {
        broker.read_unless(response::NO_TOPIC, request::PENDING_TIMERS, &[("topic", &topic)]).await
    };
    scope.find_pintles().await?.on_each(list).await.report(&missing(&topic), describe)
}

fn describe(lists: Vec<(String, PendingTimers)>) -> String {
    let is_partial = lists.iter().any(|(_, list)| list.is_partial);
    let mut timers: Vec<_> = lists.into_iter().flat_map(|(_, list)| list.soonest).collect();
    timers.sort_by_key(|timer| timer.due);
    let rows =
        timers.iter().map(|it| [times::show(it.due), it.topic.clone(), it.id.clone(), it.keys.clone()]);
    match (timers.is_empty(), is_partial) {
        (true, false) => "no timer is pending".into(),
        (true, true) => {
            "none of the soonest timers is for this topic; there are too many to look through all".into()
        }
        (false, _) => {
            table(["DUE", "TOPIC", "ID", "KEYS"], rows)
                + if is_partial { "\nand perhaps later ones" } else { "" }
        }
    }
}
