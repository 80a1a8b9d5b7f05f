//! Which messages a consumer wants.

use super::{Reason, Refusal};
use crate::store::message::Message;
use crate::store::properties::TAGS;
use crate::store::tag_hash;

const MAX_EXPRESSION: usize = 16 << 10;

#[derive(Debug, PartialEq)]
pub enum Filter {
    All,
    /// Each tag with its hash, ascending.
    Tags(Vec<(u32, Box<str>)>),
}

impl Filter {
    /// Compiles an expression of the type that the client names, if it names one.
    pub fn compile(kind: Option<&str>, expression: &str) -> Result<Self, Refusal> {
        let refuse = |remark: String| Err(Reason::BadFilter.because(remark));
        if expression.len() > MAX_EXPRESSION {
            return refuse(format!(
                "a filter of {} bytes is over the limit of {MAX_EXPRESSION}",
                expression.len()
            ));
        }
        match kind {
            None | Some("" | "TAG") => Self::of_tags(expression),
            Some(_) => refuse("this broker filters only by tag".into()),
        }
    }

    fn of_tags(expression: &str) -> Result<Self, Refusal> {
        if matches!(expression.trim(), "" | "*") {
            return Ok(Self::All);
        }
        let tags = expression.split("||").map(str::trim).filter(|tag| !tag.is_empty());
        let mut tags: Vec<_> = tags.map(|tag| (tag_hash(Some(tag.as_bytes())), tag.into())).collect();
        tags.sort_unstable();
        if tags.is_empty() {
            Err(Reason::BadFilter.because("the filter names no tag"))
        } else {
            Ok(Self::Tags(tags))
        }
    }

    /// Whether a message with this tag hash is worth reading from the log.
    #[inline]
    pub fn may_match(&self, hash: u32) -> bool {
        match self {
            Self::All => true,
            Self::Tags(tags) => tags.binary_search_by_key(&hash, |(hash, _)| *hash).is_ok(),
        }
    }

    /// Judges a stored message.
    #[inline]
    pub fn matches(&self, mut record: &[u8]) -> bool {
        match self {
            Self::All => true,
            Self::Tags(tags) => Message::decode(&mut record)
                .and_then(|message| message.properties.get(TAGS))
                .is_some_and(|tag| tags.iter().any(|(_, wanted)| wanted.as_bytes() == tag)),
        }
    }
}
