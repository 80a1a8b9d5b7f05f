//! Cuts a byte stream into commands.

use std::borrow::Cow;

use super::command::{Command, Encoding, Head, Span};
use super::{binary, json};

/// The largest frame, its length word included.
pub const MAX_FRAME: usize = 16 << 20;
/// Room for the largest properties with every byte escaped, and for a largest batch's list of ids.
const MAX_HEADER: usize = 4 << 20;
const MAX_FIELDS: usize = 256;
/// The length word, the encoding and the header's length.
pub(super) const PREFIX: usize = 8;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Malformed {
    #[error("a frame of {0} bytes is outside the limits of {PREFIX} and {MAX_FRAME}")]
    FrameLength(u64),
    #[error("a header of {0} bytes is longer than its frame or than the limit of {MAX_HEADER}")]
    HeaderLength(usize),
    #[error("header encoding {0} is unknown")]
    Encoding(u8),
    #[error("the header has more than {MAX_FIELDS} fields")]
    TooManyFields,
    #[error("the header cannot be read at byte {0}")]
    Header(usize),
}

/// What a header decoder finds.
#[derive(Default)]
pub(super) struct Header {
    pub head: Head,
    pub remark: Span,
    fields: Vec<(Span, Span)>,
}

impl Header {
    #[inline]
    pub fn add_field(&mut self, name: Span, value: Span) -> Result<(), Malformed> {
        if self.fields.len() == MAX_FIELDS {
            return Err(Malformed::TooManyFields);
        }
        if value.start < value.end {
            self.fields.push((name, value));
        }
        Ok(())
    }
}

/// Decodes frames where they were read, and keeps only the piece of one that is still arriving.
#[derive(Default)]
pub struct Framer {
    unfinished: Vec<u8>,
    header: Header,
}

impl Framer {
    /// Calls `handle` for each frame that `input` completes. After an error the stream is beyond repair.
    pub fn feed(&mut self, input: &mut [u8], mut handle: impl FnMut(Command<'_>)) -> Result<(), Malformed> {
        self.feed_undecoded(input, |frame| frame.decode().map(&mut handle))
    }

    /// How much has come of the frame that is still arriving.
    pub fn buffered(&self) -> usize {
        self.unfinished.len()
    }

    pub fn allocated(&self) -> usize {
        self.unfinished.capacity()
    }

    /// Like [`Self::feed`], but leaves it to `handle` whether a header is worth decoding.
    pub fn feed_undecoded<E: From<Malformed>>(
        &mut self,
        mut input: &mut [u8],
        mut handle: impl FnMut(Frame<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        // Memory grows with the bytes that have come, never with the length that a frame claims.
        while !self.unfinished.is_empty() {
            let wanted = frame_len(&self.unfinished)?.unwrap_or(PREFIX + 1);
            if self.unfinished.len() == wanted {
                handle(Frame::new(&mut std::mem::take(&mut self.unfinished), &mut self.header)?)?;
            } else if input.is_empty() {
                return Ok(());
            } else {
                let (taken, rest) = input.split_at_mut(input.len().min(wanted - self.unfinished.len()));
                if self.unfinished.capacity() < self.unfinished.len() + taken.len() {
                    let doubled = (2 * self.unfinished.len() + taken.len()).min(wanted);
                    self.unfinished.reserve_exact(doubled - self.unfinished.len());
                }
                self.unfinished.extend_from_slice(taken);
                input = rest;
            }
        }
        while let Some(len) = frame_len(input)?.filter(|&len| len <= input.len()) {
            let (frame, rest) = input.split_at_mut(len);
            handle(Frame::new(frame, &mut self.header)?)?;
            input = rest;
        }
        self.unfinished.extend_from_slice(input);
        Ok(())
    }
}

/// The length of the frame that starts `bytes`, once its prefix is there and sound.
#[inline]
fn frame_len(bytes: &[u8]) -> Result<Option<usize>, Malformed> {
    let Some(word) = bytes.first_chunk() else { return Ok(None) };
    let len = u64::from(u32::from_be_bytes(*word)) + 4;
    if len <= PREFIX as u64 || len > MAX_FRAME as u64 {
        return Err(Malformed::FrameLength(len));
    }
    let Some(prefix) = bytes.first_chunk() else { return Ok(None) };
    match describe_header(prefix)? {
        (_, header) if header > MAX_HEADER.min(len as usize - PREFIX) => Err(Malformed::HeaderLength(header)),
        _ => Ok(Some(len as usize)),
    }
}

#[inline]
fn describe_header(
    &[.., encoding, high, middle, low]: &[u8; PREFIX],
) -> Result<(Encoding, usize), Malformed> {
    let len = u32::from_be_bytes([0, high, middle, low]) as usize;
    match encoding {
        0 => Ok((Encoding::Json, len)),
        1 => Ok((Encoding::Binary, len)),
        other => Err(Malformed::Encoding(other)),
    }
}

/// A whole frame whose header has not been decoded.
pub struct Frame<'a> {
    encoding: Encoding,
    bytes: &'a mut [u8],
    body_at: usize,
    header: &'a mut Header,
}

impl<'a> Frame<'a> {
    #[inline]
    fn new(frame: &'a mut [u8], header: &'a mut Header) -> Result<Self, Malformed> {
        let (prefix, bytes) = frame.split_first_chunk_mut().expect("the frame's length was checked");
        let (encoding, body_at) = describe_header(prefix)?;
        Ok(Self { encoding, bytes, body_at, header })
    }

    #[inline]
    pub fn header_and_body(&self) -> (&[u8], &[u8]) {
        self.bytes.split_at(self.body_at)
    }

    #[inline]
    pub fn decode(self) -> Result<Command<'a>, Malformed> {
        let Self { encoding, bytes, body_at, header } = self;
        header.head = Head { encoding, ..Head::default() };
        header.remark = Span::default();
        header.fields.clear();
        match encoding {
            Encoding::Json => json::decode(&mut bytes[..body_at], header)?,
            Encoding::Binary => binary::decode(&bytes[..body_at], header)?,
        }
        let Header { head, remark, ref fields } = *header;
        Ok(Command { head, bytes: Cow::Borrowed(bytes), fields: Cow::Borrowed(fields), remark, body_at })
    }
}
