//! Starting the controller of a node of a cluster.

use std::net::SocketAddr;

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
use crate::store::Form;

/// Connections that may wait for a core that is still recovering.
const MAX_ARRIVALS: usize = 1024;

/// Returns each core's part. `restart` must get the main thread to restart the process.
pub fn start(
    settings: &Settings,
    (Place { member, others }, papers): (Place, Papers),
    (cores, stock): (usize, Option<Form>),
    restart: impl Fn() + Send + Sync + 'static,
) -> anyhow::Result<Vec<Membership>> {
    ensure!(
        member.kind != Kind::Witness || stock.is_none(),
        "a --witness stores no messages; give it an empty --data-dir"
    );
    let (senders, receivers): (_, Vec<_>) = (0..cores).map(|_| mpsc::channel(MAX_ARRIVALS)).unzip();
    let shared = Shared::new(papers.charter(), others.len() + 1);
    let own = controller::Settings {
        cluster_name: settings.cluster_name.clone(),
        member: Member { stock, ..member },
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
