//! Cutting a segment's bytes, however they arrive, into records that are sound and whose groups are whole.

use std::ops::ControlFlow;

use super::SegmentHeader;
use super::record::{Record, Unreadable};
use crate::store::{Position, Result};

pub struct Groups {
    pub header: SegmentHeader,
    /// Of the last record that was visited.
    pub end: Position,
    /// From `end` on.
    unvisited: Vec<u8>,
    /// How much of that is sound records of a group that is still open.
    checked: usize,
}

impl Groups {
    pub fn from(header: SegmentHeader, start: Position) -> Self {
        Self { header, end: start, unvisited: Vec::new(), checked: 0 }
    }

    /// Gives `visit` each record and its bytes. Breaks if that does, or if a record is unsound.
    pub fn feed(
        &mut self,
        piece: &[u8],
        visit: impl FnMut(Position, Record<'_>, &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let (mut unvisited, before) = (std::mem::take(&mut self.unvisited), self.end.offset());
        let is_copied = !unvisited.is_empty();
        unvisited.extend_from_slice(if is_copied { piece } else { &[] });
        let flow = self.walk(if is_copied { &unvisited } else { piece }, visit)?;
        match self.end.offset() - before {
            visited if is_copied => drop(unvisited.drain(..visited)),
            visited => unvisited.extend_from_slice(&piece[visited..]),
        }
        self.unvisited = unvisited;
        Ok(flow)
    }

    #[inline]
    fn walk(
        &mut self,
        mut rest: &[u8],
        mut visit: impl FnMut(Position, Record<'_>, &[u8]) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        loop {
            let last =
                match Record::check(&rest[self.checked..], self.header.salt, self.end.plus(self.checked)) {
                    Ok(record) => record,
                    Err(Unreadable::Short) => return Ok(ControlFlow::Continue(())),
                    Err(Unreadable::Invalid) => return Ok(ControlFlow::Break(())),
                };
            self.checked += last.size();
            while !last.continues && self.checked > 0 {
                let record = Record::peek(rest).expect("the group was checked");
                let (bytes, after) = rest.split_at(record.size());
                if visit(self.end, record, bytes)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
                (rest, self.end, self.checked) =
                    (after, self.end.plus(bytes.len()), self.checked - bytes.len());
            }
        }
    }
}
