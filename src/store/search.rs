//! Finding messages by position, by time and by key.

use std::ops::RangeInclusive;

use futures_lite::StreamExt;

use super::index::{Keys, key_hash};
use super::log::record::{self, Kind, Record};
use super::message::Message;
use super::payload::Stored;
use super::{Entry, Ledger, Position, QueueKey, Result, Store, TopicId, unless_expired};
use crate::runtime::Millis;

const SEGMENTS_SEARCHED_AT_ONCE: usize = 16;
/// Entries read beyond those wanted, in case some are other keys with the same hash.
const SPARE_HITS: usize = 8;

impl<L: Ledger> Store<L> {
    /// The committed message that starts exactly at `position`, which may be anything that a client sent.
    pub async fn message_at(&self, position: Position) -> Result<Option<(TopicId, Vec<u8>)>> {
        let Some(payload) = self.payload_at(position, Kind::Message).await? else { return Ok(None) };
        let stored = Stored::of(&payload);
        // A checksum can be guessed, given enough tries. The index cannot be talked into anything.
        let Some(message) = Message::decode(&mut { stored.bytes }) else { return Ok(None) };
        let listed =
            self.locate(QueueKey { topic: stored.topic, queue: message.queue }, message.offset, 1).await?;
        Ok(listed
            .first()
            .filter(|entry| entry.position == position)
            .map(|_| (stored.topic, stored.bytes.to_vec())))
    }

    /// The payload of the record of `kind` at `position`, if the bytes there pass for one.
    pub(super) async fn payload_at(&self, position: Position, kind: Kind) -> Result<Option<Vec<u8>>> {
        let (found, segment) = (self.record_at(position).await, self.state.index.summary(position.segment()));
        let Ok(segment) = segment else { return Ok(None) };
        let Some(bytes) = found? else { return Ok(None) };
        let record =
            Record::check(&bytes, segment.header.salt, position).ok().filter(|record| record.kind == kind);
        Ok(record.map(|record| record.payload.to_vec()))
    }

    /// The bytes that would be a record if one started at `position`.
    async fn record_at(&self, position: Position) -> Result<Option<Vec<u8>>> {
        if let Some(bytes) = self.log.tail().from(position) {
            return Ok(Record::peek(bytes).ok().map(|record| bytes[..record.size()].to_vec()));
        }
        let Some(segment) = self.state.index.find(position) else { return Ok(None) };
        let end = self.settled_end(segment.end);
        let read = async |size: usize| {
            if position.plus(size) > end {
                return Ok(None);
            }
            let mut bytes = Vec::new();
            let entry = Entry { position, size: size as u32, ..Entry::default() };
            let keep = |_, found: &[u8]| {
                bytes = found.to_vec();
                Ok(())
            };
            self.read_cold(&[entry], keep).await.map(|()| Some(bytes))
        };
        match read(record::HEADER).await?.and_then(|header| record::claimed_size(&header)) {
            Some(size) => read(size).await,
            None => Ok(None),
        }
    }

    /// The first offset of `queue` whose message was stored at or after `time`, or the queue's end.
    pub async fn offset_at(&self, queue: QueueKey, time: Millis) -> Result<u64> {
        self.first_offset_where(queue, |entry| entry.time >= time).await
    }

    /// `is_reached` must hold for every entry after one that it holds for.
    pub(super) async fn first_offset_where(
        &self,
        queue: QueueKey,
        is_reached: impl Fn(&Entry) -> bool,
    ) -> Result<u64> {
        let mut range = self.bounds(queue);
        // Often it is the very first.
        let mut middle = range.start;
        while !range.is_empty() {
            match self.locate(queue, middle, 1).await?.first() {
                Some(entry) if is_reached(entry) => range.end = middle,
                _ => range.start = middle + 1,
            }
            middle = range.start.midpoint(range.end);
        }
        Ok(range.start)
    }

    /// Gives `visit` the hashes of the keys that were claimed during `times`, a segment at a time.
    pub async fn claims_during(
        &self,
        times: RangeInclusive<Millis>,
        mut visit: impl AsyncFnMut(Vec<u32>),
    ) -> Result<()> {
        for segment in self.state.index.segments_during(&times) {
            let claims = unless_expired(self.state.index.claims(segment).await)?;
            visit(
                claims.iter().filter(|claim| times.contains(&claim.time)).map(|claim| claim.hash).collect(),
            )
            .await;
        }
        Ok(())
    }

    /// Gives `take` the committed messages of `topic` that may have `key`, newest first, until it has
    /// accepted `limit` of them. It must check the key itself, as different keys can share a hash.
    pub async fn find_by_key(
        &self,
        keys: Keys,
        topic: TopicId,
        key: &[u8],
        times: RangeInclusive<Millis>,
        mut limit: usize,
        mut take: impl FnMut(Stored<'_>) -> bool,
    ) -> Result<()> {
        let (index, hash, batch) = (&self.state.index, key_hash(topic, key), limit + SPARE_HITS);
        let first = Entry { hash, time: *times.start(), ..Entry::default() }.pack();
        let last = Entry { hash, time: *times.end(), position: Position(u64::MAX), size: 0 }.pack();
        let searches = futures_lite::stream::iter(index.segments_during(&times).into_iter().rev()).map(
            |segment| async move { (segment, index.last_keys(segment, keys, first..=last, batch).await) },
        );
        let mut searches = futures_util::StreamExt::chunks(searches, SEGMENTS_SEARCHED_AT_ONCE);
        while let Some(some) = searches.next().await {
            for (segment, hits) in futures_util::future::join_all(some).await {
                let mut hits = unless_expired(hits)?;
                while let Some(&oldest) = hits.first() {
                    let (is_all, committed) = (hits.len() < batch, self.log.committed.get());
                    hits.dedup();
                    for hit in
                        hits.iter().rev().filter(|hit| hit.position.plus(hit.size as usize) <= committed)
                    {
                        let offer =
                            |stored: Stored<'_>| limit -= usize::from(stored.topic == topic && take(stored));
                        unless_expired(self.load(&[*hit], offer).await)?;
                        if limit == 0 {
                            return Ok(());
                        }
                    }
                    hits = if is_all {
                        Vec::new()
                    } else {
                        unless_expired(
                            index.last_keys(segment, keys, first..=oldest.pack() - 1, batch).await,
                        )?
                    };
                }
            }
        }
        Ok(())
    }
}
