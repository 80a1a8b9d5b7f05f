//! A user's secret key. A signature can be checked only with the key itself, so it cannot be stored as a hash.

use std::fmt;

use hmac::{Hmac, KeyInit, Mac};
use ring::rand::{SystemRandom, generate};
use serde::{Deserialize, Serialize, Serializer};
use sha1::Sha1;

use crate::broker::{Reason, Refusal};

const HIDDEN: &str = "(hidden)";
const LENGTHS: std::ops::RangeInclusive<usize> = 8..=256;

#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Secret {
    text: String,
    keyed: Hmac<Sha1>,
}

impl Secret {
    pub fn random() -> Self {
        let bytes: [u8; 20] = generate(&SystemRandom::new()).expect("the kernel has randomness").expose();
        const_hex::encode(bytes).into()
    }

    pub fn check(&self) -> Result<(), Refusal> {
        if LENGTHS.contains(&self.text.len()) && !self.text.contains(char::is_control) {
            return Ok(());
        }
        let (shortest, longest) = LENGTHS.into_inner();
        Err(Reason::BadParameter.because(format!("a secret is one line of {shortest} to {longest} bytes")))
    }

    fn digest<'a>(&self, parts: impl IntoIterator<Item = &'a [u8]>) -> Hmac<Sha1> {
        let mut digest = self.keyed.clone();
        parts.into_iter().for_each(|part| digest.update(part));
        digest
    }

    pub fn sign<'a>(&self, parts: impl IntoIterator<Item = &'a [u8]>) -> [u8; 20] {
        self.digest(parts).finalize().into_bytes().into()
    }

    /// It takes equally long wherever the two differ.
    pub fn has_signed<'a>(&self, parts: impl IntoIterator<Item = &'a [u8]>, signature: &[u8]) -> bool {
        self.digest(parts).verify_slice(signature).is_ok()
    }

    /// It goes into the log and to other nodes, but not into a dump.
    pub(super) fn unless_for_people<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let text = if out.is_human_readable() { HIDDEN } else { &self.text };
        out.serialize_str(text)
    }

    pub fn is(&self, text: &[u8]) -> bool {
        self.has_signed([text], &self.sign([self.text.as_bytes()]))
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self { keyed: Hmac::new_from_slice(text.as_bytes()).expect("a key may have any length"), text }
    }
}

impl From<Secret> for String {
    fn from(secret: Secret) -> Self {
        secret.text
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.is(other.text.as_bytes())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(HIDDEN)
    }
}
