//! RocketMQ's signature of a request: its fields' values in the order of their names, and then its body.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use smallvec::SmallVec;

use super::codec::Command;
use crate::broker::Secret;

pub const USER: &str = "AccessKey";
const SIGNATURE: &str = "Signature";
/// Go sends this without signing it, and Java signs it.
const TOKEN: &[u8] = b"SecurityToken";
/// Java adds these after it has signed.
const ZONE: &[u8] = b"__ZONE_";

type Fields<'a> = SmallVec<[(&'a [u8], &'a [u8]); 20]>;

fn signed_fields<'a>(fields: impl Iterator<Item = (&'a [u8], &'a [u8])>) -> Fields<'a> {
    let mut fields: Fields<'_> =
        fields.filter(|(name, _)| *name != SIGNATURE.as_bytes() && !name.starts_with(ZONE)).collect();
    fields.sort_by_key(|&(name, _)| name);
    fields
}

pub fn is_signed(request: &Command<'_>, secret: &Secret) -> bool {
    let mut signature = [0; 21];
    let given = request.field(SIGNATURE).unwrap_or_default();
    let Ok(len) = BASE64_STANDARD.decode_slice(given, &mut signature) else { return false };
    let fields = signed_fields(request.fields());
    let is_without = |unsigned: &[u8]| {
        let values = fields.iter().filter(|(name, _)| *name != unsigned).map(|&(_, value)| value);
        secret.has_signed(values.chain([request.body()]), &signature[..len])
    };
    is_without(SIGNATURE.as_bytes()) || (fields.iter().any(|(name, _)| *name == TOKEN) && is_without(TOKEN))
}

/// Writes the `request` as a frame with a signature.
pub fn sign(request: &Command<'_>, (user, secret): (&str, &Secret), out: &mut Vec<u8>) {
    let fields = signed_fields(request.fields().chain([(USER.as_bytes(), user.as_bytes())]));
    let signature = secret.sign(fields.iter().map(|&(_, value)| value).chain([request.body()]));
    request
        .write_header(out)
        .field(USER, user)
        .field(SIGNATURE, BASE64_STANDARD.encode(signature))
        .finish(request.body());
}
