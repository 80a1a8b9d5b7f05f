//! Why the broker did not do what was asked. Each edge has its own codes for these.

use serde::{Deserialize, Serialize};

use crate::store;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reason {
    BadParameter,
    BadMessage,
    /// A message is scheduled for too far ahead.
    BadTime,
    BadInvisibleTime,
    BadLiteTopic,
    TooManyLiteTopics,
    TooManySubscriptions,
    BadFilter,
    NoPermission,
    /// The request does not prove who makes it, or that user lacks a right.
    Unauthorized,
    OverQuota,
    NoUser,
    NoTopic,
    NoGroup,
    NoMessage,
    /// The receipt of a popped message is made up, or has been superseded.
    NoLease,
    CannotRecall,
    /// The transaction is unknown, or has been decided otherwise.
    NotOpen,
    NoSubscription,
    StaleSubscription,
    /// A reply did not reach its requester.
    Undeliverable,
    /// Nothing was stored, and the client may try again.
    Unavailable,
    Internal,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{remark}")]
pub struct Refusal {
    pub reason: Reason,
    pub remark: String,
}

impl Reason {
    #[cold]
    pub fn because(self, remark: impl Into<String>) -> Refusal {
        Refusal { reason: self, remark: remark.into() }
    }
}

impl Refusal {
    pub fn client_has_left() -> Self {
        Reason::Unavailable.because("the client has left")
    }
}

impl From<store::Error> for Refusal {
    fn from(error: store::Error) -> Self {
        tracing::error!("a read failed: {error}");
        Reason::Internal.because(error.to_string())
    }
}
