//! The wrapping of every stored value outside the log's records: magic, format version and checksum.

use std::path::Path;

use bytes::{Buf, BufMut};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Error, Result};
use crate::runtime::BLOCK;

pub const FORMAT_VERSION: u32 = 3;
/// Checkpoints and indexes are as this version wrote them, but for fields at the end.
pub(super) const DERIVED_SINCE: u32 = 2;

/// Magic, version, checksum.
const HEADER: usize = 16;
const VERSION_AT: usize = 8;
const CHECKSUM_AT: usize = 12;

pub type Magic = &'static [u8; 8];

/// Encodes `value` into whole blocks.
pub fn wrap(magic: Magic, value: &impl Serialize) -> Vec<u8> {
    let mut bytes = magic.to_vec();
    bytes.put_u32_le(FORMAT_VERSION);
    bytes.put_u32_le(0);
    let mut bytes = postcard::to_extend(value, bytes).expect("stored values have known lengths");
    bytes.resize(bytes.len().next_multiple_of(BLOCK), 0);
    let checksum = checksum(&bytes);
    bytes[CHECKSUM_AT..HEADER].copy_from_slice(&checksum.to_le_bytes());
    bytes
}

pub fn unwrap<T: DeserializeOwned>(magic: Magic, bytes: &[u8], path: &Path) -> Result<T> {
    let damaged = |what| Error::Damaged { path: path.into(), at: 0, what };
    let mut rest = bytes
        .strip_prefix(magic)
        .filter(|_| bytes.len() >= HEADER)
        .ok_or_else(|| damaged("it does not start as such a file should"))?;
    let version = rest.get_u32_le();
    if rest.get_u32_le() != checksum(bytes) {
        return Err(damaged("its checksum is wrong"));
    }
    if version > FORMAT_VERSION {
        return Err(Error::NewerFormat(path.into(), version));
    }
    decode(rest).map_err(|_| damaged("its contents cannot be decoded"))
}

/// Fields that were added at the end of a value since it was written read as zero.
pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> postcard::Result<T> {
    postcard::from_bytes(bytes).or_else(|_| postcard::from_bytes(&[bytes, &[0; 16]].concat()))
}

pub(super) fn version(bytes: &[u8]) -> Option<u32> {
    bytes.get(VERSION_AT..CHECKSUM_AT).map(|mut version| version.get_u32_le())
}

fn checksum(bytes: &[u8]) -> u32 {
    crc32c::crc32c_append(crc32c::crc32c(&bytes[..CHECKSUM_AT]), &bytes[HEADER..])
}

#[cfg(test)]
mod tests {
    use super::*;

    const MAGIC: Magic = b"PNTLtest";

    fn read(bytes: &[u8]) -> Result<(u64, String)> {
        unwrap(MAGIC, bytes, Path::new("file"))
    }

    #[test]
    fn every_byte_is_checked() {
        let bytes = wrap(MAGIC, &(7u64, "seven"));
        assert_eq!(read(&bytes).unwrap(), (7, "seven".into()));
        for at in 0..bytes.len() {
            let mut damaged = bytes.clone();
            damaged[at] ^= 0x10;
            assert!(matches!(read(&damaged), Err(Error::Damaged { .. })), "byte {at}");
            assert!(matches!(read(&bytes[..at]), Err(Error::Damaged { .. })), "cut at {at}");
        }
    }

    #[test]
    fn a_newer_format_is_named_as_such() {
        let mut bytes = wrap(MAGIC, &(7u64, "seven"));
        bytes[VERSION_AT] += 1;
        let checksum = checksum(&bytes);
        bytes[CHECKSUM_AT..HEADER].copy_from_slice(&checksum.to_le_bytes());
        assert!(matches!(read(&bytes), Err(Error::NewerFormat(_, version)) if version == FORMAT_VERSION + 1));
    }
}
