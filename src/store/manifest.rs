//! The data directory as a whole: who holds it, and which shards it has.

use std::fs::{File, TryLockError};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::envelope::{self, Magic};
use super::folder::{Folder, Name};
use super::log::SegmentHeader;
use super::{Error, Result, ShardId};
use crate::runtime::Host;

const MAGIC: Magic = b"PNTLmani";
pub const MAX_SHARDS: usize = 1 << ShardId::BITS;

/// Keeps other processes out of a data directory until it is dropped, or this process ends.
pub struct Lock {
    _directory: File,
}

impl Lock {
    pub fn take(directory: &Path) -> Result<Self> {
        let failed = |cause| Error::Io { action: "lock", path: directory.into(), cause };
        let handle = File::open(directory).map_err(failed)?;
        match handle.try_lock() {
            Ok(()) => Ok(Self { _directory: handle }),
            Err(TryLockError::WouldBlock) => Err(Error::Locked(directory.into())),
            Err(TryLockError::Error(cause)) => Err(failed(cause)),
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Manifest {
    /// Drawn when the directory is first used, and repeated in every segment.
    pub identity: u64,
    pub shards: usize,
}

impl Manifest {
    /// Reads the manifest, or makes one, and adds shards until there are at least `wanted`.
    pub async fn open(root: &Folder, host: &dyn Host, wanted: usize) -> Result<Self> {
        let (mut manifest, is_current) = match root.read_whole(Name::Manifest).await {
            Ok(bytes) => (
                envelope::unwrap(MAGIC, &bytes, &root.path_of(Name::Manifest))?,
                envelope::is_current(&bytes),
            ),
            Err(error) if error.is_not_found() => (Self { identity: host.random(), shards: 0 }, false),
            Err(error) => return Err(error),
        };
        let wanted = wanted.clamp(manifest.shards, MAX_SHARDS);
        // Writing it in this version keeps out an older pintle, which would not know the newer records.
        if manifest.shards < wanted || !is_current {
            for shard in manifest.shards..wanted {
                manifest.create_shard(root, host, shard as ShardId).await?;
            }
            root.sync().await?;
            manifest.shards = wanted;
            root.replace(Name::Manifest, &envelope::wrap(MAGIC, &manifest), 0).await?;
        }
        Ok(manifest)
    }

    /// A shard has a segment from the start, so that an emptied one cannot pass for a new one.
    async fn create_shard(&self, root: &Folder, host: &dyn Host, shard: ShardId) -> Result<()> {
        let folder = root.shard(shard);
        folder.create().await?;
        if SegmentHeader::any_is_used(&folder).await? {
            return Err(Error::Missing(root.path_of(Name::Manifest)));
        }
        SegmentHeader::new(self.identity, shard, 0, host).create(&folder, 0).await
    }
}
