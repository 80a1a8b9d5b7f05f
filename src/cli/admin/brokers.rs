//! Finding the brokers of a cluster, and doing one thing on each.

use std::collections::BTreeSet;
use std::io::Write;

use anyhow::{bail, ensure};
use clap::Args;
use futures_util::future::join_all;

use super::{Remote, Server, plain};
use crate::cluster::MASTER_ID;
use crate::remoting::client;
use crate::remoting::codec::codes::request;

#[derive(Args)]
pub struct Brokers {
    #[command(flatten)]
    server: Server,

    /// The cluster, if the name server knows several
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
}

/// All of a cluster's brokers, or one.
#[derive(Args)]
pub struct Scope {
    #[command(flatten)]
    brokers: Brokers,

    /// Only on this broker
    #[arg(long, value_name = "NAME")]
    pub broker: Option<String>,
}

pub struct Cluster {
    pub name: String,
    pub name_server: Remote,
    pub brokers: Vec<Remote>,
}

impl Brokers {
    pub async fn find(&self) -> anyhow::Result<Cluster> {
        self.find_only(None).await
    }

    async fn find_only(&self, broker: Option<&str>) -> anyhow::Result<Cluster> {
        let mut name_server = self.server.remote();
        let mut listed = name_server.read::<client::Cluster>(request::CLUSTER_INFO).await?.broker_addr_table;
        let known: Vec<_> = listed.iter().map(|(name, it)| format!("{name} in {}", it.cluster)).collect();
        listed.retain(|name, replicas| {
            broker.is_none_or(|wanted| wanted == name)
                && self.cluster.as_ref().is_none_or(|wanted| *wanted == replicas.cluster)
        });
        let clusters = Vec::from_iter(listed.values().map(|it| it.cluster.clone()).collect::<BTreeSet<_>>());
        let name = match &clusters[..] {
            [name] => name.clone(),
            [] if known.is_empty() => bail!("the name server knows no broker"),
            [] => bail!("there is no such broker; the name server knows {}", plain(&known.join(", "))),
            _ => bail!("the name server knows {}; choose one with --cluster", plain(&clusters.join(", "))),
        };
        let apaches = name_server.client().await?.apache_brokers().await?;
        let brokers = listed.into_iter().map(|(name, mut replicas)| {
            Remote::new(plain(&name), replicas.broker_addrs.remove(&MASTER_ID), apaches.contains(&name))
        });
        Ok(Cluster { name, name_server, brokers: brokers.collect() })
    }
}

impl Scope {
    pub async fn find(&self) -> anyhow::Result<Cluster> {
        self.brokers.find_only(self.broker.as_deref()).await
    }

    /// For requests that Apache's brokers do not know.
    pub async fn find_pintles(&self) -> anyhow::Result<Cluster> {
        let mut cluster = self.find().await?;
        for broker in cluster.brokers.extract_if(.., |broker| broker.is_apache) {
            eprintln!("{} is left out, as it runs Apache RocketMQ", broker.name);
        }
        ensure!(!cluster.brokers.is_empty(), "this works only on pintle brokers");
        Ok(cluster)
    }
}

/// By broker name. A broker for which there was nothing to do is in neither list.
#[must_use]
pub(super) struct Outcome<T> {
    pub done: Vec<(String, T)>,
    failed: Vec<(String, anyhow::Error)>,
}

impl Cluster {
    pub(super) fn broker_names(&self) -> String {
        self.brokers.iter().map(|broker| &*broker.name).collect::<Vec<_>>().join(", ")
    }

    /// One broker's failure does not keep the `job` from the others.
    pub(super) async fn on_each<T>(
        &mut self,
        job: impl AsyncFn(&mut Remote) -> anyhow::Result<Option<T>>,
    ) -> Outcome<T> {
        let results = join_all(self.brokers.iter_mut().map(|broker| job(broker))).await;
        let mut outcome = Outcome { done: Vec::new(), failed: Vec::new() };
        for (broker, result) in self.brokers.iter().zip(results) {
            match result {
                Ok(done) => outcome.done.extend(done.map(|done| (broker.name.clone(), done))),
                Err(error) => outcome.failed.push((broker.name.clone(), error)),
            }
        }
        outcome
    }
}

impl<T> Outcome<T> {
    /// Prints what `show` makes of the results, if there are any. Fails if a broker did, or with `nothing`
    /// if none had anything to do.
    pub fn report(self, nothing: &str, show: impl FnOnce(Vec<(String, T)>) -> String) -> anyhow::Result<()> {
        ensure!(!self.done.is_empty() || !self.failed.is_empty(), plain(nothing));
        if !self.done.is_empty() {
            writeln!(std::io::stdout(), "{}", show(self.done))?;
        }
        let failures = self.failed.iter().map(|(name, error)| plain(&format!("failed on {name}: {error:#}")));
        ensure!(self.failed.is_empty(), failures.collect::<Vec<_>>().join("\nerror: "));
        Ok(())
    }

    pub fn report_as(self, done: &str, nothing: &str) -> anyhow::Result<()> {
        self.report(nothing, |brokers| {
            format!("{done} on {}", brokers.iter().map(|(name, _)| &**name).collect::<Vec<_>>().join(", "))
        })
    }
}

impl Outcome<u64> {
    pub fn report_sum(self, label: &str, nothing: &str) -> anyhow::Result<()> {
        self.report(nothing, |counts| format!("{label}: {}", counts.iter().map(|it| it.1).sum::<u64>()))
    }
}
