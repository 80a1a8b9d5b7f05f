//! Pages of logs and indexes that were read from disk. One cache serves all the shards of a core, and
//! is apart from their tails, so that draining a backlog cannot evict what is recent.

use std::cell::RefCell;
use std::num::NonZero;
use std::rc::Rc;

use async_lock::Semaphore;
use event_listener::Event;
use foldhash::HashSet;
use futures_util::future::join_all;
use lru::LruCache;

use super::folder::{Folder, Handle, Name};
use super::{Result, ShardId};
use crate::runtime::Access;

pub const PAGE: usize = 16 << 10;
const MAX_PAGES_PER_READ: usize = 32;
/// Keeps the device's queue short enough that commits do not wait behind a backlog.
const MAX_READS_IN_FLIGHT: usize = 16;

/// Shorter than [`PAGE`] only at the end of a file.
pub type Page = Rc<[u8]>;

type FileKey = (ShardId, Name);

/// A file to read pages of.
pub(super) struct Source<'a> {
    pub folder: &'a Folder,
    pub shard: ShardId,
    pub name: Name,
    /// Judges a page, by its number and bytes, as it comes from the disk.
    pub is_sound: &'a dyn Fn(usize, &[u8]) -> bool,
}

impl Source<'_> {
    fn key(&self) -> FileKey {
        (self.shard, self.name)
    }
}

pub struct Cache {
    pages: RefCell<LruCache<(FileKey, usize), Page>>,
    max_pages: usize,
    files: RefCell<LruCache<FileKey, Handle>>,
    /// Pages that some task is reading. Others wait for it instead of reading them again.
    loading: RefCell<HashSet<(FileKey, usize)>>,
    loaded: Event,
    reads: Semaphore,
}

impl Cache {
    pub fn new(memory: usize, open_files: usize) -> Self {
        Self {
            // A bounded one would allocate its whole table at once.
            pages: RefCell::new(LruCache::unbounded()),
            max_pages: memory / PAGE,
            files: RefCell::new(LruCache::new(NonZero::new(open_files).unwrap_or(NonZero::<usize>::MIN))),
            loading: RefCell::default(),
            loaded: Event::new(),
            reads: Semaphore::new(MAX_READS_IN_FLIGHT),
        }
    }

    pub(super) async fn page(&self, source: &Source<'_>, number: usize) -> Result<Page> {
        let cached = self.pages.borrow_mut().get(&(source.key(), number)).cloned();
        match cached {
            Some(page) => Ok(page),
            None => Ok(Box::pin(self.pages(source, &[number])).await?.remove(0)),
        }
    }

    /// The pages with these ascending `numbers`. Neighbours are read together, and the rest side by side.
    pub(super) async fn pages(&self, source: &Source<'_>, numbers: &[usize]) -> Result<Vec<Page>> {
        let mut found: Vec<Option<Page>> = vec![None; numbers.len()];
        loop {
            let mut claimed = Vec::new();
            for (slot, &number) in found.iter_mut().zip(numbers).filter(|(slot, _)| slot.is_none()) {
                *slot = self.pages.borrow_mut().get(&(source.key(), number)).cloned();
                if slot.is_none() && self.loading.borrow_mut().insert((source.key(), number)) {
                    claimed.push(number);
                }
            }
            if found.iter().all(Option::is_some) {
                return Ok(found.into_iter().flatten().collect());
            }
            if claimed.is_empty() {
                self.loaded.listen().await;
                continue;
            }
            let outcome = self.load(source, &claimed).await;
            for number in &claimed {
                self.loading.borrow_mut().remove(&(source.key(), *number));
            }
            self.loaded.notify(usize::MAX);
            for (number, page) in claimed.iter().zip(outcome?) {
                found[numbers.partition_point(|other| other < number)] = Some(page);
            }
        }
    }

    async fn load(&self, source: &Source<'_>, numbers: &[usize]) -> Result<Vec<Page>> {
        let file = self.open(source).await?;
        let runs = numbers.chunk_by(|a, b| a + 1 == *b).flat_map(|run| run.chunks(MAX_PAGES_PER_READ));
        let mut pages = Vec::with_capacity(numbers.len());
        for run in join_all(runs.map(|run| self.read_run(source, &file, run))).await {
            pages.extend(run?);
        }
        Ok(pages)
    }

    async fn read_run(&self, source: &Source<'_>, file: &Handle, run: &[usize]) -> Result<Vec<Page>> {
        let _turn = self.reads.acquire().await;
        let bytes = file.read(run[0] * PAGE, run.len() * PAGE).await?;
        let mut contents = bytes.chunks(PAGE);
        let mut cached = self.pages.borrow_mut();
        let admit = |&number: &usize| {
            let sound = contents.next().filter(|page| (source.is_sound)(number, page));
            let damaged =
                || source.folder.damaged(source.name, number * PAGE, "a page is missing or unsound");
            let page = Page::from(sound.ok_or_else(damaged)?);
            cached.put((source.key(), number), page.clone());
            if cached.len() > self.max_pages {
                cached.pop_lru();
            }
            Ok(page)
        };
        run.iter().map(admit).collect()
    }

    async fn open(&self, source: &Source<'_>) -> Result<Handle> {
        if let Some(file) = self.files.borrow_mut().get(&source.key()) {
            return Ok(file.clone());
        }
        let file = source.folder.open(source.name, Access::Read).await?;
        self.files.borrow_mut().put(source.key(), file.clone());
        Ok(file)
    }

    /// Makes the next read open the file anew.
    pub(super) fn close(&self, shard: ShardId, name: Name) {
        self.files.borrow_mut().pop(&(shard, name));
    }
}
