//! Checks of the host that turn obscure failures into one line with the cause and the fix.

use std::fs::{self, OpenOptions};
use std::io;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const OLDEST_KERNEL: [u32; 2] = [5, 8];
/// The least that glommio starts with.
const MIN_LOCKED_MEMORY: u64 = 512 << 10;

/// Less than one turn of the fastest platter.
pub const MECHANICAL_FLUSH: Duration = Duration::from_millis(3);
const FLUSHES_TIMED: usize = 12;

#[derive(Debug, thiserror::Error)]
pub enum Unfit {
    #[error("io_uring is not available ({0}); {1}")]
    NoIoUring(io::Error, &'static str),
    #[error("this is Linux {0}, and pintle needs 5.8 or later")]
    OldKernel(String),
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
    raise_open_file_limit();
    check_release()?;
    check_locked_memory()?;
    check_io_uring()
}

/// Returns the kernel's release, such as `6.1.0-18-amd64`.
pub fn check_release() -> Result<String, Unfit> {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let numbers =
        release.split(|letter: char| !letter.is_ascii_digit()).map_while(|part| part.parse::<u32>().ok());
    if numbers.lt(OLDEST_KERNEL) { Err(Unfit::OldKernel(release)) } else { Ok(release) }
}

/// Raises the limit, and returns it if there is one.
pub fn check_locked_memory() -> Result<Option<u64>, Unfit> {
    match raise(Resource::Memlock) {
        Some(limit) if limit < MIN_LOCKED_MEMORY => Err(Unfit::LowMemlock(limit >> 10)),
        limit => Ok(limit),
    }
}

pub fn check_io_uring() -> Result<(), Unfit> {
    try_ring().map_err(|error| {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let is_filtered = read("/proc/self/status").lines().any(|line| line == "Seccomp:\t2");
        let fix = io_uring_fix(&error, read("/proc/sys/kernel/io_uring_disabled").trim(), is_filtered);
        Unfit::NoIoUring(error, fix)
    })
}

fn io_uring_fix(error: &io::Error, sysctl: &str, is_filtered: bool) -> &'static str {
    match (error.raw_os_error(), sysctl) {
        (Some(libc::ENOMEM), _) => "this user's other processes may have used up `ulimit -l`; raise it",
        (Some(libc::EPERM), "2") => "it is switched off; set sysctl kernel.io_uring_disabled=0",
        (Some(libc::EPERM), "1") => {
            "it is restricted; set sysctl kernel.io_uring_disabled=0, or kernel.io_uring_group to a group of \
             this user's"
        }
        _ if is_filtered => {
            "the seccomp profile of this container or service must allow io_uring_setup, io_uring_enter and \
             io_uring_register"
        }
        _ => "use a kernel that was built with CONFIG_IO_URING, and allow it in SELinux or AppArmor",
    }
}

pub fn raise_open_file_limit() {
    raise(Resource::Nofile);
}

/// Returns the limit now in force, or `None` if there is none.
fn raise(resource: Resource) -> Option<u64> {
    let maximum = getrlimit(resource).maximum;
    // If this is refused, the old limit stands and is what gets judged.
    let _ = setrlimit(resource, Rlimit { current: maximum, maximum });
    getrlimit(resource).current
}

/// Makes each of the three system calls, as a filter may admit only some.
#[allow(unsafe_code)]
fn try_ring() -> io::Result<()> {
    const REGISTER_PROBE: u32 = 8;
    let checked = |result| if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) };
    let (mut parameters, mut probe) = ([0u64; 15], [0u64; 2]);
    // SAFETY: the kernel fills in a zeroed `io_uring_params` of 120 bytes, and an `io_uring_probe` of 16 with no
    // entries, and keeps no pointer to either. The descriptor is new, so nothing else owns it.
    unsafe {
        let ring = checked(libc::syscall(libc::SYS_io_uring_setup, 1, parameters.as_mut_ptr()))?;
        let _closed_on_return = OwnedFd::from_raw_fd(ring as i32);
        checked(libc::syscall(libc::SYS_io_uring_register, ring, REGISTER_PROBE, probe.as_mut_ptr(), 0))?;
        checked(libc::syscall(libc::SYS_io_uring_enter, ring, 0, 0, 0, 0usize, 0usize)).map(drop)
    }
}

/// Checks that files in `directory` can be written, and past the page cache, by making and removing one
/// called `scratch`.
pub fn check_directory(directory: &Path, scratch: &str) -> Result<(), Unfit> {
    let unwritable = |error| Unfit::Unwritable(directory.into(), error);
    // tmpfs accepts the flag, but is no disk and is not written directly.
    let kind = rustix::fs::statfs(directory).map_err(|error| unwritable(error.into()))?.f_type;
    if kind == libc::TMPFS_MAGIC {
        return Err(Unfit::NoDirectIo(directory.into()));
    }
    let probe = directory.join(scratch);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fix_for_io_uring_follows_its_cause() {
        for (code, sysctl, is_filtered, fix) in [
            (libc::EPERM, "2", true, "switched off"),
            (libc::EPERM, "1", false, "io_uring_group"),
            (libc::EPERM, "0", true, "seccomp"),
            (libc::ENOSYS, "", true, "seccomp"),
            (libc::ENOSYS, "", false, "CONFIG_IO_URING"),
            (libc::ENOMEM, "0", true, "ulimit -l"),
        ] {
            let given = io_uring_fix(&io::Error::from_raw_os_error(code), sysctl, is_filtered);
            assert!(given.contains(fix), "{given}");
        }
    }
}
