//! A message's properties, as RocketMQ packs them: name, 0x01, value, 0x02, and so on.

pub const CLUSTER: &str = "CLUSTER";
pub const KEYS: &str = "KEYS";
pub const TAGS: &str = "TAGS";
pub const UNIQUE_KEY: &str = "UNIQ_KEY";

const AFTER_NAME: u8 = 1;
const AFTER_VALUE: u8 = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Properties<'a>(pub &'a [u8]);

impl<'a> Properties<'a> {
    /// Names and values. Like the Java client, this skips entries that lack either.
    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        let mut rest = self.0;
        std::iter::from_fn(move || {
            while !rest.is_empty() {
                let end = memchr::memchr(AFTER_VALUE, rest).unwrap_or(rest.len());
                let entry = &rest[..end];
                rest = rest.get(end + 1..).unwrap_or_default();
                match entry.iter().position(|&byte| byte == AFTER_NAME) {
                    Some(split) if split > 0 && split + 1 < end => {
                        return Some((&entry[..split], &entry[split + 1..]));
                    }
                    _ => {}
                }
            }
            None
        })
    }

    /// The last value under `name`, which is the one that clients see.
    pub fn get(self, name: &str) -> Option<&'a [u8]> {
        self.iter().filter(|(key, _)| *key == name.as_bytes()).last().map(|(_, value)| value)
    }
}

/// The business keys in the value of [`KEYS`].
pub fn split_keys(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|&byte| byte == b' ').filter(|key| !key.is_empty())
}

/// Adds a property to ones that were packed here.
#[inline]
pub fn push(packed: &mut Vec<u8>, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
    packed.extend_from_slice(name.as_ref());
    packed.push(AFTER_NAME);
    packed.extend_from_slice(value.as_ref());
    packed.push(AFTER_VALUE);
}

#[inline]
pub fn push_all(packed: &mut Vec<u8>, more: Properties<'_>) {
    packed.extend_from_slice(more.0);
    if more.0.last().is_some_and(|&last| last != AFTER_VALUE) {
        packed.push(AFTER_VALUE);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_clients_write() {
        let packed = Properties(b"a\x011\x02\x02junk\x02\x01x\x02empty\x01\x02b\x01x\x01y\x02a\x012\x02");
        let expected: [(&[u8], &[u8]); 3] = [(b"a", b"1"), (b"b", b"x\x01y"), (b"a", b"2")];
        assert_eq!(packed.iter().collect::<Vec<_>>(), expected);
        assert_eq!(packed.get("a"), Some(&b"2"[..]));
        assert_eq!(packed.get("empty"), None);
    }

    #[test]
    fn pushes_with_separators() {
        let mut packed = Vec::new();
        push_all(&mut packed, Properties(b""));
        push_all(&mut packed, Properties(b"a\x011"));
        push(&mut packed, "b", "2");
        assert_eq!(packed, b"a\x011\x02b\x012\x02");
    }
}
