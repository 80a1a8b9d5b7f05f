//! `pintle store`: commands that work on the files themselves.

use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::rc::Rc;

use anyhow::{Context, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytesize::ByteSize;
use clap::{Args, Subcommand};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};

use super::{control, directories};
use crate::broker::repair;
use crate::runtime::cores::{self, Cpus};
use crate::runtime::{Machine, preflight};
use crate::store::message::Message;
use crate::store::offline::{Examination, Found, backup};
use crate::store::{Error, Folder, Layout, Lock, Position};

#[derive(Subcommand)]
pub enum StoreCommand {
    /// Check every record of a stopped broker, and exit with a failure if any is damaged or missing
    Verify(Directories),
    /// Print every sound record of a stopped broker as a line of JSON
    Dump(Directories),
    /// Make a damaged store start again with all that can be kept, and list what cannot
    Repair(Directories),
    /// Copy a running or stopped broker, or bring an earlier copy up to date
    Backup {
        /// An empty directory, or an earlier backup. The copy starts as it is
        target: PathBuf,
        #[command(flatten)]
        directories: Directories,
    },
}

#[derive(Args)]
pub struct Directories {
    /// The broker's data directory; repeat it if there are several
    #[arg(long, value_name = "DIR", env = "PINTLE_DATA_DIR", default_value = "./data")]
    data_dir: Vec<PathBuf>,
}

pub fn run(command: StoreCommand) -> anyhow::Result<ExitCode> {
    preflight::check_kernel()?;
    match command {
        StoreCommand::Verify(directories) => directories.examine(false, verify),
        StoreCommand::Dump(directories) => directories.examine(false, dump),
        StoreCommand::Repair(directories) => directories.examine(true, mend),
        StoreCommand::Backup { target, directories } => directories.back_up(&target),
    }
}

/// It is drawn only on a terminal.
fn progress_bar(counts: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(&format!("{{msg}} {{wide_bar}} {counts}"))
        .expect("the template is sound");
    ProgressBar::no_length().with_style(style)
}

impl Directories {
    fn on_core<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce(&[Folder]) -> anyhow::Result<T> + Send + 'static,
    ) -> anyhow::Result<T> {
        let (paths, name) = (self.data_dir.clone(), format!("store-{}", std::process::id()));
        cores::start(Cpus::allowed().as_slice()[0], async move || {
            work(&directories::open(&paths, &name).await?).await
        })?
        .join()?
    }

    fn lock(&self) -> Result<Vec<Lock>, Error> {
        self.data_dir.iter().map(|directory| Lock::take(directory)).collect()
    }

    /// `work` returns the lines to print, and whether all is well.
    fn examine(
        self,
        mends: bool,
        work: impl AsyncFnOnce(&Examination<'_>) -> anyhow::Result<(Vec<String>, bool)> + Send + 'static,
    ) -> anyhow::Result<ExitCode> {
        let _locks = self.lock()?;
        let (lines, is_well) = self.on_core(async move |roots| {
            let layout = match Layout::read(roots).await {
                Err(fault @ (Error::Missing(_) | Error::Damaged { .. })) if mends => {
                    println!("{fault}");
                    Layout::rebuild(roots).await?
                }
                layout => layout?,
            };
            let bar = progress_bar("{pos}/{len} segments");
            let progress = |shard, done, total| {
                bar.set_message(format!("shard {shard}"));
                bar.update(|state| _ = (state.set_len(total as u64), state.set_pos(done as u64)));
            };
            let outcome =
                work(&Examination { host: &Machine, roots, layout: &layout, mends, progress: &progress })
                    .await;
            bar.finish_and_clear();
            outcome
        })?;
        lines.iter().try_for_each(|line| writeln!(std::io::stdout(), "{line}"))?;
        Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }

    fn back_up(self, target: &Path) -> anyhow::Result<ExitCode> {
        let (_locks, pinned) = match self.lock() {
            Err(Error::Locked(_)) => (
                Vec::new(),
                Some(control::pin(&self.data_dir[0]).context("cannot reach the running broker")?),
            ),
            locks => (locks?, None),
        };
        let (layout, bar) = (
            self.on_core(async |roots| Ok(Layout::read(roots).await?))?,
            progress_bar("{bytes}/{total_bytes}"),
        );
        let cuts = pinned.as_ref().map(|(cuts, _)| cuts);
        ensure!(
            cuts.is_none_or(|cuts| cuts.keys().eq(layout.homes.keys())),
            "the running broker has other shards"
        );
        let progress = |done, total| bar.update(|state| _ = (state.set_len(total), state.set_pos(done)));
        let copied = backup::copy((&self.data_dir, &layout), cuts, target, progress)?;
        bar.finish_and_clear();
        println!(
            "copied {} in {} files; {} were there already",
            ByteSize(copied.bytes),
            copied.files,
            copied.unchanged
        );
        Ok(ExitCode::SUCCESS)
    }
}

