//! The data directories as a whole: who holds them, and which shards each has.

use std::collections::BTreeMap;
use std::fs::{File, TryLockError};
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::envelope::{self, Magic};
use super::folder::{Folder, Name};
use super::log::SegmentHeader;
use super::{Error, Result, ShardId};
use crate::runtime::Host;

const MAGIC: Magic = b"PNTLmani";
/// The shard for what is kept far longer than the rest, and would otherwise hold up its deletion.
pub const ARCHIVE: ShardId = ShardId::MAX;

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

/// The same in each of a broker's directories.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Manifest {
    identity: u64,
    /// They are numbered from zero.
    shards: usize,
    has_archive: bool,
}

/// What the replicas of a broker have in common.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Form {
    pub identity: u64,
    /// Without the archive.
    pub shards: usize,
}

#[derive(Clone, Debug)]
pub struct Layout {
    /// Drawn when the first directory is first used, and repeated in every segment.
    pub identity: u64,
    /// For each shard, the number of its directory.
    pub homes: BTreeMap<ShardId, usize>,
    /// The shards that get new queues. One busy log a core, or a disk, gathers the largest commits.
    pub active: Vec<ShardId>,
}

impl Layout {
    /// What the directories hold, without changing them. No shard is active.
    pub async fn read(roots: &[Folder]) -> Result<Self> {
        let layout = Self::survey(roots).await?.map(|(layout, _)| layout);
        layout.ok_or_else(|| Error::Missing(roots[0].path_of(Name::Manifest)))
    }

    /// Adds shards until each core and each directory has one, except that a disk that `seeks` gets only one:
    /// between two logs its head would do little else.
    pub async fn open(roots: &[Folder], host: &dyn Host, cores: usize, seeks: &[bool]) -> Result<Self> {
        // A killed process may have left names here that a power cut could still take back.
        for root in roots {
            root.sync().await?;
        }
        match Self::grow(roots, host, cores, seeks).await {
            Err(error) if error.is_disk_full() => {
                let Some((layout, _)) =
                    Self::survey(roots).await?.filter(|(it, _)| it.homes.contains_key(&ARCHIVE))
                else {
                    return Err(error);
                };
                tracing::warn!("going on with the shards that there are: {error}");
                Ok(Self { active: (0..layout.numbered() as ShardId).collect(), ..layout })
            }
            grown => grown,
        }
    }

    async fn grow(roots: &[Folder], host: &dyn Host, cores: usize, seeks: &[bool]) -> Result<Self> {
        let fresh =
            || (Self { identity: host.random(), homes: BTreeMap::new(), active: Vec::new() }, Vec::new());
        let (mut layout, manifests) = Self::survey(roots).await?.unwrap_or_else(fresh);
        for turn in
            (0..cores.max(roots.len())).filter(|&turn| turn < roots.len() || !seeks[turn % roots.len()])
        {
            let (core, root) = (turn % cores, turn % roots.len());
            let suits = |&(&id, &home): &(&ShardId, &usize)| {
                id != ARCHIVE && usize::from(id) % cores == core && home == root
            };
            while !layout.homes.iter().any(|it| suits(&it)) && layout.numbered() < ARCHIVE.into() {
                layout.add_shard(roots, host, layout.numbered() as ShardId, root).await?;
            }
            layout.active.extend(layout.homes.iter().find(suits).map(|(&id, _)| id));
        }
        layout.complete(roots, host, &manifests).await
    }

    /// For a replica, which adds no shards of its own. Directories that have no records take on the `form`.
    pub async fn open_replica(
        roots: &[Folder],
        host: &dyn Host,
        form: Option<Form>,
        (cores, seeks): (usize, &[bool]),
    ) -> Result<Self> {
        for root in roots {
            root.sync().await?;
        }
        let layout = match (Self::survey(roots).await?, form) {
            (Some((found, manifests)), _) if form.is_none_or(|form| form == found.form()) => {
                found.complete(roots, host, &manifests).await?
            }
            (Some((found, _)), _) if found.has_records(roots).await? => {
                return Err(Error::OtherBroker(roots[0].path_of(Name::Manifest)));
            }
            (_, None) => Self::grow(roots, host, cores, seeks).await?,
            (_, Some(Form { identity, shards })) => {
                for root in roots {
                    root.remove(Name::Manifest).await?;
                    root.sync().await?;
                }
                let mut layout = Self { identity, homes: BTreeMap::new(), active: Vec::new() };
                for shard in 0..shards {
                    layout.add_shard(roots, host, shard as ShardId, shard % roots.len()).await?;
                }
                layout.complete(roots, host, &[]).await?
            }
        };
        Ok(Self { active: (0..layout.numbered() as ShardId).collect(), ..layout })
    }

    pub fn form(&self) -> Form {
        Form { identity: self.identity, shards: self.numbered() }
    }

