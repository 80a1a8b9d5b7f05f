//! Making a damaged store start again with all that is left of it, and saying what is not.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use super::catalog::{self, Catalog, Edit, Policy, Topic, TopicSettings};
use super::ledger::{Change, Holder, Ledger};
use crate::runtime::Host;
use crate::store::offline::{Examination, Found};
use crate::store::{self, Cache, Flush, Position, QueueKey, Settings, ShardId, Store, TopicId};

const MEMORY_PER_SHARD: usize = 32 << 20;
/// More ids than a lost stretch of the first shard can have given out.
const IDS_SKIPPED: u32 = 1 << 22;

/// What the sound records say of the queues.
#[derive(Default)]
struct Survivors {
    offsets: BTreeMap<QueueKey, (ShardId, Vec<Range<u64>>)>,
    names: BTreeMap<TopicId, String>,
    created: BTreeSet<TopicId>,
}

impl Survivors {
    fn note(&mut self, position: Position, found: Found<'_, Change>) {
        let (queue, message, is_queued) = match found {
            Found::Message(queue, message) => (queue, message, true),
            Found::Timer(queue, message, _) | Found::Parked(queue, message) => (queue, message, false),
            Found::Change(Change::Catalog(Edit::PutTopic(topic))) => return self.created.extend([topic.id]),
            _ => return,
        };
        if !message.topic.is_empty() {
            self.names.entry(queue.topic).or_insert_with(|| String::from_utf8_lossy(message.topic).into());
        }
        let (_, runs) = self.offsets.entry(queue).or_insert((position.shard(), Vec::new()));
        match runs.last_mut() {
            _ if !is_queued => {}
            Some(run) if run.end == message.offset => run.end += 1,
            _ => runs.push(message.offset..message.offset + 1),
        }
    }

    /// Topics that have messages, and whose creation is lost.
    fn orphans(&self, catalog: &Catalog, now: u64) -> Vec<Topic> {
        let is_orphan = |(id, name): &(&TopicId, &String)| {
            !self.created.contains(id) && catalog.topic_by_id(**id).is_none() && catalog.topic(name).is_none()
        };
        let newest: BTreeMap<_, _> =
            self.names.iter().filter(is_orphan).map(|(&id, name)| (name.clone(), id)).collect();
        let revive = |(name, id)| {
            let queues = self
                .offsets
                .range(QueueKey { topic: id, queue: 0 }..QueueKey { topic: id, queue: catalog::MAX_QUEUES });
            let mut placement = vec![catalog::SHARD];
            for (key, &(shard, _)) in queues {
                placement.resize(key.queue as usize + 1, shard);
                placement[key.queue as usize] = shard;
            }
            let settings = TopicSettings::with_queues(placement.len() as u32);
            let first_queues = settings.queues();
            Topic { id, name, created_at: now, settings, placement, policy: Policy::default(), first_queues }
        };
        newest.into_iter().map(revive).collect()
    }
}

