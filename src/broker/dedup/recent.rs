//! Which keys may have been used lately, in a fixed amount of memory. It errs only towards "may".

use fastbloom::BloomFilter;

use crate::runtime::Millis;

/// With these, a filter that is full errs for one key in four thousand.
const BITS_PER_KEY: usize = 20;
const PROBES: u32 = 6;
const SMALLEST: usize = 32 << 10;
/// Once memory is used up it is freed in parts of this share.
const LARGEST_SHARE: usize = 4;

/// Keys that are remembered for equally long, and forgotten together.
struct Generation {
    filter: BloomFilter,
    window: Millis,
    keys: usize,
    last_used: Millis,
}

impl Generation {
    fn bytes(&self) -> usize {
        self.filter.num_bits() / 8
    }
}

pub struct Recent {
    /// Oldest first.
    generations: Vec<Generation>,
    memory: usize,
}

/// Key hashes are short and linear, and a filter wants 64 mixed bits.
fn spread(hash: u32) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&hash.to_le_bytes())
}

impl Recent {
    pub fn new(memory: usize) -> Self {
        Self { generations: Vec::new(), memory }
    }

    pub fn may_have(&self, hash: u32) -> bool {
        let hash = spread(hash);
        self.generations.iter().any(|generation| generation.filter.contains_hash(hash))
    }

    pub fn forget_expired(&mut self, now: Millis) {
        self.generations.retain(|generation| now <= generation.last_used + generation.window);
    }

    pub fn add(&mut self, hash: u32, window: Millis, now: Millis) {
        // Rounding keeps the kinds of window few.
        let window = window.next_power_of_two();
        let newest = self.generations.iter().rposition(|generation| generation.window == window);
        let number = match newest {
            None => self.begin(window, SMALLEST),
            Some(number) => {
                let generation = &self.generations[number];
                let next_size = || (4 * generation.bytes()).min(self.memory / LARGEST_SHARE).max(SMALLEST);
                let used = || self.generations.iter().map(Generation::bytes).sum::<usize>();
                let is_full = generation.keys * BITS_PER_KEY >= generation.filter.num_bits();
                if is_full && used() + next_size() <= self.memory {
                    self.begin(window, next_size())
                } else {
                    number
                }
            }
        };
        let generation = &mut self.generations[number];
        generation.filter.insert_hash(spread(hash));
        (generation.keys, generation.last_used) = (generation.keys + 1, generation.last_used.max(now));
    }

    fn begin(&mut self, window: Millis, bytes: usize) -> usize {
        let filter = BloomFilter::with_num_bits(8 * bytes).seed(&0).hashes(PROBES);
        self.generations.push(Generation { filter, window, keys: 0, last_used: 0 });
        self.generations.len() - 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_forgets_nothing_early_and_stays_within_its_memory_at_ten_times_its_capacity() {
        let (memory, window) = (256 << 10, 1024);
        let (mut recent, capacity) = (Recent::new(memory), (memory * 8 / BITS_PER_KEY) as u32);
        let false_hits =
            |recent: &Recent| (1 << 30..).take(10_000).filter(|&hash| recent.may_have(hash)).count();
        (0..capacity / 2).for_each(|hash| recent.add(hash, window, 0));
        assert!(false_hits(&recent) < 20);

        (capacity / 2..10 * capacity).for_each(|hash| recent.add(hash, window, 0));
        recent.forget_expired(window);
        assert!((0..10 * capacity).step_by(7).all(|hash| recent.may_have(hash)));
        assert!(recent.generations.iter().map(Generation::bytes).sum::<usize>() <= memory);
        recent.forget_expired(window + 1);
        assert_eq!(false_hits(&recent), 0);
    }
}
