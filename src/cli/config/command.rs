//! `pintle config`.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Context;

use super::import::Import;
use super::reference;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Turn Apache RocketMQ's broker.conf into a file for `pintle serve --config`
    ///
    /// The new file goes to standard output, and what became of each key to standard error. If a value is bad,
    /// no file is made.
    Import {
        /// The Apache broker's properties file
        #[arg(value_name = "FILE")]
        source: PathBuf,

        /// Write to this file, which must not exist yet
        #[arg(short, long, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Print every setting, with its default and meaning, as a Markdown table
    Reference,
}

pub fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Import { source, output } => import(&source, output.as_deref()),
        Command::Reference => Ok(io::stdout().write_all(reference::markdown().as_bytes())?),
    }
}

fn import(source: &Path, output: Option<&Path>) -> anyhow::Result<()> {
    let read = || Import::read(&std::fs::read(source)?);
    let import = read().with_context(|| format!("cannot import {}", source.display()))?;
    let text = import.settings.to_string();
    match output {
        Some(path) => File::create_new(path)
            .and_then(|mut file| file.write_all(text.as_bytes()))
            .with_context(|| format!("cannot create {}", path.display()))?,
        None => io::stdout().write_all(text.as_bytes())?,
    }
    Ok(writeln!(io::stderr(), "{}", import.report())?)
}
