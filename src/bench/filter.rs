//! Filters that want one message in a hundred.

use clap::ValueEnum;

use super::payload::Stamp;

/// The user property that holds a message's mark, for SQL.
pub const MARK_PROPERTY: &str = "amount";
/// Followed by a message's mark, this is its tag.
pub const TAG_PREFIX: &str = "Tag";
const MARKS: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Filter {
    /// By tag
    Tag,
    /// By SQL92 on a user property
    Sql,
}

impl Filter {
    pub fn expression_type(self) -> &'static str {
        match self {
            Self::Tag => "TAG",
            Self::Sql => "SQL92",
        }
    }

    pub fn expression(self) -> &'static str {
        match self {
            Self::Tag => "Tag100",
            Self::Sql => "amount = 100",
        }
    }
}

/// From 100 to 199, so that all marks have one width.
pub fn mark(stamp: Stamp) -> u64 {
    MARKS + stamp.sequence % MARKS
}

pub fn matches(stamp: Stamp) -> bool {
    mark(stamp) == MARKS
}
