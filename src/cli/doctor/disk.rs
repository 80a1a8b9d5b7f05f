//! The checks of one data directory. They touch only a scratch file of their own, so a broker may be running there.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Context;
use bytesize::ByteSize;
use serde_json::json;

use super::{Finding, Status};
use crate::cli::admin::on_a_core;
use crate::runtime::preflight::{self, MECHANICAL_FLUSH, Unfit};
use crate::runtime::{Access, BLOCK, DirectDisk, Disk, Space};

const SCRATCH_BLOCKS: usize = 64;
const MAX_FLUSHES: usize = 1000;
const MAX_TIME: Duration = Duration::from_secs(2);

pub fn examine(directory: &Path, reserve: Option<ByteSize>, can_start_cores: bool) -> Vec<Finding> {
    let scratch = format!("doctor-{:016x}.tmp", fastrand::u64(..));
    let mut findings = match find_writable(directory, &scratch) {
        Ok((finding, existing, space)) => {
            let flush = can_start_cores.then(|| flush_latency(&existing.join(scratch)));
            [finding, free_space(space, reserve)].into_iter().chain(flush).collect()
        }
        Err(error) => vec![Finding::failed("data directory", error)],
    };
    findings.iter_mut().for_each(|finding| finding.figures["directory"] = json!(directory.to_string_lossy()));
    findings
}

/// A directory that `serve` has yet to create is judged by the one in which it would be.
fn find_writable(directory: &Path, scratch: &str) -> Result<(Finding, PathBuf, Space), Unfit> {
    let unwritable = |error| Unfit::Unwritable(directory.into(), error);
    let full = std::path::absolute(directory).map_err(unwritable)?;
    let existing = full.ancestors().find(|path| path.symlink_metadata().is_ok()).unwrap_or(&full);
    preflight::check_directory(existing, scratch)?;
    let state = if existing == full { "is writable" } else { "can be created" };
    let finding =
        Finding::ok("data directory", format!("{} {state}, with O_DIRECT", full.display()), json!({}));
    Ok((finding, existing.into(), Space::of(existing).map_err(unwritable)?))
}

fn free_space(Space { free, total }: Space, reserve: Option<ByteSize>) -> Finding {
    let detail = format!("{} of {}", ByteSize(free), ByteSize(total));
    let finding = Finding::ok("free space", detail, json!({"free_bytes": free, "total_bytes": total}));
    match reserve {
        Some(reserve) if free <= reserve.0 => {
            finding.unless(true, Status::Failed, "sends are refused, as that is within the --disk-reserve")
        }
        _ => finding.unless(free < total / 10, Status::Warning, "less than a tenth is left"),
    }
}

fn flush_latency(scratch: &Path) -> Finding {
    const CHECK: &str = "flush latency";
    let scratch = scratch.to_owned();
    let mut times =
        match on_a_core(async move || time_flushes(&scratch).await.context("cannot time the disk")) {
            Ok(times) => times,
            Err(error) => return Finding::failed(CHECK, error),
        };
    times.sort_unstable();
    let [p50, p90, p99, max] = [50, 90, 99, 100].map(|rank| times[(times.len() * rank).div_ceil(100) - 1]);
    let micros = |time: Duration| time.as_micros() as u64;
    let detail = format!(
        "p50 {p50:.1?}, p90 {p90:.1?}, p99 {p99:.1?}, max {max:.1?} in {} writes of 4 KiB",
        times.len()
    );
    let figures = json!({
        "writes": times.len(),
        "p50_us": micros(p50),
        "p90_us": micros(p90),
        "p99_us": micros(p99),
        "max_us": micros(max),
    });
    Finding::ok(CHECK, detail, figures).unless(
        p50 >= MECHANICAL_FLUSH,
        Status::Warning,
        "with --flush sync, each send waits that long",
    )
}

/// Writes as the log does under `--flush sync`, to blocks that have been written before. Times at least one.
async fn time_flushes(scratch: &Path) -> io::Result<Vec<Duration>> {
    let disk = DirectDisk::new(scratch).await?;
    disk.open(scratch, Access::Create).await?;
    let file = disk.open(scratch, Access::WriteThrough).await;
    // With no name, it is gone however this process ends.
    disk.remove(scratch).await?;
    let file = file?;
    // Storage that compresses would make light of zeros.
    let noise = |blocks| {
        let mut buffer = disk.buffer(blocks * BLOCK);
        fastrand::fill(buffer.as_bytes_mut());
        buffer
    };
    file.write(0, noise(SCRATCH_BLOCKS)).await?;
    let (mut times, mut spent) = (Vec::new(), Duration::ZERO);
    while times.len() < MAX_FLUSHES && spent < MAX_TIME {
        let (at, block) = (times.len() % SCRATCH_BLOCKS * BLOCK, noise(1));
        let start = Instant::now();
        file.write(at as u64, block).await?;
        times.push(start.elapsed());
        spent += start.elapsed();
    }
    Ok(times)
}
