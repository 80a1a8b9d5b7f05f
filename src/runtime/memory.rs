//! Large blocks of memory, touched ahead of need.
//!
//! The first touch of a huge page stalls a core for 0.1 ms, and for over 2 ms in a virtual machine whose
//! host has yet to back it. A thread that runs only while the core is idle pays that instead.

use std::sync::mpsc::{Receiver, sync_channel};

use memmap2::{Advice, MmapMut};

pub const HUGE_PAGE: usize = 2 << 20;
/// Enough to outlast a burst in which the core is never idle.
const PAGES_AHEAD: usize = 3;

/// Untouched memory, in huge pages if the kernel has them.
pub fn map(len: usize) -> MmapMut {
    let memory = MmapMut::map_anon(len).expect("out of memory");
    // Small pages work too.
    let _ = memory.advise(Advice::HugePage);
    memory
}

/// A resident [`HUGE_PAGE`], if this core has one ready.
pub(super) fn take_touched() -> Option<MmapMut> {
    thread_local! {
        static TOUCHED: Receiver<MmapMut> = start_toucher();
    }
    TOUCHED.with(|touched| touched.try_recv().ok())
}

/// The thread inherits the core's CPU, and so takes its memory from the same NUMA node.
fn start_toucher() -> Receiver<MmapMut> {
    let (ready, touched) = sync_channel(PAGES_AHEAD);
    let touch = move || {
        run_only_when_idle();
        loop {
            let mut page = map(HUGE_PAGE);
            page.iter_mut().step_by(4096).for_each(|byte| *byte = 1);
            if ready.send(page).is_err() {
                return;
            }
        }
    };
    std::thread::Builder::new().name("toucher".into()).spawn(touch).expect("cannot start a thread");
    touched
}

#[allow(unsafe_code)]
fn run_only_when_idle() {
    // SAFETY: the parameters are plain integers, and the kernel only reads them during the call.
    // If it refuses, the thread merely competes with its core.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_IDLE, &std::mem::zeroed()) };
}
