//! `pintle dead-letters`

use clap::Subcommand;

use super::{Remote, group};
use crate::remoting::codec::codes::{request, response};

#[derive(Subcommand)]
pub enum Command {
    /// Give a group its dead letters again, each with its retries afresh
    Redrive(group::Target),
}

pub async fn run(Command::Redrive(target): Command) -> anyhow::Result<()> {
    let redrive = async |broker: &mut Remote| {
        let fields = [("consumerGroup", &*target.group)];
        let reply = broker.patiently().ask_unless(response::NO_GROUP, request::REDRIVE, &fields).await?;
        Ok(reply.map(|reply| reply.number("count")).transpose()?)
    };
    let outcome = target.scope.find_pintles().await?.on_each(redrive).await;
    outcome.report_sum("dead letters sent back", &target.missing())
}
