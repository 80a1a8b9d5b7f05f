use std::io;
use std::path::PathBuf;

use super::envelope::FORMAT_VERSION;
use super::{Position, ShardId};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {path}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("{path} is damaged at byte {at}: {what}")]
    Damaged { path: PathBuf, at: usize, what: &'static str },
    #[error(
        "{0} is missing, and the log cannot do without it; put it back, restore a backup, or run `pintle store repair`"
    )]
    Missing(PathBuf),
    #[error("{0} has format version {1} and this pintle reads up to {FORMAT_VERSION}; run a newer pintle")]
    NewerFormat(PathBuf, u32),
    #[error("{0} belongs to another data directory or has been renamed; put the right file back")]
    Foreign(PathBuf),
    #[error("{0} is in use by another pintle; stop that one or choose another --data-dir")]
    Locked(PathBuf),
    #[error("no data directory has shard-{0:03}; give every --data-dir that this broker has had")]
    MissingShard(ShardId),
    #[error("{0} is in another data directory too; remove the copy")]
    Doubled(PathBuf),
    #[error("the bytes that came for position {0:?} fail their checksum, or do not continue this log")]
    Unsound(Position),
    #[error(
        "{0} holds the messages of another broker than the one that this node is to be a replica of; give the node \
         an empty --data-dir, or another --broker-name"
    )]
    OtherBroker(PathBuf),
    /// It was deleted while it was being read.
    #[error("the message has expired")]
    Expired,
}

impl Error {
    pub fn is_disk_full(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { cause, .. } if matches!(cause.kind(), StorageFull | QuotaExceeded))
    }

    /// Whether a sound copy of the files would cure it.
    pub fn is_damage(&self) -> bool {
        matches!(self, Self::Damaged { .. } | Self::Missing(_) | Self::Foreign(_))
    }

    pub(super) fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}

/// A read that expiry overtook has found nothing.
pub fn unless_expired<T: Default>(outcome: Result<T>) -> Result<T> {
    if let Err(Error::Expired) = outcome { Ok(T::default()) } else { outcome }
}
