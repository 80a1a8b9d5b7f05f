//! What an operator can see of a cluster, and do to it.

use std::rc::Rc;
use std::time::Duration;

use futures_channel::oneshot;
use serde::{Deserialize, Serialize};

use super::Cluster;
use super::charter::{Charter, Kind, Member, Motion, NodeId};
use super::node::Node;
use crate::broker::Overview;
use crate::runtime::mailbox::on_core;

/// Clients ask for routes every 30 s.
const STALE_ROUTES: Duration = Duration::from_secs(35);
const HAND_OVER: Duration = Duration::from_secs(6);

#[derive(Debug, Serialize, Deserialize)]
pub struct Status {
    pub brokers: Vec<BrokerStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BrokerStatus {
    pub name: String,
    pub epoch: u64,
    /// None unless the node that was asked hears from it.
    pub master: Option<String>,
    pub takes_sends: bool,
    pub alerts: Vec<String>,
    pub nodes: Vec<NodeStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct NodeStatus {
    /// Of its cluster port.
    pub address: String,
    pub remoting: String,
    pub role: String,
    pub is_in_sync: bool,
    /// By its broker's master.
    pub is_reachable: bool,
    /// Of a follower that is connected.
    pub lag_bytes: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Operation {
    /// Ask this of the master.
    HandOver,
    Remove,
    /// Whatever the node lacks is lost.
    Promote,
}

impl Cluster {
    /// With the alerts of its broker's replicas.
    pub async fn overview(&self) -> Overview {
        let mut overview = self.broker.overview().await;
        overview
            .alerts
            .extend(self.node.iter().flat_map(|node| node.status_of(&node.charter(), node.name()).alerts));
        overview
    }

    /// Whether clients are served here, and the node counts as the copy that it is meant to be.
    pub fn readiness(&self) -> Result<(), &'static str> {
        let Some(node) = &self.node else { return Ok(()) };
        let (charter, is_replica) = (node.charter(), |member: &Member| member.kind == Kind::Replica);
        let is_in_sync = node.team().is_some_and(|team| team.in_sync.contains(&node.id));
        if node.status_of(&charter, node.name()).master.is_none() {
            Err("no master is heard")
        } else if !is_in_sync && charter.nodes.get(&node.id).is_none_or(is_replica) {
            Err("this replica is not in sync")
        } else {
            Ok(())
        }
    }
}

impl Node {
    pub async fn status(&self) -> Status {
        self.await_masters().await;
        let charter = self.charter();
        let names: std::collections::BTreeSet<_> =
            charter.nodes.values().map(|member| &member.broker).collect();
        Status { brokers: names.into_iter().map(|name| self.status_of(&charter, name)).collect() }
    }

    fn status_of(&self, charter: &Charter, name: &str) -> BrokerStatus {
        let (team, directory) = (charter.teams.get(name), self.directory());
        let health = team.and_then(|team| directory.get(name)?.health(team.epoch, self.now()));
        let master = team.and_then(|team| team.master()).filter(|_| health.is_some());
        let members = charter.nodes.iter().filter(|(_, member)| member.broker == name);
        let mut nodes: Vec<_> = members
            .map(|(id, member)| NodeStatus {
                address: member.address.clone(),
                remoting: member.remoting.to_string(),
                role: match member.kind {
                    _ if Some(*id) == master => "master",
                    Kind::Replica => "follower",
                    Kind::AsyncFollower => "async follower",
                    Kind::Witness => "witness",
                }
                .into(),
                is_in_sync: team.is_some_and(|team| team.in_sync.contains(id)),
                is_reachable: health.map_or(*id == self.id, |health| health.reachable.contains(id)),
                lag_bytes: health.and_then(|health| health.lags.get(id).copied()),
            })
            .collect();
        nodes.sort_by(|one, other| one.address.cmp(&other.address));

        let (copies, replicas) = (team.map_or(0, |team| team.in_sync.len()), charter.replicas(name).count());
        let takes_sends = health.is_some_and(|health| health.takes_sends);
        let voters = charter.nodes.values().filter(|member| member.kind != Kind::AsyncFollower).count();
        let alerts = [
            (
                team.is_none(),
                "it has not been founded: one of its --peers is missing, or two have data".into(),
            ),
            (team.is_some() && master.is_none(), "no master is heard".into()),
            (master.is_some() && !takes_sends, "sends are refused until enough replicas are in sync".into()),
            (takes_sends && copies == 1 && replicas > 1, "new messages are stored on one node only".into()),
            (copies > 0 && copies < replicas, format!("{copies} of {replicas} replicas are in sync")),
            (voters == 2, "two nodes cannot fail over by themselves; add a third, or a --witness".into()),
        ];
        let unreachable = nodes.iter().filter(|node| master.is_some() && !node.is_reachable);
        let alerts = (alerts.into_iter().filter(|(applies, _)| *applies).map(|(_, alert)| alert))
            .chain(unreachable.map(|node| format!("{} cannot be reached", node.address)))
            .collect();
        let (epoch, master) = (team.map_or(0, |team| team.epoch), master.map(|id| self.address_of(id)));
        BrokerStatus { name: name.into(), epoch, master, takes_sends, alerts, nodes }
    }

    /// Does something to the node whose cluster port has this `address`.
    pub async fn operate(self: &Rc<Self>, operation: Operation, address: &str) -> Result<(), String> {
        let charter = self.charter();
        let found = charter.nodes.iter().find(|(_, member)| member.address == address);
        let (&node, member) = found.ok_or_else(|| format!("no node has the address {address:.255}"))?;
        let motion = match operation {
            Operation::HandOver if charter.master_of(&member.broker).is_some_and(|(_, it)| it == node) => {
                return Ok(());
            }
            Operation::HandOver => {
                return on_core(self, 0, async move |here| here.hand_over(Some(node)).await).await;
            }
            Operation::Remove => Motion::Remove(node),
            Operation::Promote => Motion::Impose {
                master: node,
                version: charter.teams.get(&member.broker).map_or(0, |team| team.version),
            },
        };
        self.outside.propose(motion).await.map_err(|rejection| rejection.to_string())
    }

    async fn hand_over(&self, successor: Option<NodeId>) -> Result<(), String> {
        if !self.broker.is_in_office() {
            return Err("this node is not the master".into());
        }
        let (outcome, known) = oneshot::channel();
        self.desk.hand_over.replace(Some((successor, outcome)));
        self.desk.hand_over_wanted.ring();
        let outcome = self.within(HAND_OVER, known).await.ok().and_then(Result::ok);
        self.desk.hand_over.take();
        outcome.unwrap_or_else(|| Err("another hand-over came between".into()))
    }

    /// For a node that is about to stop, on its first core. It hands over if it is a master, and then goes on
    /// forwarding for as long as `has_clients` that may not know.
    pub async fn withdraw(&self, has_clients: impl Fn() -> bool) {
        self.desk.is_stopping.set(true);
        let has_others = self.charter().replicas(self.name()).any(|other| other != self.id);
        if self.broker.is_in_office() && has_others {
            let _ = self
                .hand_over(None)
                .await
                .inspect_err(|fault| tracing::warn!("stopping as the master: {fault}"));
        }
        let Some(until) = self.desk.left_office_at.get().map(|left_at| left_at + STALE_ROUTES) else {
            return;
        };
        let is_served = || {
            self.directory().get(self.name()).is_some_and(|news| self.now() < news.heard_at + HAND_OVER / 2)
        };
        let is_needed = || self.now() < until && has_clients() && is_served() && !self.broker.is_in_office();
        if is_needed() {
            tracing::info!(
                "forwarding until clients have new routes; a second signal stops this node at once"
            );
        }
        while is_needed() {
            self.sleep(Duration::from_millis(100)).await;
        }
    }
}
