//! The live line on the terminal.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

use super::books::Books;
use super::plan::{Extent, Timing};

pub const REFRESH: Duration = Duration::from_millis(250);

/// All that passes between a core and the main thread during a run. It fills its cache lines alone.
#[derive(Default)]
#[repr(align(128))]
pub struct Gauge {
    sent: AtomicU64,
    delivered: AtomicU64,
    abandoned: AtomicBool,
    interrupted: Arc<AtomicBool>,
}

impl Gauge {
    pub fn new(interrupted: Arc<AtomicBool>) -> Self {
        Self { interrupted, ..Self::default() }
    }

    /// Whether the user wants the sending to end now.
    pub fn is_interrupted(&self) -> bool {
        self.interrupted.load(Relaxed)
    }

    pub fn show(&self, books: &Books) {
        self.sent.store(books.sends.total, Relaxed);
        self.delivered.store(books.deliveries.total, Relaxed);
    }

    /// Tells the core to stop, because another has failed.
    pub fn abandon(&self) {
        self.abandoned.store(true, Relaxed);
    }

    pub fn is_abandoned(&self) -> bool {
        self.abandoned.load(Relaxed)
    }
}

/// Draws on standard error, if that is a terminal.
pub struct Progress {
    bar: ProgressBar,
    extent: Extent,
    /// The time and the counts at the last refresh.
    last: (Duration, [u64; 2]),
}

impl Progress {
    pub fn new(extent: Extent) -> Self {
        let length = match extent {
            Extent::Timed(timing) | Extent::Idle(timing) => timing.length().as_millis() as u64,
            Extent::Count(count) | Extent::Query(count, _) => count,
            Extent::Drain(count) => 2 * count,
        };
        let style = ProgressStyle::with_template("{prefix:>10} {bar:24.cyan/blue} {elapsed:>3}  {wide_msg}");
        let bar = ProgressBar::new(length).with_style(style.expect("the template is valid"));
        Self { bar: bar.with_finish(ProgressFinish::AndClear), extent, last: Default::default() }
    }

    /// Keeps the line off the terminal while `action` uses it.
    pub fn suspend<T>(&self, action: impl FnOnce() -> T) -> T {
        self.bar.suspend(action)
    }

    pub fn refresh(&mut self, gauges: &[Arc<Gauge>]) {
        let sum =
            |counter: fn(&Gauge) -> &AtomicU64| gauges.iter().map(|gauge| counter(gauge).load(Relaxed)).sum();
        let (elapsed, sent, delivered) = (self.bar.elapsed(), sum(|of| &of.sent), sum(|of| &of.delivered));
        let (stage, position) = match self.extent {
            Extent::Timed(Timing { warm_up, .. }) | Extent::Idle(Timing { warm_up, .. }) => {
                (if elapsed < warm_up { "warming up" } else { "measuring" }, elapsed.as_millis() as u64)
            }
            Extent::Count(_) => ("sending", sent),
            Extent::Query(count, _) => (if sent < count { "filling" } else { "querying" }, sent),
            Extent::Drain(_) => (if delivered == 0 { "filling" } else { "draining" }, sent + delivered),
        };
        let (then, [sent_then, delivered_then]) =
            std::mem::replace(&mut self.last, (elapsed, [sent, delivered]));
        let rate = |count: u64| HumanCount((count as f64 / (elapsed - then).as_secs_f64()) as u64);
        self.bar.set_prefix(stage);
        self.bar.set_position(position);
        self.bar.set_message(format!(
            "{} sent/s, {} delivered/s",
            rate(sent - sent_then),
            rate(delivered - delivered_then)
        ));
    }
}
