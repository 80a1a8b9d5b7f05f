//! Bodies that say which message they are, and whose every byte can be checked.

use bytes::{Buf, BufMut};

use super::schedule::Nanos;

/// The smallest body.
pub const STAMP_LEN: usize = 32;
pub const KEY_LEN: usize = 32;
/// How many different fillers there are. They overlap, so that all stay in the processor's cache.
const FILLERS: usize = 1 << 14;

/// Spreads every bit of the input over the output (the finaliser of SplitMix64).
#[inline]
pub fn mix(mut word: u64) -> u64 {
    word = (word ^ word >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    word = (word ^ word >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    word ^ word >> 31
}

/// The start of a body.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stamp {
    pub run: u32,
    /// Numbered across all the topics of the run.
    pub queue: u32,
    pub producer: u32,
    /// Counts the run's messages to this queue.
    pub sequence: u64,
    pub due: Nanos,
}

impl Stamp {
    /// Reads the stamp of a body, unless it has none or a damaged one.
    #[inline]
    pub fn read(body: &[u8]) -> Option<Self> {
        let mut bytes = body.get(..STAMP_LEN)?;
        let (run, queue, producer) = (bytes.get_u32(), bytes.get_u32(), bytes.get_u32());
        let stamp = Self { run, queue, producer, sequence: bytes.get_u64(), due: bytes.get_u64() };
        (stamp.checksum() == bytes.get_u32()).then_some(stamp)
    }

    /// The stamps of a batch that starts with this one.
    pub fn batch(self, messages: u32) -> impl Iterator<Item = Self> {
        (self.sequence..).take(messages as usize).map(move |sequence| Self { sequence, ..self })
    }

    /// The message's `UNIQ_KEY`, in hexadecimal as clients write it.
    #[inline]
    pub fn key(&self) -> [u8; KEY_LEN] {
        let id = u128::from(self.run_and_queue()) << 64 | u128::from(self.sequence);
        let mut key = [0; KEY_LEN];
        const_hex::encode_to_slice_upper(id.to_be_bytes(), &mut key).expect("two digits for each byte");
        key
    }

    pub fn is_key_of_run(key: &[u8], run: u32) -> bool {
        key.starts_with(&Self { run, ..Self::default() }.key()[..2 * size_of_val(&run)])
    }

    fn run_and_queue(&self) -> u64 {
        u64::from(self.run) << 32 | u64::from(self.queue)
    }

    #[inline]
    fn checksum(&self) -> u32 {
        let words = [self.run_and_queue(), self.producer.into(), self.sequence, self.due];
        words.into_iter().fold(1, |sum, word| mix(sum ^ word)) as u32
    }
}

/// Makes bodies of one size: a stamp, and then incompressible filler that follows from the stamp.
pub struct Bodies {
    noise: Vec<u8>,
    size: usize,
}

impl Bodies {
    pub fn new(size: usize) -> Self {
        assert!(size >= STAMP_LEN, "the size is checked with the options");
        let mut noise = vec![0; FILLERS + size];
        fastrand::Rng::with_seed(size as u64).fill(&mut noise);
        Self { noise, size }
    }

    pub fn size(&self) -> usize {
        self.size
    }

    #[inline]
    pub fn write(&self, stamp: Stamp, out: &mut Vec<u8>) {
        let checksum = stamp.checksum();
        out.put_u32(stamp.run);
        out.put_u32(stamp.queue);
        out.put_u32(stamp.producer);
        out.put_u64(stamp.sequence);
        out.put_u64(stamp.due);
        out.put_u32(checksum);
        out.extend_from_slice(self.filler(checksum));
    }

    /// Whether `body`, from which `stamp` was read, is what was written.
    #[inline]
    pub fn is_intact(&self, stamp: Stamp, body: &[u8]) -> bool {
        body[STAMP_LEN..] == *self.filler(stamp.checksum())
    }

    #[inline]
    fn filler(&self, checksum: u32) -> &[u8] {
        &self.noise[checksum as usize % FILLERS..][..self.size - STAMP_LEN]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_flipped_bit_and_any_cut_is_noticed() {
        let (bodies, mut body) = (Bodies::new(100), Vec::new());
        let stamp = Stamp { run: 1, queue: 2, producer: 3, sequence: 0xAB, due: 5 };
        bodies.write(stamp, &mut body);
        let check = |body: &[u8]| Stamp::read(body).filter(|&stamp| bodies.is_intact(stamp, body));
        assert_eq!((body.len(), check(&body)), (100, Some(stamp)));
        assert_eq!(&stamp.key(), b"000000010000000200000000000000AB");
        for bit in 0..800 {
            let mut damaged = body.clone();
            damaged[bit / 8] ^= 1 << (bit % 8);
            assert_eq!((check(&damaged), check(&body[..bit / 8])), (None, None), "bit {bit}");
        }
    }
}
