//! A message's body as a filter sees it: decompressed and parsed once, and only if it is asked for.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::io::Read;

use serde_json::Value;

use crate::store::message::Message;

/// A body that would grow beyond this counts as missing.
pub const MAX_DECOMPRESSED: usize = 16 << 20;

const COMPRESSED: u32 = 0x1;
const CODEC: u32 = 0x700;
const LZ4: u32 = 0x100;
const ZSTD: u32 = 0x200;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub struct Body<'a> {
    stored: &'a [u8],
    system_flags: u32,
    bytes: OnceCell<Option<Cow<'a, [u8]>>>,
    json: OnceCell<Value>,
}

impl<'a> Body<'a> {
    #[inline]
    pub fn of(message: &Message<'a>) -> Self {
        Self {
            stored: message.body,
            system_flags: message.system_flags,
            bytes: OnceCell::new(),
            json: OnceCell::new(),
        }
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        let is_compressed = self.system_flags & COMPRESSED != 0;
        self.bytes
            .get_or_init(|| {
                if is_compressed { self.decompress().map(Cow::Owned) } else { Some(self.stored.into()) }
            })
            .as_deref()
    }

    /// Null if the body is not JSON.
    pub fn json(&self) -> &Value {
        let parse =
            |bytes: &[u8]| serde_json::from_slice(bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes)).ok();
        self.json.get_or_init(|| self.bytes().and_then(parse).unwrap_or_default())
    }

    fn decompress(&self) -> Option<Vec<u8>> {
        let decoder: Box<dyn Read> = match self.system_flags & CODEC {
            LZ4 => Box::new(lz4_flex::frame::FrameDecoder::new(self.stored)),
            ZSTD => {
                let mut decoder = zstd::Decoder::with_buffer(self.stored).ok()?;
                decoder.window_log_max(MAX_DECOMPRESSED.ilog2()).ok()?;
                Box::new(decoder)
            }
            _ => Box::new(flate2::bufread::ZlibDecoder::new(self.stored)),
        };
        let mut bytes = Vec::new();
        decoder.take(MAX_DECOMPRESSED as u64 + 1).read_to_end(&mut bytes).ok()?;
        (bytes.len() <= MAX_DECOMPRESSED).then_some(bytes)
    }
}
