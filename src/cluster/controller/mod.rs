//! The consensus on the charter, which `openraft` keeps on one ordinary thread. That thread also makes and takes
//! every connection between nodes, and hands those that are not its own to the cores.

mod calls;
mod handshake;
mod joining;
mod papers;
mod storage;
mod voters;

use std::io;
use std::net::{TcpListener, TcpStream};
use std::rc::Rc;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

pub use handshake::Key;
use openraft::{BasicNode, SnapshotPolicy};
pub use papers::Papers;
use tokio::sync::mpsc;

use super::charter::{Charter, Member, Motion, NodeId, Rejection};
use super::{Outside, Purpose};
use crate::runtime::LocalFuture;
use crate::runtime::net::{Socket, Stream};

openraft::declare_raft_types!(Types: D = Motion, R = Result<(), Rejection>, NodeId = NodeId, Node = BasicNode);

type Raft = openraft::Raft<Types, Papers>;

/// For a motion, and for any one exchange with another node.
const PATIENCE: Duration = Duration::from_secs(1);

/// A connection from another node, for a core.
pub struct Arrival {
    pub socket: TcpStream,
    pub caller: NodeId,
    pub purpose: Purpose,
}

pub struct Settings {
    pub cluster_name: String,
    pub member: Member,
    /// The others, as `host:port`.
    pub peers: Vec<String>,
    pub key: Key,
    /// One for each core.
    pub arrivals: Vec<mpsc::Sender<Arrival>>,
    pub restart: Box<dyn Fn() + Send + Sync>,
    pub quit: fn(String) -> !,
}

struct Core {
    settings: Settings,
    papers: Papers,
    /// It needs this for its connections, and so comes later.
    raft: OnceLock<Raft>,
    /// So that a refusal that goes on is logged once.
    complaints: Mutex<std::collections::BTreeSet<String>>,
}

/// Any thread may use one.
#[derive(Clone)]
pub struct Controller {
    core: Arc<Core>,
    runtime: tokio::runtime::Handle,
}

impl Controller {
    pub fn start(settings: Settings, papers: Papers, listener: TcpListener) -> anyhow::Result<Self> {
        let config = openraft::Config {
            heartbeat_interval: 100,
            // A follower first waits out a lease of the longer of these, so an election comes within 0.9 s.
            election_timeout_min: 300,
            election_timeout_max: 450,
            install_snapshot_timeout: PATIENCE.as_millis() as u64,
            enable_pre_vote: Some(true),
            snapshot_policy: SnapshotPolicy::LogsSinceLast(32),
            max_in_snapshot_log_to_keep: 16,
            // A disk that is restored to an earlier day must not bring down the leader.
            allow_log_reversion: Some(true),
            api_channel_size: Some(1024),
            notification_channel_size: Some(1024),
            ..Default::default()
        };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let core = Arc::new(Core {
            settings,
            papers: papers.clone(),
            raft: OnceLock::new(),
            complaints: Mutex::default(),
        });
        let raft = Raft::new(
            papers.node(),
            Arc::new(config.validate()?),
            calls::Network(core.clone()),
            papers.clone(),
            papers,
        );
        let _ = core.raft.set(runtime.block_on(raft)?);
        listener.set_nonblocking(true)?;
        let listener = runtime.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
        runtime.spawn(core.clone().accept_forever(listener));
        runtime.spawn(core.clone().join());
        runtime.spawn(core.clone().keep_voters_forever());
        let handle = runtime.handle().clone();
        std::thread::Builder::new()
            .name("controller".into())
            .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
        Ok(Self { core, runtime: handle })
    }

    /// Spares the others an election, for a node that is about to stop.
    pub async fn step_aside(&self) {
        self.run(async |core| core.step_aside().await).await;
    }

    async fn run<F: Future<Output: Send> + Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Core>) -> F,
    ) -> F::Output {
        self.runtime.spawn(work(self.core.clone())).await.expect("the controller runs as long as the process")
    }
}

impl Core {
    fn raft(&self) -> &Raft {
        self.raft.get().expect("it is set before any task starts")
    }

    fn complain(&self, complaint: String) {
        const REMEMBERED: usize = 64;
        let mut complaints = self.complaints.lock().expect("a panic ends the process");
        if complaints.len() == REMEMBERED {
            complaints.clear();
        }
        if complaints.insert(complaint.clone()) {
            tracing::warn!("{complaint}");
        }
    }
}

async fn patiently<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let outcome = tokio::time::timeout(PATIENCE, work).await;
    outcome.map_err(|_| io::Error::new(io::ErrorKind::TimedOut, "it does not answer"))?
}

impl Outside for Controller {
    fn id(&self) -> NodeId {
        self.core.papers.node()
    }

    fn charter(&self) -> Arc<Charter> {
        self.core.papers.charter()
    }

    fn charter_after(&self, known: Arc<Charter>) -> LocalFuture<'_, ()> {
        Box::pin(self.core.papers.charter_after(known))
    }

    fn propose(&self, motion: Motion) -> LocalFuture<'_, Result<(), Rejection>> {
        Box::pin(self.run(async |core| core.propose(motion).await))
    }

    fn dial(&self, node: NodeId, purpose: Purpose) -> LocalFuture<'_, io::Result<Rc<dyn Socket>>> {
        Box::pin(async move {
            let address = self.charter().nodes.get(&node).ok_or(io::ErrorKind::NotFound)?.address.clone();
            let dial =
                async move |core: Arc<Core>| core.dial(&address, Some(node), purpose).await?.0.into_std();
            Ok(Rc::new(Stream::adopt(self.run(dial).await?)?) as Rc<dyn Socket>)
        })
    }

    fn restart(&self) -> LocalFuture<'_, ()> {
        (self.core.settings.restart)();
        Box::pin(std::future::pending())
    }

    fn quit(&self, reason: String) -> LocalFuture<'_, ()> {
        (self.core.settings.quit)(reason)
    }
}
