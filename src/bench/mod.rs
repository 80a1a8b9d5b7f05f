//! The load generator. It is a client over the wire, so it drives Apache RocketMQ as well.
//!
//! Each core has its own queues and connections, and keeps its own `books` on them. A connection
//! plays a `role`, such as `producer` or `consumer`, which turns the books' entries into requests
//! and replies into entries. A new workload is a new role: timing, checks and reports stay as they are.

mod books;
mod consumer;
mod filter;
mod labels;
mod ledger;
mod member;
mod meter;
mod payload;
mod plan;
mod popper;
mod producer;
mod progress;
mod querier;
pub mod reply_only;
mod report;
mod role;
mod schedule;
mod seen;
mod send_frames;
mod setup;
mod skim;
mod stage;

use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};

use anyhow::Context;

use books::Books;
pub use filter::Filter;
pub use labels::batch_overhead;
pub use payload::STAMP_LEN;
pub use plan::{Extent, Plan, Reading, Timing};
pub use popper::MAX_POP_BATCH;
use progress::{Progress, REFRESH};
pub use report::Report;
use stage::{Part, Stage};

use crate::runtime::{Host, Machine, cores};

/// An error means that the run could not be finished. Faults of delivery are in the report.
pub fn run(plan: Plan) -> anyhow::Result<Report> {
    let plan = Arc::new(plan);
    let (cpus, for_setup) = (plan.usable_cpus(), plan.clone());
    let (broker, queues) =
        cores::start(cpus[0], async move || setup::prepare(&for_setup).await)?.join()??;

    let run = Machine.random() as u32;
    let mut books: Vec<_> =
        cpus.iter().map(|_| Books::new(run, plan.size, plan.filter().is_some())).collect();
    for queue in queues {
        books[queue.number as usize % cpus.len()].queues.push(queue);
    }
    let part = |core| Part { plan: plan.clone(), broker: broker.clone(), core, gauge: Arc::default() };
    let parts: Vec<_> = (0..cpus.len()).map(part).collect();

    let mut progress = Progress::new(plan.extent);
    for stage in Stage::all_of(&plan) {
        books = perform(stage, &parts, books, &mut progress).context("the run broke off")?;
    }
    Ok(Report::new(&plan, &broker, books))
}

/// Runs a stage on all cores, and shows its progress until the last has finished.
fn perform(
    stage: Stage,
    parts: &[Part],
    books: Vec<Books>,
    progress: &mut Progress,
) -> anyhow::Result<Vec<Books>> {
    let (finish, finished) = mpsc::channel();
    let start = |(part, books): (Part, Books)| {
        let finish = finish.clone();
        cores::start(part.plan.usable_cpus()[part.core], async move || {
            let outcome = part.perform(stage, books).await;
            // No one listens any more if another core could not start.
            let _ = finish.send(outcome.is_ok());
            outcome
        })
    };
    let threads = parts.iter().cloned().zip(books).map(start).collect::<Result<Vec<_>, _>>()?;
    drop(finish);
    let gauges: Vec<_> = parts.iter().map(|part| part.gauge.clone()).collect();
    loop {
        match finished.recv_timeout(REFRESH) {
            Ok(true) => {}
            Ok(false) => gauges.iter().for_each(|gauge| gauge.abandon()),
            Err(RecvTimeoutError::Timeout) => progress.refresh(&gauges),
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    threads.into_iter().map(|thread| Ok(thread.join()??)).collect()
}
