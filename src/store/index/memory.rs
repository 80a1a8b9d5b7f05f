//! The index of a segment that is not sealed yet.

use foldhash::HashMap;

use super::entry::{Entry, PackedEntry, tag_hash};
use super::file::Shape;
use crate::store::message::Message;
use crate::store::properties::TAGS;
use crate::store::{Position, QueueKey};

/// The messages of one queue in one segment.
pub(super) struct Run {
    pub first_offset: u64,
    pub entries: Vec<PackedEntry>,
}

#[derive(Default)]
pub struct MemoryIndex {
    pub(super) runs: HashMap<QueueKey, Run>,
    entries: usize,
}

impl MemoryIndex {
    #[inline]
    pub fn add(&mut self, queue: QueueKey, position: Position, size: usize, message: &Message<'_>) {
        let tag_hash = tag_hash(message.properties.get(TAGS));
        let entry = Entry { position, size: size as u32, stored_at: message.stored_at, tag_hash };
        let run = self
            .runs
            .entry(queue)
            .or_insert_with(|| Run { first_offset: message.offset, entries: Vec::new() });
        run.entries.push(entry.pack());
        self.entries += 1;
    }

    pub(super) fn shape(&self) -> Shape {
        Shape { runs: self.runs.len(), entries: self.entries }
    }

    /// An upper estimate, allowing for vectors and tables that have just doubled.
    pub fn memory(&self) -> usize {
        2 * (self.entries * size_of::<PackedEntry>() + self.runs.len() * (size_of::<(QueueKey, Run)>() + 32))
    }
}
