//! One pinned executor per CPU.

use std::fmt;
use std::io;
use std::str::FromStr;
use std::time::Duration;

use glommio::{ExecutorJoinHandle, LocalExecutorBuilder, Placement};
use rustix::thread::{CpuSet, sched_getaffinity};

/// If glommio's preemption timer fires between the reactor's turn and the first task, as it does when
/// the thread loses its CPU just then, the core goes to sleep with tasks still ready to run. So it never
/// fires here, and long work calls [`super::Host::pause`] instead.
const NEVER_PREEMPT: Duration = Duration::from_hours(24 * 365);
/// Buffers registered with the kernel. They stay resident, so larger I/O borrows from the heap.
const REGISTERED_MEMORY: usize = 2 << 20;
/// Each of a core's three rings registers the buffers, and takes a little itself.
pub const LOCKED_MEMORY: u64 = 3 * (REGISTERED_MEMORY as u64 + (128 << 10));

/// CPUs that this process may run on, written as `taskset` writes them: `0-3,8`.
#[derive(Clone, Debug, PartialEq)]
pub struct Cpus(Vec<usize>);

impl Cpus {
    pub fn allowed() -> Self {
        let allowed = sched_getaffinity(None).expect("a process can read its own affinity");
        Self((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect())
    }

    pub fn repeated(self, times: usize) -> Self {
        Self(self.0.repeat(times))
    }

    pub fn as_slice(&self) -> &[usize] {
        &self.0
    }

    fn parse_among(list: &str, allowed: &Self) -> Result<Self, String> {
        let mut cpus = Vec::new();
        for part in list.split(',') {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let range = match (first.trim().parse::<usize>(), last.trim().parse()) {
                (Ok(first), Ok(last)) if first <= last => first..=last,
                _ => return Err(format!("{part:?} is neither a CPU number nor a range such as 0-3")),
            };
            for cpu in range {
                if !allowed.0.contains(&cpu) {
                    return Err(format!("this process may not run on CPU {cpu}; choose among {allowed}"));
                }
                cpus.push(cpu);
            }
        }
        cpus.sort_unstable();
        cpus.dedup();
        Ok(Self(cpus))
    }
}

impl FromStr for Cpus {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        Self::parse_among(list, &Self::allowed())
    }
}

impl fmt::Display for Cpus {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranges = self.0.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
            [first, .., last] => format!("{first}-{last}"),
            _ => run[0].to_string(),
        });
        out.write_str(&ranges.collect::<Vec<_>>().join(","))
    }
}

pub struct CoreThread<T: Send + 'static>(ExecutorJoinHandle<T>);

impl<T: Send + 'static> CoreThread<T> {
    pub fn join(self) -> io::Result<T> {
        self.0.join().map_err(|error| io::Error::other(format!("a core failed: {error}")))
    }
}

/// Runs `main` on a new thread pinned to `cpu`. Call [`super::preflight::check_kernel`] first.
pub fn start<T, F>(cpu: usize, main: impl FnOnce() -> F + Send + 'static) -> io::Result<CoreThread<T>>
where
    T: Send + 'static,
    F: Future<Output = T> + 'static,
{
    let builder = LocalExecutorBuilder::new(Placement::Fixed(cpu))
        .name("core")
        .preempt_timer(NEVER_PREEMPT)
        .io_memory(REGISTERED_MEMORY);
    Ok(CoreThread(builder.spawn(main)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_lists_read_and_print_as_ranges() {
        let parse = |list| Cpus::parse_among(list, &Cpus((0..12).collect())).map(|cpus| cpus.to_string());
        assert_eq!(parse("8, 0 - 2,3,2,10").unwrap(), "0-3,8,10");
        assert!(parse("0-99999999999").unwrap_err().contains("CPU 12; choose among 0-11"));
        for bad in ["", "a", "3-1", "1,,2", "-1"] {
            assert!(parse(bad).unwrap_err().contains("neither"), "{bad}");
        }
    }
}
