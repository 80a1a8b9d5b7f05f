//! A message's body as a filter sees it: decompressed and parsed once, and only if it is asked for.

use std::borrow::Cow;
use std::cell::OnceCell;

use serde_json::Value;

use crate::store::message::Message;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

pub struct Body<'a> {
    message: &'a Message<'a>,
    bytes: OnceCell<Option<Cow<'a, [u8]>>>,
    json: OnceCell<Value>,
}

impl<'a> Body<'a> {
    #[inline]
    pub fn of(message: &'a Message<'a>) -> Self {
        Self { message, bytes: OnceCell::new(), json: OnceCell::new() }
    }

    pub fn bytes(&self) -> Option<&[u8]> {
        self.bytes.get_or_init(|| self.message.plain_body()).as_deref()
    }

    /// Null if the body is not JSON.
    pub fn json(&self) -> &Value {
        let parse =
            |bytes: &[u8]| serde_json::from_slice(bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes)).ok();
        self.json.get_or_init(|| self.bytes().and_then(parse).unwrap_or_default())
    }
}
