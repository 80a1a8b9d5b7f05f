//! Copying data directories into one that starts as it is. Closed segments never change, so a later backup
//! copies only the new ones.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use crate::store::folder::Name;
use crate::store::{Cut, Layout, Lock, ShardId};

/// Holds the source's identity, in a backup that no broker has been started on.
const MARKER: &str = "backup";
const STAGED: &str = "part";

#[derive(Debug, Default)]
pub struct Copied {
    pub bytes: u64,
    pub files: usize,
    pub unchanged: usize,
}

/// From here on the directory has a life of its own, which no backup may overwrite.
pub fn adopt(directory: &Path) -> std::io::Result<()> {
    if directory.join(MARKER).exists() {
        fs::remove_file(directory.join(MARKER))?;
        sync(directory)?;
    }
    Ok(())
}

/// Without `cuts`, the broker must be stopped. `progress` is told how many of how many bytes are copied.
pub fn copy(
    (sources, layout): (&[PathBuf], &Layout),
    cuts: Option<&BTreeMap<ShardId, Cut>>,
    target: &Path,
    progress: impl Fn(u64, u64),
) -> anyhow::Result<Copied> {
    let _lock = claim(target, layout)?;
    let (mut files, mut staged) = (BTreeMap::new(), Vec::new());
    for (&shard, &home) in &layout.homes {
        let (from, to) = (Name::Shard(shard).path_in(&sources[home]), Name::Shard(shard).path_in(target));
        fs::create_dir_all(&to)?;
        let names = match cuts.map(|cuts| &cuts[&shard]) {
            Some(cut) => {
                staged.push(stage(Name::Checkpoint.path_in(&to), &cut.checkpoint)?);
                let indexes =
                    cut.segments.clone().map(Name::Index).filter(|index| index.path_in(&from).exists());
                cut.segments
                    .clone()
                    .map(Name::Log)
                    .chain(indexes)
                    .map(|name| name.path_in(Path::new("")))
                    .collect()
            }
            None => names_in(&from)?,
        };
        files.extend(names.iter().map(|name| (to.join(name), from.join(name))));
    }

    let (mut changed, mut copied) = (Vec::new(), Copied::default());
    for (to, from) in &files {
        let stamp = |path: &Path| fs::metadata(path).and_then(|it| Ok((it.len(), it.modified()?)));
        let (len, modified) = stamp(from).with_context(|| format!("cannot read {}", from.display()))?;
        changed.extend((stamp(to).ok() != Some((len, modified))).then_some((from, to, len, modified)));
    }
    let total = changed.iter().map(|&(_, _, len, _)| len).sum();
    (copied.files, copied.unchanged) = (changed.len(), files.len() - changed.len());
    for (from, to, _, modified) in changed {
        progress(copied.bytes, total);
        let part = to.with_added_extension(STAGED);
        copied.bytes += fs::copy(from, &part)
            .with_context(|| format!("cannot copy {} to {}", from.display(), part.display()))?;
        let part = File::open(part)?;
        part.set_modified(modified).and_then(|()| part.sync_all())?;
        staged.push(to.clone());
    }
    let manifest = stage(Name::Manifest.path_in(target), &fs::read(Name::Manifest.path_in(&sources[0]))?)?;
    switch(target, layout, &manifest, &staged, files.keys().chain(&staged).collect())?;
    Ok(copied)
}

fn claim(target: &Path, layout: &Layout) -> anyhow::Result<Lock> {
    fs::create_dir_all(target).with_context(|| format!("cannot create {}", target.display()))?;
    let (lock, marker, identity) =
        (Lock::take(target)?, target.join(MARKER), format!("{:016x}\n", layout.identity));
    if names_in(target)?.iter().all(|name| name == Path::new("lost+found")) {
        fs::rename(stage(marker.clone(), identity.as_bytes())?.with_added_extension(STAGED), &marker)?;
        sync(&target.join(".."))?;
    }
    ensure!(
        fs::read_to_string(marker).is_ok_and(|found| found == identity),
        "{} is neither empty nor a backup of this broker that has never been started; choose another directory",
        target.display()
    );
    Ok(lock)
}

/// Until this, the previous backup is whole. During it there is no manifest, so no mixture can be started.
fn switch(
    target: &Path,
    layout: &Layout,
    manifest: &Path,
    staged: &[PathBuf],
    kept: BTreeSet<&PathBuf>,
) -> std::io::Result<()> {
    if manifest.exists() {
        fs::remove_file(manifest)?;
    }
    sync(target)?;
    staged.iter().try_for_each(|path| fs::rename(path.with_added_extension(STAGED), path))?;
    for directory in layout.homes.keys().map(|&shard| Name::Shard(shard).path_in(target)) {
        let stale = names_in(&directory)?
            .into_iter()
            .map(|name| directory.join(name))
            .filter(|path| !kept.contains(path));
        stale.into_iter().try_for_each(fs::remove_file)?;
        sync(&directory)?;
    }
    fs::rename(manifest.with_added_extension(STAGED), manifest)?;
    sync(target)
}

fn stage(path: PathBuf, bytes: &[u8]) -> std::io::Result<PathBuf> {
    let mut file = File::create(path.with_added_extension(STAGED))?;
    file.write_all(bytes).and_then(|()| file.sync_all()).map(|()| path)
}

fn names_in(directory: &Path) -> std::io::Result<Vec<PathBuf>> {
    directory.read_dir()?.map(|entry| Ok(entry?.file_name().into())).collect()
}

fn sync(directory: &Path) -> std::io::Result<()> {
    File::open(directory)?.sync_all()
}
