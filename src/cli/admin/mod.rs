//! Commands that ask running brokers something, or to do something.

mod brokers;
pub mod cluster;
mod configs;
pub mod dead_letters;
pub mod group;
mod remote;
mod server;
pub mod topic;
pub mod transaction;

pub use brokers::{Brokers, Cluster};
use comfy_table::{Table, presets};
pub use configs::{GroupConfig, GroupTable};
pub use remote::Remote;
pub use server::{Server, on_a_core};

/// Ids and filters are users' text, which must not drive the terminal.
pub fn plain(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

pub fn table<const COLUMNS: usize>(
    header: [&str; COLUMNS],
    rows: impl IntoIterator<Item = [String; COLUMNS]>,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    table.add_rows(rows.into_iter().map(|row| row.map(|text| plain(&text)))).trim_fmt()
}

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
