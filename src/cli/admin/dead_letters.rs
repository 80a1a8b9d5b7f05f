//! `pintle dead-letters`

use clap::Subcommand;

use super::output::Verdict;
use super::tail::{Last, Stretch};
use super::{Remote, group};
use crate::broker::names;
use crate::remoting::codec::codes::{request, response};

#[derive(Subcommand)]
pub enum Command {
    /// Print the newest of a group's dead letters that have not been sent back
    List {
        #[command(flatten)]
        target: group::Target,
        #[command(flatten)]
        last: Last,
    },
    /// Give a group its dead letters again, each with its retries afresh
    Redrive(group::Target),
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::List { target, last } => list(target, last).await,
        Command::Redrive(target) => redrive(target).await,
    }
}

async fn list(target: group::Target, last: Last) -> anyhow::Result<()> {
    let mut stretches = Vec::new();
    for mut broker in target.scope.find_pintles().await?.brokers {
        let report = target.report_from(&mut broker).await?;
        stretches.extend(report.map(|report| Stretch { broker, queues: vec![report.dead_letters] }));
    }
    if stretches.is_empty() {
        return Err(Verdict::nothing_to_do(&target.missing()));
    }
    last.print(&names::dead_letter_topic(&target.group), &mut stretches, target.scope.json).await?;
    eprintln!(
        "dead letters in all: {}",
        stretches.iter().map(|it| it.queues[0].clone().count()).sum::<usize>()
    );
    Ok(())
}

async fn redrive(target: group::Target) -> anyhow::Result<()> {
    let redrive = async |broker: &mut Remote| {
        let reply =
            broker.patiently().ask_unless(response::NO_GROUP, request::REDRIVE, &target.fields()).await?;
        Ok(reply.map(|reply| reply.number("count")).transpose()?)
    };
    let outcome = target.scope.find_pintles().await?.on_each(redrive).await;
    outcome.report_sum("dead letters sent back", &target.missing())
}
