//! Going through a whole shard, to find or mend what a start would refuse or a reader would run into.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;
use std::rc::Rc;

use super::salvage;
use crate::runtime::{Access, BLOCK, Host, Millis};
use crate::store::folder::Name;
use crate::store::index::Summary;
use crate::store::log::SegmentHeader;
use crate::store::log::record::{Kind, POSITION_RECORD, Record};
use crate::store::message::Message;
use crate::store::recovery::Recovery;
use crate::store::retention::Upkeep;
use crate::store::state::State;
use crate::store::timers::Fired;
use crate::store::{
    Cache, Error, Folder, Layout, Ledger, Position, QueueKey, Result, SegmentId, ShardId, payload,
};

pub enum Found<'a, Change> {
    Message(QueueKey, Message<'a>),
    Timer(QueueKey, Message<'a>, Millis),
    Parked(QueueKey, Message<'a>),
    Change(Change),
    /// One of the store's own records, in words.
    Other(String),
}

#[derive(Debug)]
pub enum Fault {
    Missing(PathBuf),
    /// The records after it are sound.
    Header(PathBuf),
    Bytes(PathBuf, Range<usize>),
    /// Neither a checkpoint nor a snapshot has what the deleted segments held besides messages.
    NoSnapshot(PathBuf),
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing(path) => write!(out, "{} is missing, or nothing in it can be read", path.display()),
            Self::Header(path) => write!(out, "{} has a damaged header", path.display()),
            Self::Bytes(path, Range { start, end }) => {
                write!(out, "{} is damaged from byte {start} to {end}", path.display())
            }
            Self::NoSnapshot(path) => {
                write!(out, "{} has lost its older settings and offsets", path.display())
            }
        }
    }
}

pub struct Examination<'a> {
    pub host: &'a dyn Host,
    pub roots: &'a [Folder],
    pub layout: &'a Layout,
    /// What is overwritten is first kept beside the segment.
    pub mends: bool,
    /// Is told how many of how many segments of a shard are done.
    pub progress: &'a dyn Fn(ShardId, usize, usize),
}

struct Segment {
    header: SegmentHeader,
    bytes: Vec<u8>,
    /// Whether the file has its header, and whether it has anything of this segment at all.
    has_header: bool,
    is_there: bool,
}

impl Segment {
    fn records(&self) -> impl Iterator<Item = (Position, Record<'_>)> {
        salvage::records(&self.bytes, self.header.salt, self.header.start())
    }

    fn previous_end(&self) -> Option<Position> {
        Record::check(self.bytes.get(BLOCK..)?, self.header.salt, self.header.start())
            .ok()?
            .position_if(Kind::Start)
    }
}

/// One shard's part of an examination.
struct Log<'a> {
    examination: &'a Examination<'a>,
    shard: ShardId,
    folder: Folder,
    /// As the checkpoint has them, if that is sound.
    summaries: Vec<Summary>,
}

impl Examination<'_> {
    /// Gives `visit` every sound record of a shard in order. A torn tail is no fault, and is left alone.
    pub async fn of<L: Ledger>(
        &self,
        shard: ShardId,
        mut visit: impl FnMut(Position, Found<'_, L::Change>),
    ) -> Result<Vec<Fault>> {
        let (folder, cache) = (self.layout.folder(self.roots, shard), Rc::new(Cache::new(0, 1)));
        let restore = |bytes: Vec<u8>| State::<L>::restore(&bytes, Name::Checkpoint, &folder, cache.clone());
        let summaries =
            folder.read_whole(Name::Checkpoint).await.and_then(restore).map(|state| state.index.summaries());
        let log = Log {
            examination: self,
            shard,
            folder: folder.clone(),
            summaries: summaries.unwrap_or_default(),
        };
        let (segments, durable) = log.extent().await?;

        let (mut faults, mut next) = (Vec::new(), Some(log.read(segments.start).await?));
        let mut end = next.as_ref().and_then(Segment::previous_end).unwrap_or(match segments.start {
            0 => Position::new(shard, 0, 0),
            first => Position::new(shard, first - 1, BLOCK + POSITION_RECORD),
        });
        let before_first = end;
        while let Some(mut segment) = next.take() {
            let id = segment.header.id;
            (self.progress)(shard, (id - segments.start) as usize, segments.len());
            if id + 1 < segments.end {
                next = Some(log.read(id + 1).await?);
            }
            let stated_end = next.as_ref().and_then(Segment::previous_end).filter(|end| end.segment() == id);
            let (gaps, found_end) = log.gaps::<L>(&segment, stated_end, durable, &mut visit);
            faults.extend(log.faults(&segment, &gaps));
            if self.mends {
                log.mend(&mut segment, &gaps, end).await?;
            }
            end = found_end;
        }

        if faults.is_empty() || self.mends {
            let state = Recovery::<L>::begin(&folder, self.layout.identity, shard, &cache).await?.state;
            if state.next_segment() < segments.start {
                faults.push(Fault::NoSnapshot(
                    self.roots[self.layout.homes[&shard]].path_of(Name::Shard(shard)),
                ));
                if self.mends {
                    log.begin_afresh(State::<L>::new(&folder, cache), before_first).await?;
                }
            }
        }
        Ok(faults)
    }
}

