//! Starting the controller of a node of a cluster, and restarting the process when that asks for it.

use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{anyhow, ensure};
use tokio::sync::mpsc;

use super::core::Membership;
use super::listen;
use crate::cli::fail;
use crate::cli::peers::Place;
use crate::cli::settings::Settings;
use crate::cluster::Shared;
use crate::cluster::charter::{Kind, Member};
use crate::cluster::controller::{self, Controller, Key, Papers};
use crate::runtime::mailbox;

/// Connections that may wait for a core that is still recovering.
const MAX_ARRIVALS: usize = 1024;

/// Returns each core's part. `restart` must get the main thread to call [`restart`].
pub fn start(
    settings: &Settings,
    (Place { member, others }, papers): (Place, Papers),
    (cores, had_records): (usize, bool),
    restart: impl Fn() + Send + Sync + 'static,
) -> anyhow::Result<Vec<Membership>> {
    ensure!(
        member.kind != Kind::Witness || !had_records,
        "a --witness stores no messages; give it an empty --data-dir"
    );
    let (senders, receivers): (_, Vec<_>) = (0..cores).map(|_| mpsc::channel(MAX_ARRIVALS)).unzip();
    let shared = Shared::new(papers.charter(), others.len() + 1);
    let own = controller::Settings {
        cluster_name: settings.cluster_name.clone(),
        member: Member { had_records, ..member },
        peers: others,
        key: Key::read(settings.cluster.cluster_key_file.as_deref())?,
        arrivals: senders,
        restart: Box::new(restart),
        quit: |reason| fail(anyhow!(reason)),
    };
    let port = listen(SocketAddr::new(settings.bind, settings.cluster.cluster_port), "--cluster-port")?;
    let controller = Controller::start(own, papers, port.into_std())?;
    // A process that has restarted itself is called "exe".
    let _ = rustix::thread::set_name(c"pintle");
    let part = |(address, arrivals)| Membership {
        controller: controller.clone(),
        shared: shared.clone(),
        address,
        arrivals,
    };
    Ok(mailbox::network(cores).into_iter().zip(receivers).map(part).collect())
}

/// Runs this very program again under the same process id, even if its file has been replaced. That is as a crash
/// to the logs, and leaves nothing behind in memory. Only the main thread has all the process's CPUs to pass on.
pub fn restart() -> anyhow::Error {
    let mut arguments = std::env::args_os();
    let error =
        Command::new("/proc/self/exe").arg0(arguments.next().unwrap_or_default()).args(arguments).exec();
    anyhow!("this node must restart, and cannot do so itself: {error}")
}
