//! Where clients are told to find each broker and topic.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::Duration;

use super::Cluster;
use super::bulletins::News;
use super::charter::Charter;
use super::node::{Node, REDIAL};
use crate::broker::{Reason, Refusal, TopicSettings, names};

pub const MASTER_ID: u64 = 0;
/// For this long after a master is lost, another is expected at any moment.
const FAILOVER: Duration = Duration::from_secs(4);
/// Clients wait 3 s for a route, and ask again only after 30.
const MAX_WAIT: Duration = Duration::from_secs(2);

/// The nodes of one broker that can be reached.
#[derive(Clone, Debug)]
pub struct Whereabouts {
    pub cluster: String,
    pub name: String,
    /// By RocketMQ's broker id.
    pub remoting: BTreeMap<u64, String>,
    /// The master first. There are none for a visitor, or a broker that stands alone.
    pub grpc: Vec<SocketAddr>,
}

/// One broker's queues of a topic.
#[derive(Clone, Debug)]
pub struct Share {
    pub broker: Whereabouts,
    pub settings: TopicSettings,
}

impl Cluster {
    /// With the visitors. `here` is this node's address as the client knows it.
    pub async fn brokers(&self, here: SocketAddr) -> Vec<Whereabouts> {
        let mut brokers = self.visitors().brokers(self.broker.host.uptime());
        if let Some(node) = &self.node {
            node.await_masters().await;
            let charter = node.charter();
            brokers.extend(
                node.directory().iter().filter_map(|(name, news)| node.whereabouts(&charter, name, news)),
            );
        } else {
            brokers.push(self.alone(here));
        }
        brokers
    }

    /// With the visitors' queues, in the order of the brokers' names. It is empty if there is no such topic.
    pub async fn route(&self, topic: &str, here: SocketAddr) -> Result<Vec<Share>, Refusal> {
        let mut shares = self.visitors().hosts_of(topic, self.broker.host.uptime());
        if topic != names::AUTO_CREATE_TEMPLATE || self.may_auto_create() {
            shares.extend(self.own_route(topic, here).await?);
        }
        shares.sort_by(|one, other| one.broker.name.cmp(&other.broker.name));
        Ok(shares)
    }

    pub(super) fn may_auto_create(&self) -> bool {
        !self.visitors().forbid_auto_creation(self.broker.host.uptime())
    }

    /// With each broker's topics, and the visitors'.
    pub fn topic_names(&self) -> BTreeSet<String> {
        let mut names: BTreeSet<_> = self.visitors().topics(self.broker.host.uptime()).cloned().collect();
        match &self.node {
            Some(node) => {
                names.extend(node.directory().values().flat_map(|news| news.topics.keys()).cloned())
            }
            None => names.extend(self.broker.listing(None).topics.into_iter().map(|(name, _)| name)),
        }
        names
    }

    /// Without the visitors' queues.
    pub async fn own_route(&self, topic: &str, here: SocketAddr) -> Result<Vec<Share>, Refusal> {
        let Some(node) = &self.node else {
            return Ok(Vec::from_iter(
                self.broker.route(topic).map(|settings| Share { broker: self.alone(here), settings }),
            ));
        };
        node.await_masters().await;
        let (charter, directory) = (node.charter(), node.directory());
        let brokers =
            directory.iter().filter_map(|(name, news)| Some((node.whereabouts(&charter, name, news)?, news)));
        let brokers: Vec<_> = brokers.collect();
        if brokers.iter().all(|(broker, _)| !broker.remoting.contains_key(&MASTER_ID)) {
            // It may be this node that is cut off, and then the routes that clients have are the better ones.
            return Err(Reason::Unavailable.because("this node can reach no master"));
        }
        let share = |(broker, news): (Whereabouts, &News)| {
            let settings = match topic {
                _ if broker.name == node.name() && self.broker.is_in_office() => self.broker.route(topic),
                names::AUTO_CREATE_TEMPLATE => news.auto_creates.then(TopicSettings::template),
                _ => news.topics.get(topic).cloned(),
            };
            Some(Share { broker, settings: settings? })
        };
        Ok(brokers.into_iter().filter_map(share).collect())
    }

    fn alone(&self, here: SocketAddr) -> Whereabouts {
        let (cluster, name) =
            (self.broker.config.cluster_name.clone(), self.broker.config.broker_name.clone());
        Whereabouts { cluster, name, remoting: [(MASTER_ID, here.to_string())].into(), grpc: Vec::new() }
    }

    /// The broker id of the node that is to serve the next pull of a backlog in `queue`.
    pub fn reader_of_backlog(&self, queue: u32) -> u64 {
        let Some((node, team)) = self.node.as_ref().and_then(|node| Some((node, node.team()?))) else {
            return MASTER_ID;
        };
        let followers: Vec<_> = team.in_sync.iter().filter(|&&id| Some(id) != team.master()).collect();
        match followers.get(queue as usize % followers.len().max(1)) {
            _ if team.master() != Some(node.id) => node.charter().number_of(node.id),
            Some(&&follower) => node.charter().number_of(follower),
            None => MASTER_ID,
        }
    }
}

impl Node {
    /// A client that asks in the middle of a failover is better served a little later.
    pub(super) async fn await_masters(&self) {
        let give_up = self.now() + MAX_WAIT;
        let is_expected = |(name, news): (&String, &News)| {
            news.health(self.epoch_of(name), self.now()).is_none() && self.now() < news.heard_at + FAILOVER
        };
        let is_unsettled = || {
            let directory = self.directory();
            directory.is_empty() || directory.iter().any(is_expected)
        };
        while is_unsettled() && self.now() < give_up {
            self.sleep(REDIAL / 5).await;
        }
    }

    /// Without a master that is heard, it lists the followers that were connected or in sync, for reading.
    fn whereabouts(&self, charter: &Charter, name: &str, news: &News) -> Option<Whereabouts> {
        let team = charter.teams.get(name)?;
        let health = news.health(team.epoch, self.now());
        let is_here = name == self.name() && self.broker.is_in_office();
        let master = team.master().filter(|_| health.is_some() || is_here);
        let is_listed =
            |id| health.map_or(team.in_sync.contains(&id), |health| health.lags.contains_key(&id));
        let followers = charter.holders(name).filter(|&(id, _)| Some(id) != team.master() && is_listed(id));
        let nodes: Vec<_> = (master.map(|id| (MASTER_ID, &charter.nodes[&id])).into_iter())
            .chain(followers.map(|(id, member)| (charter.number_of(id), member)))
            .collect();
        (!nodes.is_empty()).then(|| Whereabouts {
            cluster: self.broker.config.cluster_name.clone(),
            name: name.into(),
            remoting: nodes.iter().map(|(id, member)| (*id, member.remoting.to_string())).collect(),
            grpc: nodes.iter().map(|(_, member)| member.grpc).collect(),
        })
    }
}
