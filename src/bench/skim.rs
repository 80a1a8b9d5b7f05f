//! Picks one value out of a compact JSON header. Decoding a whole acknowledgement, for the three
//! values that matter, would be most of the load generator's own work.

use memchr::memmem::Finder;

use crate::remoting::codec::{Frame, parse_number};

/// The header of a success, if it is written as brokers usually write one.
#[inline]
pub fn success<'a>(frame: &'a Frame<'_>) -> Option<&'a [u8]> {
    frame.header_and_body().0.strip_prefix(br#"{"code":0,"#)
}

/// Looks for a quoted name, which cannot be part of any value: there its quotes would be escaped.
pub struct Skimmer(Finder<'static>);

impl Skimmer {
    /// For a bare number at the top of the header.
    pub fn member(name: &str) -> Self {
        Self(Finder::new(&format!(r#""{name}":"#)).into_owned())
    }

    /// For a name or a number in `extFields`.
    pub fn field(name: &str) -> Self {
        Self(Finder::new(&format!(r#""{name}":""#)).into_owned())
    }

    /// Where the value starts.
    #[inline]
    pub fn position(&self, header: &[u8]) -> Option<usize> {
        Some(self.0.find(header)? + self.0.needle().len())
    }

    #[inline]
    pub fn text<'a>(&self, header: &'a [u8]) -> Option<&'a [u8]> {
        header[self.position(header)?..].split(|byte| matches!(byte, b'"' | b',' | b'}')).next()
    }

    #[inline]
    pub fn number<N: TryFrom<i64>>(&self, header: &[u8]) -> Option<N> {
        parse_number(self.text(header)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_values_and_is_not_fooled_by_text() {
        let header = br#"{"remark":"\"opaque\":1","extFields":{"queueOffset":"42"},"flag": 1,"opaque":7}"#;
        assert_eq!(Skimmer::member("opaque").number(header), Some(7));
        assert_eq!(Skimmer::field("queueOffset").number(header), Some(42));
        assert_eq!(Skimmer::field("Offset").number::<u64>(header), None);
        assert_eq!(Skimmer::member("flag").number::<u64>(header), None);
    }
}
