//! Taking data directories for this process.

use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::runtime::DirectDisk;
use crate::runtime::preflight::{self, Unfit};
use crate::store::{Folder, Lock};

/// Creates and locks each directory, and returns its full path.
pub fn claim(directories: &[PathBuf]) -> anyhow::Result<(Vec<PathBuf>, Vec<Lock>)> {
    let mut claimed: (Vec<_>, Vec<_>) = Default::default();
    for directory in directories {
        let directory = create(directory).map_err(|error| Unfit::Unwritable(directory.into(), error))?;
        anyhow::ensure!(
            !claimed.0.contains(&directory),
            "{} is given as --data-dir twice",
            directory.display()
        );
        let lock = Lock::take(&directory)?;
        preflight::check_directory(&directory, "probe.tmp")?;
        claimed.extend([(directory, lock)]);
    }
    Ok(claimed)
}

fn create(directory: &Path) -> io::Result<PathBuf> {
    let created =
        directory.ancestors().take_while(|path| !path.as_os_str().is_empty() && !path.exists()).count();
    directory.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    // It holds users' secrets, and their messages.
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    let directory = directory.canonicalize()?;
    // A new directory survives a power cut only once its parent is flushed.
    for parent in directory.ancestors().skip(1).take(created) {
        std::fs::File::open(parent)?.sync_all()?;
    }
    Ok(directory)
}

/// For use on the calling core, which no other at the same time may call by this `name`.
pub async fn open(directories: &[PathBuf], name: &str) -> anyhow::Result<Vec<Folder>> {
    let mut roots = Vec::new();
    for directory in directories {
        let disk = DirectDisk::new(&directory.join(format!("{name}.tmp"))).await;
        roots.push(Folder::new(
            Rc::new(disk.map_err(|error| Unfit::Unwritable(directory.into(), error))?),
            directory,
        ));
    }
    Ok(roots)
}
