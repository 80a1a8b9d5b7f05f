//! Bodies that a remoting producer has compressed.

use std::borrow::Cow;
use std::io::Read;

use super::message::{Message, flag};

/// A body that would grow beyond this counts as unreadable.
pub const MAX_DECOMPRESSED: usize = 16 << 20;

const CODEC: u32 = 0x700;
const LZ4: u32 = 0x100;
const ZSTD: u32 = 0x200;

impl<'a> Message<'a> {
    /// The body as the application gave it.
    #[inline]
    pub fn plain_body(&self) -> Option<Cow<'a, [u8]>> {
        if self.system_flags & flag::COMPRESSED == 0 {
            Some(self.body.into())
        } else {
            self.decompress().map(Cow::Owned)
        }
    }

    fn decompress(&self) -> Option<Vec<u8>> {
        match self.system_flags & CODEC {
            LZ4 => read_within(lz4_flex::frame::FrameDecoder::new(self.body), MAX_DECOMPRESSED),
            ZSTD => {
                let mut decoder = zstd::Decoder::with_buffer(self.body).ok()?;
                decoder.window_log_max(MAX_DECOMPRESSED.ilog2()).ok()?;
                read_within(decoder, MAX_DECOMPRESSED)
            }
            _ => read_within(flate2::bufread::ZlibDecoder::new(self.body), MAX_DECOMPRESSED),
        }
    }
}

/// All that `decoder` gives, unless it fails or gives more than `limit` bytes.
pub fn read_within(decoder: impl Read, limit: usize) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    decoder.take(limit as u64 + 1).read_to_end(&mut bytes).ok()?;
    (bytes.len() <= limit).then_some(bytes)
}
