//! `pintle cluster`: seeing the nodes, and moving or removing them.

use std::io::Write;
use std::time::Duration;

use anyhow::bail;
use bytesize::ByteSize;
use clap::Subcommand;

use super::output::print_json;
use super::{Consent, Server, plain, table};
use crate::cluster::{BrokerStatus, NodeStatus, Operation, Status};
use crate::remoting::codec::codes::request;
use crate::runtime::{Host, Machine};

const SETTLING: Duration = Duration::from_secs(5);

#[derive(Subcommand)]
pub enum Command {
    /// List each broker's nodes, and what needs attention
    Status {
        /// Print it as JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        server: Server,
    },
    /// Make an in-sync replica its broker's master. No send fails
    HandOver(Target),
    /// Take a node out of the cluster for good. With a broker's last node go all its messages
    Remove {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        consent: Consent,
    },
    /// Make a node master although it is not in sync, when those that are have been lost
    Promote {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(clap::Args)]
pub struct Target {
    /// As `pintle cluster status` lists it; the port may be left out
    #[arg(value_name = "HOST[:PORT]")]
    node: String,
    #[command(flatten)]
    server: Server,
}

pub async fn run(command: Command) -> anyhow::Result<()> {
    let (Target { node, server }, operation, consent) = match command {
        Command::Status { json, server } => return print(&status(&server).await?, json),
        Command::HandOver(target) => (target, Operation::HandOver, None),
        Command::Remove { target, consent } => (target, Operation::Remove, Some(consent)),
        Command::Promote { target, consent } => (target, Operation::Promote, Some(consent)),
    };
    let before = status(&server).await?;
    let (broker @ BrokerStatus { name, nodes, .. }, NodeStatus { address, role, .. }) =
        find(&before, node.trim())?;
    let is_last = role != "witness" && nodes.iter().filter(|node| node.role != "witness").count() == 1;
    let (question, done) = match operation {
        Operation::Remove if is_last => {
            (format!("remove {address}, and {name} with all its messages?"), "removed".into())
        }
        Operation::Remove => (format!("remove {address} from the cluster for good?"), "removed".into()),
        _ => (
            format!("give up every message of {name} that {address} lacks?"),
            format!("the master of {name}"),
        ),
    };
    consent.map_or(Ok(()), |consent| consent.require(&question, "nothing was changed"))?;
    let is_hand_over = operation == Operation::HandOver;
    let mut asked = match nodes.iter().find(|node| node.role == "master") {
        _ if !is_hand_over => server.remote()?,
        Some(master) => {
            server.remote()?.broker(format!("the master of {name}"), Some(master.remoting.clone()), false)
        }
        None => bail!("{name} has no master that could hand over"),
    };
    let operation = serde_json::to_value(operation)?;
    let fields = [("operation", operation.as_str().unwrap_or_default()), ("node", address)];
    asked.ask(request::NODE_OPERATION, &fields, &[]).await?;
    if is_hand_over {
        outwait_new_alerts(&server, broker).await?;
    }
    Ok(writeln!(std::io::stdout(), "{} is {}", plain(address), plain(&done))?)
}

/// A new master has yet to hear from the others, and until then reports them missing.
async fn outwait_new_alerts(server: &Server, before: &BrokerStatus) -> anyhow::Result<()> {
    let give_up = Machine.uptime() + SETTLING;
    let has_new_alert = |now: &BrokerStatus| {
        now.name == before.name && now.alerts.iter().any(|it| !before.alerts.contains(it))
    };
    while Machine.uptime() < give_up && status(server).await?.brokers.iter().any(has_new_alert) {
        Machine.sleep(SETTLING / 100).await;
    }
    Ok(())
}

async fn status(server: &Server) -> anyhow::Result<Status> {
    Ok(serde_json::from_slice(server.remote()?.ask(request::NODE_STATUS, &[], &[]).await?.body())?)
}

fn find<'a>(status: &'a Status, wanted: &str) -> anyhow::Result<(&'a BrokerStatus, &'a NodeStatus)> {
    let all = || status.brokers.iter().flat_map(|broker| broker.nodes.iter().map(move |node| (broker, node)));
    let is_meant = |address: &str| {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        [address, host, host.trim_matches(['[', ']'])].iter().any(|name| name.eq_ignore_ascii_case(wanted))
    };
    match all().filter(|(_, node)| is_meant(&node.address)).collect::<Vec<_>>()[..] {
        [only] => Ok(only),
        _ => {
            let known: Vec<_> = all().map(|(_, node)| plain(&node.address)).collect();
            bail!("{wanted:?} does not name exactly one of the nodes, which are {}", known.join(", "))
        }
    }
}

fn print(status: &Status, is_json: bool) -> anyhow::Result<()> {
    let mut out = std::io::stdout();
    if is_json {
        return print_json(status);
    }
    let rows = status.brokers.iter().flat_map(|broker| {
        broker.nodes.iter().map(|node| {
            let state = match node {
                NodeStatus { is_reachable: false, .. } => "unreachable".into(),
                NodeStatus { is_in_sync: true, .. } => "in sync".into(),
                NodeStatus { role, .. } if role == "witness" => "voting".into(),
                NodeStatus { lag_bytes: Some(lag), .. } => format!("{} behind", ByteSize(*lag)),
                NodeStatus { .. } => "not following".into(),
            };
            [broker.name.clone(), node.address.clone(), node.role.clone(), state]
        })
    });
    writeln!(out, "{}", table(["BROKER", "NODE", "ROLE", "STATE"], rows))?;
    for BrokerStatus { name, alerts, .. } in &status.brokers {
        alerts.iter().try_for_each(|alert| writeln!(out, "alert: {}: {}", plain(name), plain(alert)))?;
    }
    Ok(())
}
