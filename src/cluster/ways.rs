//! Getting a request to the master that it concerns, from whichever node it came to.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::FutureExt;
use futures_util::future::join_all;

use super::Cluster;
use super::charter::{Epoch, NodeId};
use super::node::{Node, Purpose, REDIAL};
use super::wire::{self, Wire};
use crate::broker::{Errand, Reason, Refusal};
use crate::runtime::net::Socket;

/// How long a request waits for there to be a master. Clients give up after 3 s.
const MAX_WAIT: Duration = Duration::from_millis(2500);

/// Who serves a client's requests.
pub enum Way {
    Here,
    Onward(Onward),
}

/// A connection to the master, which takes it for the client's own.
pub struct Onward {
    pub socket: Rc<dyn Socket>,
    node: Rc<Node>,
    epoch: Epoch,
}

impl Onward {
    /// For one to the master of this node's own broker.
    pub fn is_current(&self) -> bool {
        self.node.epoch() == self.epoch
    }

    /// Returns when there is another master.
    pub async fn outdated(&self) {
        self.node.until(|| (!self.is_current()).then_some(())).await;
    }
}

fn no_master(broker: &str) -> Refusal {
    Reason::Unavailable.because(format!("no master of {broker} can be reached, so nothing was done"))
}

impl Cluster {
    pub fn no_master(&self) -> Refusal {
        no_master(&self.broker.config.broker_name)
    }

    /// Waits a little if there is no master.
    pub async fn way_to(&self, broker: &str, protocol: usize, client: SocketAddr) -> Result<Way, Refusal> {
        let Some(node) = &self.node else { return Ok(Way::Here) };
        let here = async {
            if broker != node.name() {
                std::future::pending::<()>().await;
            }
            self.broker.until_in_office_is(true).await;
            Way::Here
        };
        let onward = async {
            let (socket, epoch) =
                node.reach_master(broker, |epoch| Purpose::Guest { protocol, client, epoch }).await;
            Way::Onward(Onward { socket, node: node.clone(), epoch })
        };
        node.within(MAX_WAIT, here.or(onward)).await.map_err(|_| no_master(broker))
    }

    pub fn has_broker(&self, name: &str) -> bool {
        name == self.broker.config.broker_name
            || self.node.as_ref().is_some_and(|node| node.epoch_of(name) > 0)
    }

    /// Without the visitors.
    pub fn broker_names(&self) -> BTreeSet<String> {
        self.names_where(|_, _| true).into_iter().chain([self.broker.config.broker_name.clone()]).collect()
    }

    /// Has the master of the broker with this `name` run an errand.
    pub async fn run_at(&self, name: &str, errand: &Errand) -> Result<(), Refusal> {
        let is_here = name == self.broker.config.broker_name && self.broker.is_in_office();
        let Some(node) = self.node.as_ref().filter(|_| !is_here) else {
            return self.broker.run_errand(errand).await;
        };
        let ask = async {
            loop {
                let (socket, _) = node.reach_master(name, Purpose::Errand).await;
                // Every errand may safely be repeated.
                match Wire::new(socket).ask(errand).await {
                    Ok(outcome) => return outcome,
                    Err(_) => node.sleep(REDIAL).await,
                }
            }
        };
        node.within(MAX_WAIT, ask).await.unwrap_or_else(|_| Err(no_master(name)))
    }

    /// Succeeds if this broker can run the errand, or else any other that has the `topic`.
    pub async fn run_somewhere(&self, topic: &str, errand: &Errand) -> Result<(), Refusal> {
        let own = &self.broker.config.broker_name;
        let Err(refusal) = self.run_at(own, errand).await else { return Ok(()) };
        let others = self.names_where(|name, news| name != own && news.topics.contains_key(topic));
        let outcomes = join_all(others.iter().map(|name| self.run_at(name, errand))).await;
        let weight = |outcome: &Result<(), Refusal>| match outcome.as_ref().map_err(|refusal| refusal.reason)
        {
            Ok(()) => 3,
            Err(Reason::Unavailable) => 2,
            Err(reason) => u8::from(reason != Reason::NoTopic),
        };
        outcomes.into_iter().chain([Err(refusal)]).max_by_key(weight).expect("there is one")
    }

    /// Creates a topic that has no route, on every broker that creates topics automatically.
    pub async fn auto_create(&self, topic: &str) -> Result<(), Refusal> {
        if let Some(name) = self.names_where(|_, news| news.topics.contains_key(topic)).first() {
            return Err(no_master(name));
        } else if !self.may_auto_create() {
            return Err(Reason::NoTopic
                .because(format!("there is no topic {topic}, and it is not created automatically")));
        }
        let (errand, names) =
            (Errand::AutoCreate { topic: topic.into() }, self.names_where(|_, news| news.auto_creates));
        let Some(node) = self.node.as_ref().filter(|_| !names.is_empty()) else {
            return self.run_at(&self.broker.config.broker_name, &errand).await;
        };
        let create = async |name: &String| {
            self.run_at(name, &errand).await?;
            let is_listed = || node.directory().get(name).is_none_or(|news| news.topics.contains_key(topic));
            let listed = async {
                while !is_listed() {
                    node.sleep(Duration::from_millis(1)).await;
                }
            };
            node.within(MAX_WAIT / 5, listed).await.map_err(|_| no_master(name))
        };
        join_all(names.iter().map(create))
            .await
            .into_iter()
            .max_by_key(Result::is_ok)
            .expect("there are some")
    }

    fn names_where(&self, is_wanted: impl Fn(&str, &super::bulletins::News) -> bool) -> Vec<String> {
        let Some(node) = &self.node else { return Vec::new() };
        node.directory()
            .iter()
            .filter(|(name, news)| is_wanted(name, news))
            .map(|(name, _)| name.clone())
            .collect()
    }
}

impl Node {
    /// Tries until it has a connection to a master other than this node.
    async fn reach_master(
        &self,
        broker: &str,
        purpose: impl Fn(Epoch) -> Purpose,
    ) -> (Rc<dyn Socket>, Epoch) {
        loop {
            let is_other = |&(_, master): &(Epoch, NodeId)| {
                master != self.id || matches!(purpose(0), Purpose::Errand(_))
            };
            let (epoch, master) = self.until(|| self.charter().master_of(broker).filter(is_other)).await;
            let dial = async {
                let dialled = self.outside.dial(master, purpose(epoch)).await;
                if dialled.is_err() {
                    self.sleep(REDIAL).await;
                }
                dialled
            };
            if let Some(Ok(socket)) = self.during((broker, epoch), dial).await {
                return (socket, epoch);
            }
        }
    }

    pub(super) async fn serve_errand(&self, epoch: Epoch, mut wire: Wire) -> io::Result<()> {
        let (errand, _) = self.within(MAX_WAIT, wire.next()).await??;
        let office = self.within(MAX_WAIT, self.broker.until_in_office_is(true));
        self.catch_up_with(epoch).await?;
        self.during((self.name(), epoch), office).await.ok_or(io::ErrorKind::NotFound)??;
        wire::send(&wire.socket, &self.broker.run_errand(&errand).await).await
    }
}
