//! Writes frames straight into an output buffer.

use bytes::BufMut;

use super::command::{Command, Encoding, Head};
use super::framer::PREFIX;

/// A frame in the making. Its methods are inlined so that it lives in registers.
/// The buffer holds a whole frame again only after a `finish` call.
#[must_use]
pub struct FrameWriter<'a> {
    out: &'a mut Vec<u8>,
    head: Head,
    start: usize,
    fields_at: usize,
}

impl<'a> FrameWriter<'a> {
    #[inline(always)]
    pub fn new(out: &'a mut Vec<u8>, head: Head) -> Self {
        Self::with_remark(out, head, "")
    }

    #[inline(always)]
    pub fn with_remark(out: &'a mut Vec<u8>, head: Head, remark: &str) -> Self {
        let start = out.len();
        out.extend_from_slice(&[0; PREFIX]);
        match head.encoding {
            Encoding::Json => {
                out.extend_from_slice(b"{\"code\":");
                put_number(out, head.code);
                if !remark.is_empty() {
                    out.extend_from_slice(b",\"remark\":\"");
                    put_escaped(out, remark.as_bytes());
                    out.push(b'"');
                }
                out.extend_from_slice(b",\"extFields\":{");
            }
            Encoding::Binary => {
                out.put_i16(head.code as i16);
                out.put_u8(head.language.0);
                out.put_i16(head.version as i16);
                out.put_i32(head.opaque);
                out.put_i32(head.flag);
                out.put_u32(remark.len() as u32);
                out.extend_from_slice(remark.as_bytes());
                out.put_u32(0);
            }
        }
        Self { head, start, fields_at: out.len(), out }
    }

    /// Adds a field with any value.
    #[inline(always)]
    pub fn field(self, name: &'static str, value: impl AsRef<[u8]>) -> Self {
        match self.head.encoding {
            Encoding::Json => self.plain_field(name, |out| put_escaped(out, value.as_ref())),
            Encoding::Binary => self.plain_field(name, |out| out.extend_from_slice(value.as_ref())),
        }
    }

    #[inline(always)]
    pub fn number(self, name: &'static str, value: impl itoa::Integer) -> Self {
        self.plain_field(name, |out| put_number(out, value))
    }

    /// Adds a field whose value `write` appends, and which needs no escaping.
    #[inline(always)]
    pub fn plain_field(self, name: &'static str, write: impl FnOnce(&mut Vec<u8>)) -> Self {
        self.put_field(name.as_bytes(), write)
    }

    /// The name must be escaped as the encoding needs.
    #[inline(always)]
    fn put_field(self, name: &[u8], write: impl FnOnce(&mut Vec<u8>)) -> Self {
        let out = &mut *self.out;
        match self.head.encoding {
            Encoding::Json => {
                out.push(b'"');
                out.extend_from_slice(name);
                out.extend_from_slice(b"\":\"");
                write(out);
                out.extend_from_slice(b"\",");
            }
            Encoding::Binary => {
                out.put_u16(name.len() as u16);
                out.extend_from_slice(name);
                out.put_u32(0);
                let value_at = out.len();
                write(out);
                count_from(out, value_at);
            }
        }
        self
    }

    #[inline(always)]
    pub fn finish(self, body: &[u8]) {
        self.finish_before(body.len()).extend_from_slice(body);
    }

    /// Ends the header. The caller sends exactly `body_len` bytes next, in this buffer or after it.
    #[inline(always)]
    pub fn finish_before(self, body_len: usize) -> &'a mut Vec<u8> {
        let Self { out, head, start, fields_at } = self;
        match head.encoding {
            Encoding::Json => {
                out.pop_if(|last| *last == b',');
                out.extend_from_slice(b"},\"flag\":");
                put_number(out, head.flag);
                out.extend_from_slice(b",\"language\":\"");
                out.extend_from_slice(head.language.name().as_bytes());
                out.extend_from_slice(b"\",\"opaque\":");
                put_number(out, head.opaque);
                if !head.is_reply() {
                    // Nothing reads this, but the load generator should cost a broker what Java does.
                    out.extend_from_slice(b",\"serializeTypeCurrentRPC\":\"JSON\"");
                }
                out.extend_from_slice(b",\"version\":");
                put_number(out, head.version);
                out.push(b'}');
            }
            Encoding::Binary => count_from(out, fields_at),
        }
        let header_len = out.len() - start - PREFIX;
        let mut prefix = &mut out[start..start + PREFIX];
        prefix.put_u32((4 + header_len + body_len) as u32);
        prefix.put_u32((head.encoding as u32) << 24 | header_len as u32);
        out
    }
}

impl Command<'_> {
    /// As a frame that means the same as the one that it came in.
    pub fn write(&self, out: &mut Vec<u8>) {
        self.write_header(out).finish(self.body());
    }

    pub fn write_header<'a>(&self, out: &'a mut Vec<u8>) -> FrameWriter<'a> {
        let put = if self.head.encoding == Encoding::Json { put_escaped } else { Vec::extend_from_slice };
        let (mut frame, mut escaped) = (FrameWriter::with_remark(out, self.head, &self.remark()), Vec::new());
        for (name, value) in self.fields() {
            escaped.clear();
            put(&mut escaped, name);
            frame = frame.put_field(&escaped, |out| put(out, value));
        }
        frame
    }
}

/// Fills in the four bytes before `at` with the number of bytes from there on.
#[inline(always)]
fn count_from(out: &mut [u8], at: usize) {
    let count = (out.len() - at) as u32;
    out[at - 4..at].copy_from_slice(&count.to_be_bytes());
}

#[inline(always)]
fn put_number(out: &mut Vec<u8>, number: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
}

#[inline(always)]
fn put_escaped(out: &mut Vec<u8>, text: &[u8]) {
    // A fold has no early exit, so it compiles to vector instructions.
    let is_plain = text
        .iter()
        .fold(true, |plain, &byte| plain & (byte as i8 >= 0x20) & (byte != b'"') & (byte != b'\\'));
    if is_plain {
        return out.extend_from_slice(text);
    }
    put_escaped_slowly(out, text);
}

fn put_escaped_slowly(out: &mut Vec<u8>, text: &[u8]) {
    let opening_quote = out.len();
    serde_json::to_writer(&mut *out, &String::from_utf8_lossy(text)).expect("a vector takes any write");
    out.pop();
    out.remove(opening_quote);
}
