//! What the controllers ask of each other: Raft's own calls, and motions on their way to its leader.

use std::io;
use std::sync::Arc;

use futures_lite::FutureExt;
use openraft::async_runtime::WatchReceiver;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption, RaftNetworkFactory, RaftNetworkV2};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendError, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::VoteOf;
use openraft::{BasicNode, OptionalSend};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;

use super::papers::Applied;
use super::storage::Snapshot;
use super::{Core, PATIENCE, Types, handshake, patiently};
use crate::cluster::Purpose;
use crate::cluster::charter::{Charter, Motion, NodeId, Rejection};

const MAX_CALL: usize = 16 << 20;

/// These go as JSON, which is the encoding that `openraft` keeps stable.
#[derive(Serialize, Deserialize)]
enum Call {
    Append(AppendEntriesRequest<Types>),
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    Install(VoteOf<Types>, Applied),
    Transfer(TransferLeaderRequest<Types>),
    /// Only a node that is enrolling asks for it to be passed on.
    Propose {
        motion: Motion,
        may_pass_on: bool,
    },
}

pub struct Network(pub(super) Arc<Core>);

/// Another node's controller.
pub struct Colleague {
    core: Arc<Core>,
    node: Option<NodeId>,
    address: String,
    /// Only while no call is under way, so that one that is given up takes it along.
    idle: Option<TcpStream>,
}

impl Colleague {
    async fn call<T: DeserializeOwned>(&mut self, call: Call) -> Result<T, Unreachable<Types>> {
        let exchange = async {
            let mut stream = match self.idle.take() {
                Some(stream) => stream,
                None => self.core.dial(&self.address, self.node, Purpose::Control).await?.0,
            };
            handshake::write(&mut stream, &serde_json::to_string(&call)?).await?;
            let answer: String = handshake::read(&mut stream, MAX_CALL).await?;
            self.idle = Some(stream);
            Ok(serde_json::from_str(&answer)?)
        };
        patiently(exchange).await.map_err(|error| Unreachable::new(&error))
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Colleague;

    async fn new_client(&mut self, node: NodeId, BasicNode { addr }: &BasicNode) -> Colleague {
        Colleague { core: self.0.clone(), node: Some(node), address: addr.clone(), idle: None }
    }
}

type Answer<T> = Result<T, RPCError<Types>>;

impl RaftNetworkV2<Types> for Colleague {
    type SnapshotData = Arc<Charter>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Answer<AppendResult<Types>> {
        let appended: Result<_, StreamAppendError<Types>> = self.call(Call::Append(request)).await?;
        Ok(appended.map_err(Into::into))
    }

    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Answer<VoteResponse<Types>> {
        Ok(self.call(Call::Vote(request)).await?)
    }

    async fn pre_vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Answer<VoteResponse<Types>> {
        Ok(self.call(Call::PreVote(request)).await?)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        Snapshot { meta, snapshot }: Snapshot,
        _: impl Future<Output = ReplicationClosed> + OptionalSend + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        Ok(self.call(Call::Install(vote, Applied::of(meta, snapshot))).await?)
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Answer<TransferLeaderResponse<Types>> {
        Ok(self.call(Call::Transfer(request)).await?)
    }

    /// A node that comes back may be the one that makes a majority, so it is never left waiting long.
    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new(std::iter::repeat(PATIENCE / 10)))
    }
}

impl Core {
    pub(super) async fn serve_calls(self: Arc<Self>, mut stream: TcpStream) {
        let mut serve = async || -> anyhow::Result<()> {
            // A caller whose host has vanished never closes its connection.
            let call: String =
                tokio::time::timeout(60 * PATIENCE, handshake::read(&mut stream, MAX_CALL)).await??;
            Ok(handshake::write(&mut stream, &self.answer(serde_json::from_str(&call)?).await?).await?)
        };
        while serve().await.is_ok() {}
    }

    async fn answer(self: &Arc<Self>, call: Call) -> anyhow::Result<String> {
        use serde_json::to_string;
        Ok(match call {
            Call::Append(request) => {
                to_string(&self.raft().append_entries(request).await?.map_err(StreamAppendError::from))
            }
            Call::Vote(request) => to_string(&self.raft().vote(request).await?),
            Call::PreVote(request) => to_string(&self.raft().pre_vote(request).await?),
            Call::Install(vote, applied) => {
                to_string(&self.raft().install_full_snapshot(vote, applied.into()).await?)
            }
            Call::Transfer(request) => to_string(&self.raft().handle_transfer_leader(request).await?),
            Call::Propose { motion, may_pass_on: true } => to_string(&self.submit(motion).await),
            Call::Propose { motion, .. } => to_string(&self.write(motion).await),
        }?)
    }

    pub(super) async fn propose(self: &Arc<Self>, motion: Motion) -> Result<(), Rejection> {
        let insist = async {
            loop {
                let (mut metrics, leader) = (self.raft().server_metrics(), self.leader());
                let replaced = async {
                    while self.leader() == leader && metrics.changed().await.is_ok() {}
                    Err(Rejection::NoQuorum)
                };
                match self.submit(motion.clone()).or(replaced).await {
                    Err(Rejection::NoQuorum) => tokio::time::sleep(PATIENCE / 50).await,
                    outcome => return io::Result::Ok(outcome),
                }
            }
        };
        patiently(insist).await.unwrap_or(Err(Rejection::NoQuorum))
    }

    fn leader(&self) -> Option<(NodeId, String)> {
        let metrics = self.raft().server_metrics().borrow_watched().clone();
        let leader = metrics.current_leader?;
        Some((leader, metrics.membership_config.membership().get_node(&leader)?.addr.clone()))
    }

    pub(super) async fn submit(self: &Arc<Self>, motion: Motion) -> Result<(), Rejection> {
        match self.leader().ok_or(Rejection::NoQuorum)? {
            (leader, _) if leader == self.papers.node() => self.write(motion).await,
            (leader, address) => self.propose_at(Some(leader), address, motion).await,
        }
    }

    /// To the leader, or without a `node` to any that knows it.
    pub(super) async fn propose_at(
        self: &Arc<Self>,
        node: Option<NodeId>,
        address: String,
        motion: Motion,
    ) -> Result<(), Rejection> {
        let mut colleague = Colleague { core: self.clone(), node, address, idle: None };
        colleague
            .call(Call::Propose { motion, may_pass_on: node.is_none() })
            .await
            .unwrap_or(Err(Rejection::NoQuorum))
    }

    async fn write(&self, motion: Motion) -> Result<(), Rejection> {
        let written = tokio::time::timeout(PATIENCE, self.raft().client_write(motion)).await;
        written.ok().and_then(Result::ok).map_or(Err(Rejection::NoQuorum), |written| written.data)
    }
}
