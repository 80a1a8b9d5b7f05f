//! The bytes that wait to be written to a connection.

use std::collections::VecDeque;
use std::io::IoSlice;

use smallvec::SmallVec;

/// A body this large is written from where it is instead of being copied.
const WORTH_A_SLICE: usize = 8 << 10;
/// What a busy connection keeps allocated between writes.
const KEPT_CAPACITY: usize = 64 << 10;
const MAX_SLICES: usize = 32;

#[derive(Default)]
pub struct Output {
    /// Comes before `open`.
    queued: VecDeque<Vec<u8>>,
    queued_len: usize,
    /// Where new frames go.
    open: Vec<u8>,
    /// How much of the first buffer is written.
    written: usize,
}

impl Output {
    pub fn len(&self) -> usize {
        self.queued_len + self.open.len() - self.written
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.open
    }

    pub fn push_body(&mut self, body: Vec<u8>) {
        if body.len() < WORTH_A_SLICE {
            return self.open.extend_from_slice(&body);
        }
        self.close_buffer();
        self.queued_len += body.len();
        self.queued.push_back(body);
    }

    fn close_buffer(&mut self) {
        self.queued_len += self.open.len();
        self.queued.push_back(std::mem::take(&mut self.open));
    }

    pub fn slices(&self) -> SmallVec<[IoSlice<'_>; MAX_SLICES]> {
        let buffers = self.queued.iter().chain([&self.open]).take(MAX_SLICES).enumerate();
        let unwritten = buffers.map(|(at, buffer)| &buffer[if at == 0 { self.written } else { 0 }..]);
        unwritten.filter(|bytes| !bytes.is_empty()).map(IoSlice::new).collect()
    }

    /// Frees what a connection with nothing to write has kept.
    pub fn shrink(&mut self) {
        if self.is_empty() {
            *self = Self::default();
        }
    }

    pub fn advance(&mut self, len: usize) {
        self.written += len;
        while let Some(done) = self.queued.pop_front_if(|buffer| buffer.len() <= self.written) {
            self.written -= done.len();
            self.queued_len -= done.len();
        }
        if self.is_empty() {
            self.written = 0;
            self.open.clear();
            self.open.shrink_to(KEPT_CAPACITY);
        } else if self.queued.is_empty() && self.written > 0 {
            // Otherwise a reader that never quite catches up would make this buffer grow for ever.
            self.close_buffer();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_come_out_in_order_however_writes_are_cut() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut output, mut pushed, mut written) = (Output::default(), Vec::new(), Vec::new());
        for round in 0..1000 {
            let bytes = vec![round as u8; random.usize(1..2 * WORTH_A_SLICE)];
            pushed.extend_from_slice(&bytes);
            if random.bool() {
                output.buffer().extend_from_slice(&bytes);
            } else {
                output.push_body(bytes);
            }
            let offered: Vec<u8> = output.slices().iter().flat_map(|slice| slice.iter().copied()).collect();
            let taken = random.usize(..=offered.len() * 5 / 4).min(offered.len());
            written.extend_from_slice(&offered[..taken]);
            output.advance(taken);
            assert_eq!(output.len(), pushed.len() - written.len());
        }
        assert!(written.len() > pushed.len() / 2 && pushed.starts_with(&written));
    }
}
