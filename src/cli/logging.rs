//! The log, on the standard error.

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Format {
    /// A line for people to read
    Text,
    /// A JSON object on each line
    Json,
}

pub fn start(format: Format) {
    // What matters of the libraries' doings is logged in our own words.
    let own = Targets::new().with_target("pintle", Level::INFO).with_target("glommio", Level::INFO);
    let log = tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false);
    match format {
        Format::Text => log.finish().with(own).init(),
        Format::Json => log.json().flatten_event(true).finish().with(own).init(),
    }
}