/// Gives `visit` every sound record, and returns what is wrong. It changes nothing unless the examination mends.
pub async fn examine(
    examination: &Examination<'_>,
    mut visit: impl FnMut(Position, Found<'_, Change>),
) -> store::Result<BTreeMap<ShardId, Vec<store::offline::Fault>>> {
    let mut faults = BTreeMap::new();
    for &shard in examination.layout.homes.keys() {
        faults.insert(shard, examination.of::<Ledger>(shard, &mut visit).await?);
    }
    faults.retain(|_, faults| !faults.is_empty());
    Ok(faults)
}

/// Returns a line for each thing that was wrong or is lost. `fail` must stop the process.
pub async fn repair(
    host: Rc<dyn Host>,
    examination: &Examination<'_>,
    fail: fn(store::Error),
) -> store::Result<Vec<String>> {
    let mut survivors = Survivors::default();
    let faults = examine(examination, |position, found| survivors.note(position, found)).await?;
    let mut report: Vec<_> = faults.values().flatten().map(ToString::to_string).collect();
    if faults.is_empty() {
        return Ok(report);
    }
    let (mut stores, cache) = (BTreeMap::new(), Rc::new(Cache::new(MEMORY_PER_SHARD, 64)));
    for &shard in examination.layout.homes.keys() {
        let (place, settings) =
            ((examination.roots, examination.layout), Settings::new(Flush::Sync, MEMORY_PER_SHARD));
        let store =
            Rc::new(Store::<Ledger>::open(host.clone(), place, shard, cache.clone(), settings).await?);
        store.start(fail);
        stores.insert(shard, store);
    }
    if faults.contains_key(&catalog::SHARD) {
        let first = &stores[&catalog::SHARD];
        let orphans = survivors.orphans(&first.ledger().catalog, host.now());
        report.extend(
            orphans.iter().map(|topic| format!("topic {} is made again, with default settings", topic.name)),
        );
        let used = survivors.names.keys().map(|id| id.0).fold(first.ledger().catalog.next_id(), u32::max);
        let edits = orphans.into_iter().map(|topic| Edit::PutTopic(Arc::new(topic)));
        edits
            .chain([Edit::SkipIds(used.saturating_add(IDS_SKIPPED))])
            .for_each(|edit| first.change(Change::Catalog(edit)));
    }
    let catalog = stores[&catalog::SHARD].ledger().catalog.clone();
    for (shard, store) in &stores {
        store.retain_topics(
            |id| catalog.topic_by_id(id).is_some(),
            |ledger| ledger.retain(|id| catalog.topic_by_id(id).is_some(), catalog.has_group()),
        );
        if faults.contains_key(shard) {
            report.extend(list_lost_messages(store, &catalog, &survivors));
            report.extend(end_lost_holders(store, &catalog).await?);
        }
        // What the checkpoint knew of the lost records must outlive the checkpoint.
        store.write_snapshot()?;
        store.settle().await;
    }
    Ok(report)
}

fn list_lost_messages(store: &Store<Ledger>, catalog: &Catalog, survivors: &Survivors) -> Vec<String> {
    let (mut lines, mut queues) = (Vec::new(), store.stocked_queues(|_| true));
    queues.sort_unstable();
    for queue in queues {
        let (bounds, name) =
            (store.bounds(queue), &catalog.topic_by_id(queue.topic).expect("others are dropped").name);
        let runs = survivors.offsets.get(&queue).map_or(&[][..], |(_, runs)| runs);
        let mut next = bounds.start;
        for run in runs.iter().filter(|run| run.end > bounds.start).chain([&(bounds.end..bounds.end)]) {
            if next < run.start.min(bounds.end) {
                lines.push(format!(
                    "lost: topic {name}, queue {}, offsets {next} to {}",
                    queue.queue,
                    run.start - 1
                ));
                if next == bounds.start {
                    store.trim(&[(queue, run.start)]);
                }
            }
            next = run.end;
        }
    }
    // Nothing remembers that a queue went further, so its next messages get these offsets.
    let end = |seat: &super::ledger::Seat| store.bounds(seat.queue).end;
    let ahead: Vec<_> = store
        .ledger()
        .cursors
        .iter()
        .filter(|(seat, it)| seat.queue.queue < catalog::MAX_QUEUES && it.next > end(seat))
        .map(|(seat, _)| (*seat, end(seat)))
        .collect();
    ahead.chunks(super::shard::MAX_PER_CHANGE).for_each(|some| store.change(Change::Rewind(some.into())));
    lines
}

async fn end_lost_holders(store: &Store<Ledger>, catalog: &Catalog) -> store::Result<Vec<String>> {
    let (mut lines, held) = (Vec::new(), store.ledger().parked().collect::<Vec<_>>());
    for (holder, parked) in held {
        match store.load_parked(parked).await {
            Err(store::Error::Damaged { .. } | store::Error::Expired) => {}
            loaded => {
                loaded?;
                continue;
            }
        }
        let topic =
            store.ledger().topic_of(holder).and_then(|id| catalog.topic_by_id(id)).map(|it| it.name.clone());
        let what =
            if let Holder::Transaction(_) = holder { "an open transaction" } else { "a message on lease" };
        lines.push(format!("lost: {what} of topic {}", topic.unwrap_or_default()));
        store.change(holder.end());
    }
    Ok(lines)
}
