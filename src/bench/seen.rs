//! A set of numbers that come roughly in order.

use std::collections::VecDeque;
use std::ops::Range;

/// Gaps close as the sends in flight are answered, so only a faulty broker or a shared topic makes
/// this many. The oldest is then forgotten, and its numbers count as seen.
const MAX_GAPS: usize = 1 << 16;

/// Keeps only the gaps, so that its size does not depend on how many numbers it holds.
#[derive(Debug)]
pub struct Seen {
    end: u64,
    gaps: VecDeque<Range<u64>>,
}

impl Seen {
    /// Numbers below `start` count as seen.
    pub fn starting_at(start: u64) -> Self {
        Self { end: start, gaps: VecDeque::new() }
    }

    /// One past the highest number.
    pub fn end(&self) -> u64 {
        self.end
    }

    /// Returns whether `number` is new.
    #[inline]
    pub fn insert(&mut self, number: u64) -> bool {
        if number >= self.end {
            if number > self.end {
                self.add_gap(self.gaps.len(), self.end..number);
            }
            self.end = number.saturating_add(1);
            return true;
        }
        let at = self.gaps.partition_point(|gap| gap.end <= number);
        let Some(gap) = self.gaps.get_mut(at).filter(|gap| gap.contains(&number)) else { return false };
        let before = gap.start..number;
        gap.start = number + 1;
        if gap.is_empty() {
            self.gaps.remove(at);
        }
        if !before.is_empty() {
            self.add_gap(at, before);
        }
        true
    }

    pub fn contains(&self, number: u64) -> bool {
        number < self.end && !self.gaps.iter().any(|gap| gap.contains(&number))
    }

    fn add_gap(&mut self, at: usize, gap: Range<u64>) {
        self.gaps.insert(at, gap);
        if self.gaps.len() > MAX_GAPS {
            self.gaps.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn agrees_with_a_plain_set_and_keeps_nothing_once_full() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut seen, mut plain) = (Seen::starting_at(10), (0..10).collect::<HashSet<_>>());
        for number in (0..5000).map(|step| step / 2 + random.u64(..40)).chain(0..2600) {
            assert_eq!(seen.contains(number), plain.contains(&number), "{number}");
            assert_eq!(seen.insert(number), plain.insert(number), "{number}");
        }
        assert_eq!((seen.end(), seen.gaps.len()), (2600, 0));
    }

    #[test]
    fn gaps_are_bounded() {
        let mut seen = Seen::starting_at(0);
        assert!((0..2 * MAX_GAPS as u64).all(|number| seen.insert(2 * number)));
        assert_eq!(seen.gaps.len(), MAX_GAPS);
    }
}
