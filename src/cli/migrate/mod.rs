//! `pintle migrate`: moving a live cluster from Apache RocketMQ's brokers to pintle's.

mod check;
mod cut_over;
mod import;
mod inventory;
mod parked;

use std::io::Write;
use std::time::Duration;

use anyhow::ensure;
use clap::{Args, Subcommand};

use super::admin::{Brokers, Cluster, Remote, plain};

#[derive(Subcommand)]
pub enum Command {
    /// Copy the old brokers' topics and groups to the pintle brokers, which then share their traffic
    ///
    /// What pintle has already is left alone. Ordered topics stay closed until their cut-over.
    Import(import::Import),
    /// Move an ordered topic to pintle and keep its order
    ///
    /// Sends to it fail until clients have refreshed their routes. If interrupted, run it again.
    CutOver(cut_over::CutOver),
    /// List what is left on the old brokers
    ///
    /// Exits with success only if they can be removed.
    Check(check::Check),
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Import(import) => import.run().await,
        Command::CutOver(cut_over) => cut_over.run().await,
        Command::Check(check) => check.run().await,
    }
}

#[derive(Args)]
struct Patience {
    /// The longest that a client takes to refresh its routes
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = crate::runtime::parse_duration)]
    route_refresh: Duration,
}

/// A cluster's brokers, by make.
struct Sides {
    cluster: String,
    name_server: Remote,
    old: Vec<Remote>,
    new: Vec<Remote>,
}

impl Sides {
    /// Of the old brokers, it has only the one that is named, if one is.
    async fn find(brokers: &Brokers, only_old: Option<&str>) -> anyhow::Result<Self> {
        let Cluster { name: cluster, name_server, brokers, .. } = brokers.find().await?;
        let (mut old, new): (Vec<_>, Vec<_>) = brokers.into_iter().partition(|broker| broker.is_apache);
        old.retain(|broker| only_old.is_none_or(|name| name == broker.name));
        ensure!(
            !old.is_empty(),
            "{cluster} has no Apache broker{}; give --name-server one that it registers with",
            only_old.map(|name| format!(" called {name}")).unwrap_or_default(),
        );
        ensure!(
            !new.is_empty(),
            "{cluster} has no pintle broker; start one with --name-servers and --cluster-name {cluster}"
        );
        Ok(Self { cluster, name_server, old, new })
    }
}

/// A move goes on even if nobody reads of its progress.
fn say(line: impl AsRef<str>) {
    let _ = writeln!(std::io::stdout(), "{}", plain(line.as_ref()));
}