    pub async fn has_records(&self, roots: &[Folder]) -> Result<bool> {
        for &shard in self.homes.keys() {
            if SegmentHeader::any_is_used(&self.folder(roots, shard)).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Adds the archive, and brings the `manifests` that were found up to date.
    async fn complete(
        self,
        roots: &[Folder],
        host: &dyn Host,
        manifests: &[Option<Manifest>],
    ) -> Result<Self> {
        let mut layout = self;
        if !layout.homes.contains_key(&ARCHIVE) {
            layout.add_shard(roots, host, ARCHIVE, 0).await?;
        }
        // Writing it in this version also keeps out an older pintle, which would not know the newer records.
        let manifest = Manifest { identity: layout.identity, shards: layout.numbered(), has_archive: true };
        for (number, root) in roots.iter().enumerate() {
            if manifests.get(number) != Some(&Some(manifest)) {
                root.replace(Name::Manifest, &envelope::wrap(MAGIC, &manifest)).await?;
            }
        }
        Ok(layout)
    }

    /// Writes manifests for the shards that are there, in place of lost or damaged ones.
    pub async fn rebuild(roots: &[Folder]) -> Result<Self> {
        let (mut identity, mut shards) = (None, Vec::new());
        for root in roots {
            for shard in root.shards().await? {
                let folder = root.shard(shard);
                for id in folder.segments().await?.into_iter().take(2) {
                    identity =
                        identity.or(SegmentHeader::read_any(&folder, id).await.ok().map(|it| it.identity));
                }
                shards.push(shard);
            }
        }
        let manifest = Manifest {
            identity: identity.ok_or_else(|| Error::Missing(roots[0].path_of(Name::Manifest)))?,
            shards: shards.iter().filter(|&&id| id != ARCHIVE).max().map_or(1, |&last| usize::from(last) + 1),
            has_archive: shards.contains(&ARCHIVE),
        };
        for root in roots {
            root.replace(Name::Manifest, &envelope::wrap(MAGIC, &manifest)).await?;
        }
        Self::read(roots).await
    }

    fn numbered(&self) -> usize {
        self.homes.range(..ARCHIVE).count()
    }

    async fn survey(roots: &[Folder]) -> Result<Option<(Self, Vec<Option<Manifest>>)>> {
        let mut manifests: Vec<Option<Manifest>> = Vec::new();
        for root in roots {
            manifests.push(match root.read_whole(Name::Manifest).await {
                Ok(bytes) => Some(envelope::unwrap(MAGIC, &bytes, &root.path_of(Name::Manifest))?),
                Err(error) if error.is_not_found() => None,
                Err(error) => return Err(error),
            });
        }
        let Some(newest) = manifests.iter().flatten().copied().max_by_key(|it| (it.shards, it.has_archive))
        else {
            return Ok(None);
        };
        let (mut homes, listed) =
            (BTreeMap::new(), (0..newest.shards as ShardId).chain(newest.has_archive.then_some(ARCHIVE)));
        let listed: Vec<_> = listed.collect();
        for (number, (root, manifest)) in roots.iter().zip(&manifests).enumerate() {
            if manifest.is_some_and(|it| it.identity != newest.identity) {
                return Err(Error::Foreign(root.path_of(Name::Manifest)));
            }
            for shard in root.shards().await?.into_iter().filter(|shard| listed.contains(shard)) {
                if homes.insert(shard, number).is_some() {
                    return Err(Error::Doubled(root.path_of(Name::Shard(shard))));
                }
            }
        }
        match listed.into_iter().find(|shard| !homes.contains_key(shard)) {
            Some(shard) => Err(Error::MissingShard(shard)),
            None => Ok(Some((Self { identity: newest.identity, homes, active: Vec::new() }, manifests))),
        }
    }

    /// A shard has a segment from the start, so that an emptied one cannot pass for a new one.
    async fn add_shard(
        &mut self,
        roots: &[Folder],
        host: &dyn Host,
        shard: ShardId,
        mut home: usize,
    ) -> Result<()> {
        // An earlier start may have got as far as its directory.
        for (number, root) in roots.iter().enumerate() {
            home = if root.shards().await?.contains(&shard) { number } else { home };
        }
        let folder = roots[home].shard(shard);
        folder.create().await?;
        if SegmentHeader::any_is_used(&folder).await? {
            return Err(Error::Missing(roots[home].path_of(Name::Manifest)));
        }
        SegmentHeader::new(self.identity, shard, 0, host).create(&folder).await?;
        self.homes.insert(shard, home);
        roots[home].sync().await
    }

    /// The directory of a shard.
    pub fn folder(&self, roots: &[Folder], shard: ShardId) -> Folder {
        roots[self.homes[&shard]].shard(shard)
    }

    /// How many shards share the disk of this one.
    pub fn neighbours(&self, shard: ShardId) -> usize {
        self.homes.values().filter(|&home| *home == self.homes[&shard]).count()
    }
}
