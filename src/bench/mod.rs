//! The load generator. It is a client over the wire, so it drives Apache RocketMQ as well.
//!
//! Each core has its own queues and connections, and keeps its own `books` on them. A connection
//! plays a `role`, such as `producer` or `consumer`, which turns the books' entries into requests
//! and replies into entries. A new workload is a new role: timing, checks and reports stay as they are.

mod books;
mod commits;
mod consumer;
mod filter;
mod grpc;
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
mod timetable;
mod watcher;
mod window;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::{self, RecvTimeoutError};

use anyhow::Context;

use books::Books;
pub use filter::Filter;
pub use labels::batch_overhead;
pub use payload::STAMP_LEN;
pub use plan::{Extent, Plan, Reading, Sending, Timing};
pub use popper::MAX_POP_BATCH;
use progress::{Gauge, Progress, REFRESH};
pub use report::Report;
use stage::{Part, Stage};
use timetable::Timetable;
pub use timetable::{Due, Timer};

use crate::runtime::{Host, Machine, cores};

/// How the user steers a run that has begun.
pub struct Controls {
    /// Once it is set, no more sends come due.
    pub interrupted: Arc<AtomicBool>,
    /// Called when a backlog is complete. The broker may be restarted before it returns.
    pub before_reading: fn() -> io::Result<()>,
}

/// An error means that the run could not be finished. Faults of delivery are in the report.
pub fn run(plan: Plan, controls: Controls) -> anyhow::Result<Report> {
    let plan = Arc::new(plan);
    let (cpus, for_setup) = (plan.usable_cpus(), plan.clone());
    let (broker, queues) =
        cores::start(cpus[0], async move || setup::prepare(&for_setup).await)?.join()??;

    let run = Machine.random() as u32;
    let timetable = match plan.sending {
        Sending::Scheduled(timer) => Some(Timetable::new(timer)),
        Sending::Plain | Sending::Transactions => None,
    };
    let mut books: Vec<_> =
        cpus.iter().map(|_| Books::new(run, plan.size, plan.filter().is_some(), timetable)).collect();
    for queue in queues {
        books[queue.number as usize % cpus.len()].queues.push(queue);
    }
    let gauge = || Arc::new(Gauge::new(controls.interrupted.clone()));
    let part = |core| Part { plan: plan.clone(), broker: broker.clone(), core, gauge: gauge() };
    let parts: Vec<_> = (0..cpus.len()).map(part).collect();

    let mut progress = Progress::new(plan.extent);
    for (place, stage) in Stage::all_of(&plan).into_iter().enumerate() {
        if place > 0 {
            progress.suspend(controls.before_reading)?;
        }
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
