//! Telling how two copies of a log relate.
//!
//! A segment is written by one master in one term of office, and has a salt of its own. So two logs that have
//! the same segment are equal up to the end of the shorter copy of it.

use serde::{Deserialize, Serialize};

use super::{Ledger, Position, SegmentHeader, Store};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outline {
    /// Oldest first, each with its end.
    pub segments: Vec<(SegmentHeader, Position)>,
    /// Whether the last one can grow.
    pub is_open: bool,
    /// This much is known to be durable on every in-sync replica.
    pub safe: Position,
}

/// What a copy must do to become equal to another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Course {
    /// Go on from its end.
    Follow,
    /// Cut off what it has after this position, or all.
    Cut(Option<Position>),
    /// It is empty, and the other no longer has the start of the log.
    Seed,
    /// It has committed records where the other has none, or different ones.
    Conflict,
}

impl Outline {
    pub fn end(&self) -> Position {
        self.segments.last().map_or(Position(0), |&(_, end)| end)
    }

    fn end_of(&self, header: &SegmentHeader) -> Option<Position> {
        let number = header.id.checked_sub(self.segments.first()?.0.id)?;
        self.segments.get(number as usize).filter(|(found, _)| found == header).map(|&(_, end)| end)
    }

    pub fn has(&self, (header, end): &(SegmentHeader, Position)) -> bool {
        self.end_of(header) == Some(*end)
    }

    pub fn course_to(&self, source: &Self) -> Course {
        let first_of_source = source.segments.first().map_or(0, |(first, _)| first.id);
        if self.segments.is_empty() {
            return if first_of_source == 0 { Course::Follow } else { Course::Seed };
        }
        let shared =
            self.segments.iter().rev().find_map(|(header, own)| Some((*own, source.end_of(header)?)));
        match shared {
            Some((own, theirs)) if own == self.end() && (own == theirs || (own < theirs && self.is_open)) => {
                Course::Follow
            }
            Some((own, theirs)) if own.min(theirs) >= self.safe => Course::Cut(Some(own.min(theirs))),
            None if self.safe.segment() < first_of_source || self.safe.offset() == 0 => Course::Cut(None),
            _ => Course::Conflict,
        }
    }
}

impl<L: Ledger> Store<L> {
    pub fn outline(&self) -> Outline {
        let summaries = self.state.index.summaries().into_iter();
        Outline {
            segments: summaries.map(|summary| (summary.header, summary.end.min(self.head()))).collect(),
            is_open: self.log.is_open(),
            safe: self.log.safe.get(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each segment is its number, salt and length.
    fn log(segments: &[(u32, u32, usize)], safe: (u32, usize)) -> Outline {
        let segment =
            |&(id, salt, len)| (SegmentHeader { identity: 1, shard: 0, id, salt }, Position::new(0, id, len));
        Outline {
            segments: segments.iter().map(segment).collect(),
            is_open: true,
            safe: Position::new(0, safe.0, safe.1),
        }
    }

    #[test]
    fn a_copy_keeps_what_it_shares_and_never_cuts_what_was_committed() {
        let master = log(&[(3, 30, 900), (4, 40, 500), (5, 50, 700)], (5, 700));
        let cut = |segment, len| Course::Cut(Some(Position::new(0, segment, len)));
        for (copy, course) in [
            (log(&[(2, 20, 100), (3, 30, 200)], (3, 200)), Course::Follow),
            (master.clone(), Course::Follow),
            (log(&[(3, 30, 900), (4, 40, 800)], (4, 500)), cut(4, 500)),
            (log(&[(4, 40, 300), (5, 51, 9000)], (4, 300)), cut(4, 300)),
            (Outline { is_open: false, ..log(&[(4, 40, 300)], (4, 300)) }, cut(4, 300)),
            (log(&[(1, 10, 100), (2, 20, 100)], (2, 100)), Course::Cut(None)),
            (log(&[], (0, 0)), Course::Seed),
            (log(&[(3, 30, 900), (4, 40, 800)], (4, 501)), Course::Conflict),
            (log(&[(3, 31, 900)], (3, 100)), Course::Conflict),
        ] {
            assert_eq!(copy.course_to(&master), course, "{copy:?}");
        }
        assert_eq!(log(&[], (0, 0)).course_to(&log(&[(0, 1, 50)], (0, 0))), Course::Follow);
    }
}
