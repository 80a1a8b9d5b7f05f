use std::io;
use std::path::PathBuf;

use super::envelope::FORMAT_VERSION;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {path}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{path} is damaged at byte {at}: {what}")]
    Damaged { path: PathBuf, at: usize, what: &'static str },
    #[error("{0} is missing, and the log cannot do without it; put it back or restore a backup")]
    Missing(PathBuf),
    #[error("{0} has format version {1} and this pintle reads up to {FORMAT_VERSION}; run a newer pintle")]
    NewerFormat(PathBuf, u32),
    #[error("{0} belongs to another data directory or has been renamed; put the right file back")]
    Foreign(PathBuf),
    #[error("{0} is in use by another pintle; stop that one or choose another --data-dir")]
    Locked(PathBuf),
}

impl Error {
    pub(super) fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}
