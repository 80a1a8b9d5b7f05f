//! Finding the cluster, or founding it, and entering this node in the charter.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_lite::{FutureExt, StreamExt};
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use openraft::BasicNode;

use super::{Core, PATIENCE};
use crate::cluster::Purpose;
use crate::cluster::charter::{Motion, NodeId, Rejection};

/// Peers that are started together need about this many rounds to come up.
const QUIET_ROUNDS: u32 = 30;

impl Core {
    pub(super) async fn join(self: Arc<Self>) {
        if let Err(error) = self.enrol().await {
            (self.settings.quit)(format!("{error:#}"));
        }
    }

    async fn enrol(self: &Arc<Self>) -> anyhow::Result<()> {
        let (node, member) = (self.papers.node(), &self.settings.member);
        for round in 0.. {
            // A member greets its peers too, so that one of another cluster is reported.
            let found = self.find_cluster(round >= QUIET_ROUNDS).await;
            let Some(cluster) = self.papers.contents().cluster.or(found) else { continue };
            self.papers.contents().cluster = Some(cluster);
            self.papers.save().await?;
            if cluster == node && !self.raft().is_initialized().await? {
                self.raft().initialize(BTreeMap::from([(node, BasicNode::new(&member.address))])).await?;
            }
            break;
        }
        while let charter = self.papers.charter()
            && charter.nodes.get(&node) != Some(member)
        {
            let motion = Motion::Enrol(node, member.clone());
            // A node that is new, or has a new address, hears from no leader.
            let ask = |peer: &String| self.propose_at(None, peer.clone(), motion.clone()).boxed();
            let mut answers: FuturesUnordered<_> = self.settings.peers.iter().map(ask).collect();
            answers.push(self.submit(motion.clone()).boxed());
            let outcome =
                answers.find(|it| *it != Err(Rejection::NoQuorum)).await.unwrap_or(Err(Rejection::NoQuorum));
            drop(answers);
            let wait = match outcome {
                Ok(()) => PATIENCE,
                Err(Rejection::NoQuorum) => PATIENCE / 20,
                Err(rejection) => return Err(rejection.into()),
            };
            let _ = tokio::time::timeout(wait, self.papers.charter_after(charter)).await;
        }
        Ok(())
    }

    /// The cluster that a peer belongs to. If all answer and none has one, the lowest node founds it.
    async fn find_cluster(&self, is_overdue: bool) -> Option<NodeId> {
        let greet = async |peer: &String| {
            let answer = self.dial(peer, None, Purpose::Control).await;
            if let Some(error) = answer.as_ref().err().filter(|_| is_overdue) {
                self.complain(format!("waiting for {peer}, as a new cluster needs all its --peers: {error}"));
            }
            answer.ok().map(|(_, identity)| identity)
        };
        let (answers, own) = (join_all(self.settings.peers.iter().map(greet)).await, self.papers.node());
        let is_founder = answers.iter().all(|answer| answer.is_some_and(|other| own <= other.node));
        let found = answers.iter().find_map(|answer| answer.as_ref()?.cluster).or(is_founder.then_some(own));
        if found.is_none() {
            tokio::time::sleep(PATIENCE / 10).await;
        }
        found
    }
}
