//! Making Raft's own membership follow the charter. Whichever node leads it does this.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use openraft::async_runtime::WatchReceiver;
use openraft::{BasicNode, ChangeMembers, RaftMetrics};

use super::{Core, PATIENCE, Types};
use crate::cluster::charter::{Charter, Kind, NodeId};

impl Core {
    pub(super) async fn keep_voters_forever(self: Arc<Self>) {
        loop {
            let (charter, metrics) = (self.papers.charter(), self.raft().metrics().borrow_watched().clone());
            if let Err(failure) = &metrics.running_state {
                (self.settings.quit)(format!("the controller has failed: {failure}"));
            }
            let change = next_change(&charter, &metrics).filter(|_| self.raft().is_leader());
            let is_changed = match change {
                Some(change) => self.raft().change_membership(change, true).await.is_ok(),
                None => false,
            };
            if !is_changed {
                let _ = tokio::time::timeout(PATIENCE / 5, self.papers.charter_after(charter)).await;
            }
        }
    }

    pub(super) async fn step_aside(&self) {
        let (own, metrics) = (self.papers.node(), self.raft().metrics().borrow_watched().clone());
        self.raft().runtime_config().elect(false);
        let heard_at =
            |node: &NodeId| metrics.heartbeat.as_ref().and_then(|all| all.get(node).copied().flatten());
        let others =
            metrics.membership_config.voter_ids().filter(|&node| node != own && heard_at(&node).is_some());
        if let Some(successor) = others.max_by_key(heard_at).filter(|_| self.raft().is_leader()) {
            let _ = self.raft().trigger().transfer_leader(successor).await;
            let is_done =
                |metrics: &RaftMetrics<Types>| metrics.current_leader.is_some_and(|leader| leader != own);
            let _ = self.raft().wait(Some(PATIENCE)).metrics(is_done, "another leader").await;
        }
    }
}

/// A node gets its vote only when it has the log, so that it never makes a majority harder to reach.
fn next_change(charter: &Charter, metrics: &RaftMetrics<Types>) -> Option<ChangeMembers<NodeId, BasicNode>> {
    let membership = metrics.membership_config.membership();
    let nodes = charter.nodes.iter().map(|(&id, member)| (id, BasicNode::new(&member.address)));
    let unknown: BTreeMap<_, _> = nodes.filter(|(id, node)| membership.get_node(id) != Some(node)).collect();
    let voters: BTreeSet<_> = membership.voter_ids().collect();
    let has_log =
        |id: &NodeId| metrics.replication.as_ref().and_then(|all| *all.get(id)?) >= metrics.last_applied;
    let may_vote = |id: &NodeId| {
        !charter.removed.contains(id)
            && charter.nodes.get(id).is_none_or(|member| member.kind != Kind::AsyncFollower)
    };
    let known = || membership.nodes().map(|(&id, _)| id);
    let wanted: BTreeSet<_> =
        known().filter(|id| may_vote(id) && (voters.contains(id) || has_log(id))).collect();
    // Two voters would stop at the loss of either, and one only at its own.
    let wanted = if wanted.len() == 2 && voters.len() == 1 && voters.is_subset(&wanted) {
        voters.clone()
    } else {
        wanted
    };
    let gone: BTreeSet<_> =
        known().filter(|id| charter.removed.contains(id) && !voters.contains(id)).collect();
    if !unknown.is_empty() {
        Some(ChangeMembers::SetNodes(unknown))
    } else if !wanted.is_empty() && (wanted != voters || membership.get_joint_config().len() > 1) {
        Some(ChangeMembers::ReplaceAllVoters(wanted))
    } else {
        (!gone.is_empty()).then_some(ChangeMembers::RemoveNodes(gone))
    }
}
