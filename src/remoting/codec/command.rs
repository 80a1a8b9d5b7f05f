//! A decoded request or reply.

use std::borrow::Cow;

use super::codes::LANGUAGES;

const RESPONSE_FLAG: i32 = 1;
const ONE_WAY_FLAG: i32 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Encoding {
    #[default]
    Json = 0,
    Binary = 1,
}

/// What a client is written in. It is Java by default.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Language(pub(super) u8);

impl Language {
    const OTHER: Self = Self(7);

    #[inline]
    pub(super) fn named(name: &[u8]) -> Self {
        LANGUAGES
            .iter()
            .position(|known| known.as_bytes() == name)
            .map_or(Self::OTHER, |number| Self(number as u8))
    }

    #[inline]
    pub fn name(self) -> &'static str {
        LANGUAGES.get(usize::from(self.0)).unwrap_or(&LANGUAGES[usize::from(Self::OTHER.0)])
    }
}

/// The fixed part of a header.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Head {
    pub encoding: Encoding,
    pub code: i32,
    pub language: Language,
    pub version: i32,
    /// Matches a reply to its request.
    pub opaque: i32,
    pub flag: i32,
}

impl Head {
    pub fn request(encoding: Encoding, code: i32, opaque: i32) -> Self {
        Self {
            encoding,
            code,
            language: Language::default(),
            version: super::codes::VERSION,
            opaque,
            flag: 0,
        }
    }

    pub fn one_way(self) -> Self {
        Self { flag: self.flag | ONE_WAY_FLAG, ..self }
    }

    /// The head of a reply to this request.
    pub fn reply(self, code: i32) -> Self {
        Self { flag: RESPONSE_FLAG, ..Self::request(self.encoding, code, self.opaque) }
    }

    pub fn is_reply(self) -> bool {
        self.flag & RESPONSE_FLAG != 0
    }

    pub fn is_one_way(self) -> bool {
        self.flag & ONE_WAY_FLAG != 0
    }
}

/// A stretch of a frame.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Span {
    pub start: u32,
    pub end: u32,
}

impl Span {
    #[inline]
    pub fn new(start: usize, end: usize) -> Self {
        Self { start: start as u32, end: end as u32 }
    }

    #[inline]
    pub fn of(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.start as usize..self.end as usize]
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum BadField {
    #[error("the field {0} is missing")]
    Missing(&'static str),
    #[error("the field {0} is not a number in its range")]
    NotANumber(&'static str),
    #[error("the field {0} is not UTF-8 text")]
    NotText(&'static str),
}

/// Borrows from the read buffer until [`Command::into_owned`].
#[derive(Clone, Debug)]
pub struct Command<'a> {
    pub head: Head,
    /// The header, with escapes undone in place, and then the body.
    pub(super) bytes: Cow<'a, [u8]>,
    pub(super) fields: Cow<'a, [(Span, Span)]>,
    pub(super) remark: Span,
    pub(super) body_at: usize,
}

impl Command<'_> {
    pub fn into_owned(self) -> Command<'static> {
        Command {
            head: self.head,
            bytes: Cow::Owned(self.bytes.into_owned()),
            fields: Cow::Owned(self.fields.into_owned()),
            remark: self.remark,
            body_at: self.body_at,
        }
    }

    /// The bytes of header and body together.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn body(&self) -> &[u8] {
        &self.bytes[self.body_at..]
    }

    pub fn remark(&self) -> Cow<'_, str> {
        String::from_utf8_lossy(self.remark.of(&self.bytes))
    }

    /// The names and values of `extFields`. Empty values are left out, as they mean "absent".
    #[inline]
    pub fn fields(&self) -> impl DoubleEndedIterator<Item = (&[u8], &[u8])> {
        let bytes = &*self.bytes;
        self.fields.iter().map(|(name, value)| (name.of(bytes), value.of(bytes)))
    }

    #[inline]
    pub fn field(&self, name: &str) -> Option<&[u8]> {
        self.fields().rfind(|(key, _)| *key == name.as_bytes()).map(|(_, value)| value)
    }

    pub fn optional_text(&self, name: &'static str) -> Result<Option<&str>, BadField> {
        self.field(name).map(|value| str::from_utf8(value).map_err(|_| BadField::NotText(name))).transpose()
    }

    pub fn text(&self, name: &'static str) -> Result<&str, BadField> {
        self.optional_text(name)?.ok_or(BadField::Missing(name))
    }

    pub fn optional_number<N: TryFrom<i64>>(&self, name: &'static str) -> Result<Option<N>, BadField> {
        self.field(name).map(|value| parse_number(value).ok_or(BadField::NotANumber(name))).transpose()
    }

    pub fn number<N: TryFrom<i64>>(&self, name: &'static str) -> Result<N, BadField> {
        self.optional_number(name)?.ok_or(BadField::Missing(name))
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.field(name).is_some_and(|value| value.eq_ignore_ascii_case(b"true"))
    }
}

/// Reads a decimal integer, without first checking that the bytes are text.
#[inline]
pub fn parse_number<N: TryFrom<i64>>(text: &[u8]) -> Option<N> {
    let (negative, digits) = text.strip_prefix(b"-").map_or((false, text), |digits| (true, digits));
    // Nineteen digits cannot overflow an unsigned sum.
    if digits.is_empty() || digits.len() > 19 {
        return None;
    }
    let magnitude = digits
        .iter()
        .try_fold(0u64, |sum, digit| digit.is_ascii_digit().then(|| sum * 10 + u64::from(digit - b'0')))?;
    let number = if negative { 0i64.checked_sub_unsigned(magnitude)? } else { magnitude.try_into().ok()? };
    number.try_into().ok()
}
