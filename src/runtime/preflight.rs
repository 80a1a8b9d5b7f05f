//! Checks of the host that turn obscure failures into one line with the cause and the fix.

use std::fs::{self, OpenOptions};
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The least that glommio starts with.
const MIN_LOCKED_MEMORY: u64 = 512 << 10;

/// Less than one turn of the fastest platter.
const MECHANICAL_FLUSH: Duration = Duration::from_millis(3);
const FLUSHES_TIMED: usize = 12;

#[derive(Debug, thiserror::Error)]
pub enum Unfit {
    #[error(
        "io_uring is not available ({0}); use Linux 5.8 or later with sysctl kernel.io_uring_disabled=0, and in \
         a container a seccomp profile that allows io_uring_setup, io_uring_enter and io_uring_register"
    )]
    NoIoUring(io::Error),
    #[error(
        "the locked-memory limit is {0} KiB and io_uring needs at least 512 KiB; raise it with `ulimit -l 8192`, \
         systemd's LimitMEMLOCK=8M or Docker's --ulimit memlock=8388608"
    )]
    LowMemlock(u64),
    #[error("cannot write to {0} ({1}); fix its owner or permissions, or choose another --data-dir")]
    Unwritable(PathBuf, io::Error),
    #[error("{0} is on a file system without O_DIRECT, such as tmpfs; choose a --data-dir on ext4 or XFS")]
    NoDirectIo(PathBuf),
}

/// Raises the soft limits that matter to their hard values, and checks that cores can start.
pub fn check_kernel() -> Result<(), Unfit> {
    raise(Resource::Nofile);
    match raise(Resource::Memlock) {
        Some(limit) if limit < MIN_LOCKED_MEMORY => Err(Unfit::LowMemlock(limit >> 10)),
        _ => create_ring().map(drop).map_err(Unfit::NoIoUring),
    }
}

/// Returns the limit now in force, or `None` if there is none.
fn raise(resource: Resource) -> Option<u64> {
    let maximum = getrlimit(resource).maximum;
    // If this is refused, the old limit stands and is what gets judged.
    let _ = setrlimit(resource, Rlimit { current: maximum, maximum });
    getrlimit(resource).current
}

#[allow(unsafe_code)]
fn create_ring() -> io::Result<OwnedFd> {
    let mut parameters = [0u64; 15];
    // SAFETY: the kernel fills in a zeroed `io_uring_params` of 120 bytes and keeps no pointer to it.
    // A result that is not negative is a new descriptor, which nothing else owns.
    unsafe {
        match libc::syscall(libc::SYS_io_uring_setup, 1, parameters.as_mut_ptr()) {
            ..0 => Err(io::Error::last_os_error()),
            ring => Ok(OwnedFd::from_raw_fd(ring as i32)),
        }
    }
}

/// Checks that files in `directory` can be written, and past the page cache.
pub fn check_directory(directory: &Path) -> Result<(), Unfit> {
    let unwritable = |error| Unfit::Unwritable(directory.into(), error);
    // tmpfs accepts the flag, but is no disk and is not written directly.
    let kind = rustix::fs::statfs(directory).map_err(|error| unwritable(error.into()))?.f_type;
    if kind == libc::TMPFS_MAGIC {
        return Err(Unfit::NoDirectIo(directory.into()));
    }
    let probe = directory.join("probe.tmp");
    let opened = OpenOptions::new().write(true).create(true).custom_flags(libc::O_DIRECT).open(&probe);
    let removed = fs::remove_file(&probe);
    match opened {
        Err(error) if error.raw_os_error() == Some(libc::EINVAL) => Err(Unfit::NoDirectIo(directory.into())),
        Err(error) => Err(unwritable(error)),
        Ok(_) => removed.map_err(unwritable),
    }
}

/// The machine's memory in bytes, or the control group's limit if that is lower.
pub fn total_memory() -> Result<u64, sysinfo::Error> {
    let mut system = sysinfo::System::new()?;
    system.refresh_memory();
    let own = sysinfo::Pid::from_u32(std::process::id());
    system.refresh_processes_specifics(
        sysinfo::ProcessesToUpdate::Some(&[own]),
        false,
        sysinfo::ProcessRefreshKind::nothing(),
    );
    let limits = system.process(own).and_then(sysinfo::Process::cgroup_limits);
    Ok(limits.map_or(u64::MAX, |limits| limits.total_memory).min(system.total_memory()))
}

pub fn open_file_limit() -> usize {
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
}

/// Whether `directory` is on a disk with a head to move. Virtual disks often claim so, and a RAID controller's
/// cache can hide it, so the claim is put to the test.
pub fn seeks(directory: &Path) -> bool {
    let claims_to = || -> io::Result<bool> {
        let device = fs::metadata(directory)?.dev();
        let device = PathBuf::from(format!("/sys/dev/block/{}:{}", libc::major(device), libc::minor(device)));
        // A partition's queue is its disk's.
        let read = |queue| fs::read_to_string(device.join(queue).join("rotational"));
        Ok(read("queue").or_else(|_| read("../queue"))?.trim() == "1")
    };
    let probe = directory.join("probe.tmp");
    let is_slow = || -> io::Result<bool> {
        let file = fs::File::create(&probe)?;
        for _ in 0..FLUSHES_TIMED {
            let start = Instant::now();
            file.write_all_at(&[1], 0).and_then(|()| file.sync_data())?;
            if start.elapsed() < MECHANICAL_FLUSH {
                return Ok(false);
            }
        }
        Ok(true)
    };
    let seeks = claims_to().unwrap_or(false) && is_slow().unwrap_or(false);
    let _ = fs::remove_file(probe);
    seeks
}
