//! Reads JSON headers in place.
//!
//! Every message has one, and a general parser would cost more than all the rest of a send
//! (`benches/codec.rs`). Tests hold this reader to `serde_json`, which also skips unknown values for it.

use serde::de::IgnoredAny;

use super::command::{Span, parse_number};
use super::framer::{Header, Malformed};

type Outcome<T> = Result<T, Malformed>;

pub(super) fn decode(bytes: &mut [u8], header: &mut Header) -> Outcome<()> {
    let mut reader = Reader { bytes, at: 0 };
    reader.object(|reader, name| {
        match name.of(reader.bytes) {
            b"code" => header.head.code = reader.number()?,
            b"flag" => header.head.flag = reader.number()?,
            b"opaque" => header.head.opaque = reader.number()?,
            b"version" => header.head.version = reader.number()?,
            b"remark" => header.remark = reader.value()?,
            b"extFields" if reader.bytes[reader.at] == b'{' => {
                reader.object(|reader, name| header.add_field(name, reader.value()?))?;
            }
            _ => drop(reader.value()?),
        }
        Ok(())
    })?;
    // C++ ends its headers with a new line; nothing but white space may follow.
    reader.peek().map_or(Ok(()), |_| Err(reader.fault()))
}

/// Where the first quote or backslash is. Values are short, so this takes eight bytes at a time
/// and has no set-up cost.
#[inline(always)]
fn find_quote_or_escape(bytes: &[u8], mut at: usize) -> Option<usize> {
    const ONES: u64 = u64::from_ne_bytes([1; 8]);
    let zero_bytes = |word: u64| word.wrapping_sub(ONES) & !word & (ONES << 7);
    while let Some(chunk) = bytes.get(at..at + 8) {
        let word = u64::from_le_bytes(chunk.try_into().expect("eight bytes"));
        let hits = zero_bytes(word ^ (ONES * u64::from(b'"'))) | zero_bytes(word ^ (ONES * u64::from(b'\\')));
        if hits != 0 {
            return Some(at + hits.trailing_zeros() as usize / 8);
        }
        at += 8;
    }
    bytes.get(at..)?.iter().position(|byte| matches!(byte, b'"' | b'\\')).map(|found| at + found)
}

struct Reader<'a> {
    bytes: &'a mut [u8],
    at: usize,
}

impl Reader<'_> {
    #[cold]
    fn fault(&self) -> Malformed {
        Malformed::Header(self.at)
    }

    /// Moves to the next byte that is not white space.
    #[inline(always)]
    fn peek(&mut self) -> Outcome<u8> {
        loop {
            match self.bytes.get(self.at) {
                Some(&byte) if byte > b' ' => return Ok(byte),
                Some(b' ' | b'\t' | b'\r' | b'\n') => self.at += 1,
                Some(&byte) => return Ok(byte),
                None => return Err(self.fault()),
            }
        }
    }

    #[inline(always)]
    fn take_if(&mut self, wanted: u8) -> Outcome<bool> {
        let found = self.peek()? == wanted;
        self.at += usize::from(found);
        Ok(found)
    }

    #[inline(always)]
    fn expect(&mut self, wanted: u8) -> Outcome<()> {
        if self.take_if(wanted)? { Ok(()) } else { Err(self.fault()) }
    }

    /// Calls `member` with each name, and with the reader on the first byte of its value.
    #[inline(always)]
    fn object(&mut self, mut member: impl FnMut(&mut Self, Span) -> Outcome<()>) -> Outcome<()> {
        self.expect(b'{')?;
        if self.take_if(b'}')? {
            return Ok(());
        }
        loop {
            self.expect(b'"')?;
            let name = self.string()?;
            self.expect(b':')?;
            self.peek()?;
            member(self, name)?;
            if !self.take_if(b',')? {
                return self.expect(b'}');
            }
        }
    }

    #[inline(always)]
    fn number(&mut self) -> Outcome<i32> {
        parse_number(self.value()?.of(self.bytes)).ok_or_else(|| self.fault())
    }

    /// The text of a string, number or boolean. Anything else counts as empty.
    #[inline(always)]
    fn value(&mut self) -> Outcome<Span> {
        if self.take_if(b'"')? { self.string() } else { self.bare_value() }
    }

    fn bare_value(&mut self) -> Outcome<Span> {
        let (start, rest) = (self.at, &self.bytes[self.at..]);
        if matches!(rest[0], b'{' | b'[') {
            let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
            values.next().and_then(Result::ok).ok_or_else(|| self.fault())?;
            self.at += values.byte_offset();
            return Ok(Span::default());
        }
        let len =
            rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte)).count();
        self.at += len;
        match &rest[..len] {
            b"null" => Ok(Span::default()),
            b"true" | b"false" | [b'-' | b'0'..=b'9', ..] => Ok(Span::new(start, self.at)),
            _ => Err(self.fault()),
        }
    }

    /// Reads on from just after an opening quote.
    #[inline(always)]
    fn string(&mut self) -> Outcome<Span> {
        let start = self.at;
        let stop = find_quote_or_escape(self.bytes, start).ok_or_else(|| self.fault())?;
        self.at = stop + 1;
        let end = if self.bytes[stop] == b'"' { stop } else { self.unescape_rest(stop)? };
        Ok(Span::new(start, end))
    }

    /// Rewrites the rest of a string from `end` on. No escape is shorter than what it stands for.
    fn unescape_rest(&mut self, mut end: usize) -> Outcome<usize> {
        loop {
            let character = self.escape().ok_or_else(|| self.fault())?;
            end += character.encode_utf8(&mut self.bytes[end..]).len();
            let stop = find_quote_or_escape(self.bytes, self.at).ok_or_else(|| self.fault())?;
            self.bytes.copy_within(self.at..stop, end);
            end += stop - self.at;
            self.at = stop + 1;
            if self.bytes[stop] == b'"' {
                return Ok(end);
            }
        }
    }

    /// Reads on from just after a backslash.
    #[inline]
    fn escape(&mut self) -> Option<char> {
        let letter = *self.bytes.get(self.at)?;
        self.at += 1;
        Some(match letter {
            b'u' => self.unicode_escape()?,
            b'"' | b'\\' | b'/' => letter.into(),
            b'b' => '\u{8}',
            b'f' => '\u{c}',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            _ => return None,
        })
    }

    #[inline]
    fn unicode_escape(&mut self) -> Option<char> {
        let unit = self.hex_at(self.at)?;
        self.at += 4;
        char::from_u32(unit.into()).or_else(|| {
            let low = self.hex_at(self.at + 2).filter(|_| self.bytes[self.at..].starts_with(b"\\u"));
            let paired = low.and_then(|low| char::decode_utf16([unit, low]).next()?.ok());
            self.at += paired.map_or(0, |_| 6);
            // Java writes half a surrogate pair as a question mark.
            paired.or(Some('?'))
        })
    }

    #[inline]
    fn hex_at(&self, at: usize) -> Option<u16> {
        let mut digits = self.bytes.get(at..at + 4)?.iter();
        digits.try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
    }
}
