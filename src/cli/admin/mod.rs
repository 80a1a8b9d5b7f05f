//! Commands that ask running brokers something, or to do something.

mod brokers;
pub mod cluster;
mod configs;
pub mod dead_letters;
pub mod group;
mod group_views;
pub mod message;
mod output;
mod remote;
mod rewind;
pub mod send;
mod server;
mod shown;
pub mod status;
pub mod tail;
pub mod timers;
mod times;
pub mod topic;
mod topic_views;
pub mod transaction;
pub mod user;

pub use brokers::{Brokers, Cluster, Scope};
pub use configs::{GroupConfig, GroupTable};
pub use output::{exit_code, plain, table};
pub use remote::Remote;
pub use server::{Server, on_a_core};

#[derive(clap::Args)]
pub struct Consent {
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
}

impl Consent {
    fn require(&self, question: &str, otherwise: &'static str) -> anyhow::Result<()> {
        if !self.yes {
            eprint!("{} [y/N] ", plain(question));
            let answer = std::io::stdin().lines().next().transpose()?.unwrap_or_default();
            anyhow::ensure!(matches!(&*answer.trim().to_lowercase(), "y" | "yes"), otherwise);
        }
        Ok(())
    }
}