async fn verify(examination: &Examination<'_>) -> anyhow::Result<(Vec<String>, bool)> {
    let (mut records, mut messages) = (0u64, 0u64);
    let count = |_, found: Found<'_, _>| {
        (records, messages) = (records + 1, messages + u64::from(matches!(found, Found::Message(..))))
    };
    let mut lines: Vec<_> =
        repair::examine(examination, count).await?.values().flatten().map(ToString::to_string).collect();
    let is_sound = lines.is_empty();
    let verdict =
        if is_sound { "nothing is damaged" } else { "restore a backup, or run `pintle store repair`" };
    lines.push(format!("{records} sound records, of which {messages} are messages; {verdict}"));
    Ok((lines, is_sound))
}

async fn mend(examination: &Examination<'_>) -> anyhow::Result<(Vec<String>, bool)> {
    let mut lines = repair::repair(Rc::new(Machine), examination, |error| super::fail(error)).await?;
    lines.push(if lines.is_empty() {
        "no record is damaged".into()
    } else {
        "repaired; timers in the damaged bytes are lost too, and settings and offsets may be older".into()
    });
    Ok((lines, true))
}

async fn dump(examination: &Examination<'_>) -> anyhow::Result<(Vec<String>, bool)> {
    let mut out = BufWriter::new(std::io::stdout());
    let print = |position: Position, found: Found<'_, _>| {
        let (kind, value) = match found {
            Found::Message(_, message) => ("message", describe(&message)),
            Found::Timer(_, message, due) => ("timer", json!({"due": due, "message": describe(&message)})),
            Found::Parked(_, message) => ("parked", describe(&message)),
            Found::Change(change) => ("change", json!(change)),
            Found::Other(words) => ("log", words.into()),
        };
        let line = json!({"shard": position.shard(), "segment": position.segment(), "byte": position.offset(), kind: value});
        match writeln!(out, "{line}") {
            Err(error) if error.kind() == std::io::ErrorKind::BrokenPipe => std::process::exit(0),
            written => written.unwrap_or_else(|error| super::fail(error)),
        }
    };
    let faults = repair::examine(examination, print).await?;
    out.flush()?;
    faults.values().flatten().for_each(|fault| eprintln!("{fault}"));
    Ok((Vec::new(), faults.is_empty()))
}

fn describe(message: &Message<'_>) -> Value {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let properties: serde_json::Map<_, _> =
        message.properties.iter().map(|(name, value)| (text(name), text(value).into())).collect();
    let (form, body) = str::from_utf8(message.body)
        .map_or_else(|_| ("body_base64", BASE64_STANDARD.encode(message.body)), |text| ("body", text.into()));
    json!({
        "topic": text(message.topic),
        "queue": message.queue,
        "offset": message.offset,
        "stored_at": message.stored_at,
        "system_flags": message.system_flags,
        "properties": properties,
        form: body,
    })
}
