//! The name server that a command is pointed at.

use std::net::SocketAddr;

use clap::Args;

use super::Remote;
use crate::cli::identity::Identity;
use crate::remoting::client::resolve;
use crate::runtime::cores::{self, Cpus};
use crate::runtime::preflight;

#[derive(Args)]
pub struct Server {
    /// The name server to ask
    #[arg(short, long, value_name = "HOST:PORT", env = "PINTLE_NAME_SERVER", default_value = "127.0.0.1:9876", value_parser = resolve)]
    name_server: SocketAddr,
    #[command(flatten)]
    identity: Identity,
}

impl Server {
    pub fn remote(&self) -> anyhow::Result<Remote> {
        Ok(Remote::name_server(self.name_server.to_string(), self.identity.passport()?))
    }
}

/// The client works only there.
pub fn on_a_core<T: Send + 'static>(
    job: impl AsyncFnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    preflight::check_kernel()?;
    cores::start(Cpus::allowed().as_slice()[0], move || job())?.join()?
}
