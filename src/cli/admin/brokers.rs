//! Finding the brokers of a cluster, and doing one thing on each.

use std::collections::BTreeSet;

use anyhow::{bail, ensure};
use clap::Args;
use futures_util::future::join_all;
use indexmap::IndexMap;
use serde::Serialize;

use super::output::{Verdict, print, print_json};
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

    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

pub struct Cluster {
    pub name: String,
    pub name_server: Remote,
    pub brokers: Vec<Remote>,
    as_json: bool,
}

impl Brokers {
    pub async fn find(&self) -> anyhow::Result<Cluster> {
        self.find_only(None).await
    }

    async fn find_only(&self, broker: Option<&str>) -> anyhow::Result<Cluster> {
        let mut name_server = self.server.remote()?;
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
            name_server.broker(
                plain(&name),
                replicas.broker_addrs.remove(&MASTER_ID),
                apaches.contains(&name),
            )
        });
        Ok(Cluster { brokers: brokers.collect(), name, name_server, as_json: false })
    }
}

impl Scope {
    pub async fn find(&self) -> anyhow::Result<Cluster> {
        Ok(Cluster { as_json: self.json, ..self.brokers.find_only(self.broker.as_deref()).await? })
    }

    /// Those that have `topic`.
    pub async fn find_hosts(&self, topic: &str) -> anyhow::Result<Vec<(Remote, client::BrokerQueues)>> {
        let Cluster { mut name_server, brokers, .. } = self.find().await?;
        let route = name_server.client().await?.routes(&[topic]).await?.pop().unwrap_or_default();
        Ok(brokers
            .into_iter()
            .filter_map(|broker| route.on(&broker.name).cloned().map(|it| (broker, it)))
            .collect())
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
    as_json: bool,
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
        let mut outcome = Outcome { done: Vec::new(), failed: Vec::new(), as_json: self.as_json };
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
    pub fn unless_any_failed(self) -> anyhow::Result<Vec<(String, T)>> {
        let failures = self.failed.iter().map(|(name, error)| plain(&format!("failed on {name}: {error:#}")));
        ensure!(self.failed.is_empty(), failures.collect::<Vec<_>>().join("\nerror: "));
        Ok(self.done)
    }

    /// Prints what `show` makes of the results, if there are any. Fails if a broker did, or with `nothing`
    /// if none had anything to do.
    pub fn report(
        mut self,
        nothing: &str,
        show: impl FnOnce(Vec<(String, T)>) -> String,
    ) -> anyhow::Result<()>
    where
        T: Serialize,
    {
        match std::mem::take(&mut self.done) {
            done if done.is_empty() && self.failed.is_empty() => return Err(Verdict::nothing_to_do(nothing)),
            done if self.as_json => print_json(&IndexMap::<_, _>::from_iter(done))?,
            done if done.is_empty() => {}
            done => print(&show(done))?,
        }
        self.unless_any_failed().map(drop)
    }

    pub fn report_as(self, verb: &str, nothing: &str) -> anyhow::Result<()> {
        let done = self.done.into_iter().map(|(name, _)| (name, verb)).collect();
        Outcome { done, failed: self.failed, as_json: self.as_json }.report(nothing, |brokers| {
            format!("{verb} on {}", brokers.iter().map(|(name, _)| &**name).collect::<Vec<_>>().join(", "))
        })
    }
}

impl Outcome<u64> {
    pub fn report_sum(self, label: &str, nothing: &str) -> anyhow::Result<()> {
        self.report(nothing, |counts| format!("{label}: {}", counts.iter().map(|it| it.1).sum::<u64>()))
    }
}
