//! `pintle doctor`: makes the checks that `serve` makes, all of them and with no lock, and times the disks.

mod disk;

use std::io::Write;
use std::process::ExitCode;

use bytesize::ByteSize;
use serde::Serialize;
use serde_json::json;

use super::admin::table;
use super::serve::plan::{Plan, divide_descriptors};
use super::settings::Settings;
use crate::cluster::controller::Key;
use crate::runtime::{cores, preflight};

/// Fewer would turn away the clients of a modest fleet.
const FEW_CONNECTIONS: usize = 1000;

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    settings: Settings,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    Warning,
    Failed,
}

#[derive(Serialize)]
struct Finding {
    check: &'static str,
    status: Status,
    detail: String,
    /// What the detail says, for programs.
    #[serde(flatten)]
    figures: serde_json::Value,
}

impl Finding {
    fn ok(check: &'static str, detail: String, figures: serde_json::Value) -> Self {
        Self { check, status: Status::Ok, detail, figures }
    }

    fn failed(check: &'static str, error: impl Into<anyhow::Error>) -> Self {
        Self { check, status: Status::Failed, detail: format!("{:#}", error.into()), figures: json!({}) }
    }

    fn unless(self, is_amiss: bool, status: Status, advice: &str) -> Self {
        if is_amiss { Self { status, detail: format!("{}; {advice}", self.detail), ..self } } else { self }
    }
}

pub fn run(DoctorArgs { json, settings }: DoctorArgs) -> anyhow::Result<ExitCode> {
    let findings = examine(&settings);
    let is_fit = findings.iter().all(|finding| finding.status != Status::Failed);
    let text = if json {
        serde_json::to_string_pretty(&json!({"fit": is_fit, "findings": findings}))?
    } else {
        let row =
            |it: Finding| [it.check.into(), json!(it.status).as_str().unwrap_or_default().into(), it.detail];
        table(["CHECK", "STATUS", "DETAIL"], findings.into_iter().map(row))
    };
    writeln!(std::io::stdout(), "{text}")?;
    Ok(if is_fit { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Leaves out the checks that depend on one that has failed.
fn examine(settings: &Settings) -> Vec<Finding> {
    preflight::raise_open_file_limit();
    let cores = settings.cpus().as_slice().len();
    let mut findings = vec![kernel(), locked_memory(cores), io_uring()];
    let can_start_cores = findings.iter().all(|finding| finding.status != Status::Failed);
    match plan(settings) {
        Ok(plan) => findings.extend([resources(&plan), open_files(&plan, settings.data_dir.len())]),
        Err(error) => findings.push(Finding::failed("settings", error)),
    }
    for directory in &settings.data_dir {
        findings.extend(disk::examine(directory, settings.disk_reserve, can_start_cores));
    }
    findings
}

fn plan(settings: &Settings) -> anyhow::Result<Plan> {
    let plan = Plan::new(settings)?;
    if plan.place.is_some() {
        Key::read(settings.cluster.cluster_key_file.as_deref())?;
    }
    Ok(plan)
}

fn kernel() -> Finding {
    match preflight::check_release() {
        Ok(release) => Finding::ok("kernel", format!("Linux {release}"), json!({"release": release})),
        Err(error) => Finding::failed("kernel", error),
    }
}

fn locked_memory(cores: usize) -> Finding {
    const CHECK: &str = "locked memory";
    let limit = match preflight::check_locked_memory() {
        Ok(limit) => limit,
        Err(error) => return Finding::failed(CHECK, error),
    };
    let wanted = cores as u64 * cores::LOCKED_MEMORY;
    let detail = limit.map_or("no limit".into(), |limit| format!("up to {}", ByteSize(limit)));
    let advice = format!(
        "below {}, some cores may run without registered buffers; raise `ulimit -l` or LimitMEMLOCK",
        ByteSize(wanted)
    );
    Finding::ok(CHECK, detail, json!({"limit_bytes": limit, "wanted_bytes": wanted})).unless(
        limit.is_some_and(|limit| limit < wanted),
        Status::Warning,
        &advice,
    )
}

fn io_uring() -> Finding {
    match preflight::check_io_uring() {
        Ok(()) => Finding::ok("io_uring", "available".into(), json!({})),
        Err(error) => Finding::failed("io_uring", error),
    }
}

fn resources(Plan { cpus, config, .. }: &Plan) -> Finding {
    let detail = format!("CPUs {cpus}, and up to {} of memory", ByteSize(config.memory as u64));
    Finding::ok("settings", detail, json!({"cpus": cpus.as_slice(), "memory_bytes": config.memory}))
}

fn open_files(plan: &Plan, directories: usize) -> Finding {
    const CHECK: &str = "open files";
    let (cores, limit) = (plan.cpus.as_slice().len(), preflight::open_file_limit());
    // As many as a new broker has, with its archive.
    let shards = cores.max(directories) + 1;
    match divide_descriptors(cores, shards, &plan.config) {
        Ok((_, connections)) => Finding::ok(
            CHECK,
            format!("up to {limit}, with room for {connections} connections"),
            json!({"limit": limit, "connections": connections}),
        )
        .unless(connections < FEW_CONNECTIONS, Status::Warning, "raise `ulimit -n` or LimitNOFILE"),
        Err(error) => Finding::failed(CHECK, error),
    }
}
