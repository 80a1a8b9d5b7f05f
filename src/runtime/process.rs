//! What the process has used, and starting it afresh.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// How long the calling thread has had a CPU.
pub fn busy_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

pub fn resident_bytes() -> io::Result<usize> {
    let pages = std::fs::read_to_string("/proc/self/statm")?
        .split(' ')
        .nth(1)
        .and_then(|it| it.parse::<usize>().ok());
    Ok(pages.ok_or(io::ErrorKind::InvalidData)? * rustix::param::page_size())
}

/// Runs this very program again under the same process id, even if its file has been replaced. That is as a crash
/// to the logs, and leaves nothing behind in memory. Only the main thread has all the process's CPUs to pass on.
pub fn restart() -> io::Error {
    let mut arguments = std::env::args_os();
    let mut command = Command::new("/proc/self/exe");
    command.arg0(arguments.next().unwrap_or_default()).args(arguments);
    close_sockets_on_exec().err().unwrap_or_else(|| command.exec())
}

/// glommio accepts connections that would stay open, with nobody to answer them.
#[allow(unsafe_code)]
fn close_sockets_on_exec() -> io::Result<()> {
    // SAFETY: this thread gets a table of descriptors of its own, to which the cores add no more. It exchanges
    // none with them from here on.
    if unsafe { libc::unshare(libc::CLONE_FILES) } != 0 {
        tracing::debug!(
            "a connection that arrives just now may be left open: {}",
            io::Error::last_os_error()
        );
    }
    for entry in std::fs::read_dir("/proc/thread-self/fd")? {
        let entry = entry?;
        let is_socket =
            entry.path().read_link().is_ok_and(|target| target.to_string_lossy().starts_with("socket:"));
        if let Some(descriptor @ 3..) = entry.file_name().to_string_lossy().parse().ok().filter(|_| is_socket)
        {
            // SAFETY: this only sets a flag, and fails harmlessly if the descriptor has been closed.
            unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
        }
    }
    Ok(())
}