impl Log<'_> {
    fn summary(&self, id: SegmentId) -> Option<&Summary> {
        self.summaries.iter().find(|summary| summary.header.id == id)
    }

    /// The segments that the log should have, and how far it is known to have been durable.
    async fn extent(&self) -> Result<(Range<SegmentId>, Position)> {
        let on_disk = self.folder.segments().await?;
        let (mut first, mut durable) =
            (self.summaries.first().map_or(0, |it| it.header.id), self.summaries.last().map(|it| it.end));
        let end =
            on_disk.last().max(self.summaries.last().map(|it| &it.header.id)).map_or(1, |last| last + 1);
        let mut is_marked = false;
        for &id in on_disk.iter().rev() {
            if is_marked && first >= on_disk[0] {
                break;
            }
            for (position, record) in self.read(id).await?.records() {
                is_marked |= record.kind == Kind::Mark;
                durable = durable.max(record.position_if(Kind::Mark));
                if record.kind == Kind::Upkeep
                    && let Ok(Upkeep::Drop(kept)) = payload::value(&self.folder, position, record)
                {
                    first = first.max(kept);
                }
            }
        }
        Ok((first.min(on_disk.first().copied().unwrap_or(first))..end, durable.unwrap_or_default()))
    }

    async fn read(&self, id: SegmentId) -> Result<Segment> {
        let Examination { layout, host, .. } = self.examination;
        let bytes = match self.folder.read_whole(Name::Log(id)).await {
            Err(error) if error.is_not_found() => Vec::new(),
            read => read?,
        };
        let fresh = self
            .summary(id)
            .map_or(SegmentHeader::new(layout.identity, self.shard, id, *host), |it| it.header);
        let (header, has_header) =
            match SegmentHeader::read(&self.folder, layout.identity, self.shard, id).await {
                Ok(header) => (Some(header), true),
                Err(Error::Damaged { .. }) if self.summary(id).is_some() => (Some(fresh), false),
                Err(Error::Damaged { .. }) => (
                    salvage::recover_salt(&bytes, fresh.start()).map(|salt| SegmentHeader { salt, ..fresh }),
                    false,
                ),
                Err(error) if error.is_not_found() || matches!(error, Error::Foreign(_)) => (None, false),
                Err(error) => return Err(error),
            };
        Ok(Segment { header: header.unwrap_or(fresh), bytes, has_header, is_there: header.is_some() })
    }

    /// The stretches of a segment that were durable and cannot be read, and where the segment ends.
    fn gaps<L: Ledger>(
        &self,
        segment: &Segment,
        stated_end: Option<Position>,
        durable: Position,
        visit: &mut impl FnMut(Position, Found<'_, L::Change>),
    ) -> (Vec<Range<usize>>, Position) {
        let (id, mut gaps, mut end) = (segment.header.id, Vec::new(), segment.header.start());
        let stated_end = self
            .summary(id)
            .map(|it| it.end)
            .or(stated_end)
            .or(Some(durable).filter(|it| it.segment() == id));
        for (position, record) in segment.records() {
            let Ok(found) = self.decode::<L>(position, record) else { continue };
            if position > end && end >= durable {
                return (gaps, end);
            }
            gaps.extend((position > end).then(|| end.offset()..position.offset()));
            visit(position, found);
            end = position.plus(record.size());
        }
        let least_end = stated_end.unwrap_or(segment.header.start().plus(POSITION_RECORD));
        if end < least_end && end < durable {
            gaps.push(end.offset()..least_end.offset());
            end = least_end;
        }
        (gaps, end)
    }

    fn decode<'r, L: Ledger>(&self, position: Position, record: Record<'r>) -> Result<Found<'r, L::Change>> {
        let (folder, message) = (&self.folder, || payload::message(&self.folder, position, record));
        Ok(match record.kind {
            Kind::Message => message().map(|(queue, message)| Found::Message(queue, message))?,
            Kind::Timer => {
                message().map(|(queue, message)| Found::Timer(queue, message, payload::due(record)))?
            }
            Kind::Parked => message().map(|(queue, message)| Found::Parked(queue, message))?,
            Kind::Change => Found::Change(payload::value(folder, position, record)?),
            Kind::Fired => {
                Found::Other(format!("{:?}", payload::value::<Vec<Fired>>(folder, position, record)?))
            }
            Kind::Upkeep => {
                Found::Other(format!("{:?}", payload::value::<Upkeep>(folder, position, record)?))
            }
            kind @ (Kind::Start | Kind::Mark) => {
                Found::Other(format!("{kind:?}({:?})", record.position_if(kind).unwrap_or_default()))
            }
            kind @ (Kind::Padding | Kind::Snapshot) => {
                Found::Other(format!("{kind:?}({} bytes)", record.payload.len()))
            }
        })
    }

    fn faults(&self, segment: &Segment, gaps: &[Range<usize>]) -> Vec<Fault> {
        let path = || self.folder.path_of(segment.header.name());
        if !segment.is_there {
            return vec![Fault::Missing(path())];
        }
        let header = (!segment.has_header).then(|| Fault::Header(path()));
        header.into_iter().chain(gaps.iter().map(|gap| Fault::Bytes(path(), gap.clone()))).collect()
    }

    /// Every record stays where it is, and running this again after a crash finishes it.
    async fn mend(&self, segment: &mut Segment, gaps: &[Range<usize>], previous_end: Position) -> Result<()> {
        let Segment { header, bytes, has_header, is_there } = segment;
        if *has_header && gaps.is_empty() {
            return Ok(());
        }
        bytes.resize(bytes.len().next_multiple_of(BLOCK), 0);
        let blocks = |gap: &Range<usize>| gap.start / BLOCK * BLOCK..gap.end.next_multiple_of(BLOCK);
        let stretches: Vec<_> =
            (!*has_header).then_some(0..BLOCK).into_iter().chain(gaps.iter().map(blocks)).collect();
        let whole = 0..bytes.len();
        for stretch in if *is_there { &stretches[..] } else { std::slice::from_ref(&whole) }
            .iter()
            .filter(|it| it.start < bytes.len())
        {
            let old = &bytes[stretch.start..stretch.end.min(bytes.len())];
            self.folder.replace(Name::Damaged(header.id, stretch.start as u32), old).await?;
        }
        self.folder.remove(Name::Index(header.id)).await?;
        self.folder.sync().await?;

        bytes.resize(if *is_there { bytes.len().max(BLOCK) } else { BLOCK }, 0);
        bytes[..BLOCK].copy_from_slice(&header.block());
        gaps.iter().for_each(|gap| salvage::fill(bytes, header, gap.clone(), previous_end));
        if !*is_there {
            return self.folder.replace(header.name(), bytes).await;
        }
        let file = self.folder.open(header.name(), Access::Write).await?;
        for stretch in stretches {
            file.write_copy(stretch.start, &bytes[stretch]).await?;
        }
        file.sync().await
    }

    /// Makes the log replay from its first segment, as if nothing had been before `end`.
    async fn begin_afresh<L: Ledger>(&self, state: State<L>, end: Position) -> Result<()> {
        let Examination { layout, host, .. } = self.examination;
        state.index.open_segment(SegmentHeader::new(layout.identity, self.shard, end.segment(), *host));
        state.index.close_segment(end);
        self.folder.replace(Name::Checkpoint, &state.checkpoint()).await
    }
}
