//! A set of numbers that come roughly in order.

use std::collections::VecDeque;

const BITS: u64 = u64::BITS as u64;
/// Gaps close as sends are answered and timers fire, so only a faulty broker or a shared topic leaves one
/// 67 million numbers behind. It is then forgotten, and its numbers count as seen.
const MAX_WORDS: u64 = 1 << 20;

/// Keeps a bit for each number from the first gap on, so that its size does not depend on how many it holds.
#[derive(Debug)]
pub struct Seen {
    /// The number of the first bit. All below it count as seen.
    start: u64,
    end: u64,
    words: VecDeque<u64>,
}

impl Seen {
    /// Numbers below `start` count as seen.
    pub fn starting_at(start: u64) -> Self {
        Self { start, end: start, words: VecDeque::new() }
    }

    /// One past the highest number.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// Returns whether `number` is new.
    #[inline]
    pub fn insert(&mut self, number: u64) -> bool {
        if self.contains(number) {
            return false;
        }
        self.end = self.end.max(number.saturating_add(1));
        if let excess @ 1.. = ((number - self.start) / BITS + 1).saturating_sub(MAX_WORDS) {
            self.words.drain(..self.words.len().min(excess as usize));
            self.start += excess * BITS;
        }
        let (word, bit) = self.place(number);
        if word >= self.words.len() {
            self.words.resize(word + 1, 0);
        }
        self.words[word] |= bit;
        while self.words.pop_front_if(|word| *word == u64::MAX).is_some() {
            self.start += BITS;
        }
        true
    }

    #[inline]
    pub fn contains(&self, number: u64) -> bool {
        number < self.start || {
            let (word, bit) = self.place(number);
            self.words.get(word).is_some_and(|word| word & bit != 0)
        }
    }

    #[inline]
    fn place(&self, number: u64) -> (usize, u64) {
        (((number - self.start) / BITS) as usize, 1 << ((number - self.start) % BITS))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn agrees_with_a_plain_set_and_keeps_next_to_nothing_once_full() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut seen, mut plain) = (Seen::starting_at(10), (0..10).collect::<HashSet<_>>());
        for number in (0..5000).map(|step| step / 2 + random.u64(..40)).chain(0..2600) {
            assert_eq!(seen.contains(number), plain.contains(&number), "{number}");
            assert_eq!(seen.insert(number), plain.insert(number), "{number}");
        }
        assert_eq!((seen.end(), seen.words.len()), (2600, 1));
    }

    #[test]
    fn its_size_is_bounded() {
        let mut seen = Seen::starting_at(0);
        assert!([1, 1 << 40, u64::MAX].into_iter().all(|number| seen.insert(number)));
        assert!(seen.contains(2) && seen.words.len() as u64 == MAX_WORDS);
    }
}
