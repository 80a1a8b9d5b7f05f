//! `pintle group rewind`

use super::group::Target;
use super::output::Verdict;
use super::topic::topic_name;
use super::{Consent, Remote, table, times};
use crate::broker::Effect;
use crate::remoting::codec::codes::{request, response};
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
        let (topic, time) = (self.topic.as_deref().unwrap_or_default(), self.to.to_string());
        let fields = [("consumerGroup", &*self.target.group), ("topic", topic), ("timestamp", &time)];
        let effects = broker.read_unless(response::NO_GROUP, request::REWIND_PREVIEW, &fields).await?;
        Ok(effects.filter(|effects: &Vec<Effect>| !effects.is_empty()))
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
