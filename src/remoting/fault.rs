//! A reply that is only a code and a remark.

use super::codec::BadField;
use super::codec::codes::response;
use crate::broker::{Reason, Refusal};

#[derive(Clone, Debug)]
pub struct Fault {
    pub code: i32,
    pub remark: String,
}

impl Fault {
    pub fn new(code: i32, remark: impl Into<String>) -> Self {
        Self { code, remark: remark.into() }
    }
}

impl From<Refusal> for Fault {
    fn from(Refusal { reason, remark }: Refusal) -> Self {
        let code = match reason {
            Reason::BadParameter | Reason::BadInvisibleTime => response::BAD_PARAMETER,
            Reason::BadMessage | Reason::BadTime | Reason::BadLiteTopic => response::BAD_MESSAGE,
            Reason::BadFilter => response::BAD_FILTER,
            Reason::NoPermission
            | Reason::Unauthorized
            | Reason::TooManyLiteTopics
            | Reason::TooManySubscriptions => response::NO_PERMISSION,
            Reason::OverQuota => response::FLOW_CONTROL,
            Reason::NoUser => response::NOT_FOUND,
            Reason::NoTopic => response::NO_TOPIC,
            Reason::Unavailable => response::UNAVAILABLE,
            Reason::CannotRecall | Reason::NotOpen => response::ILLEGAL_OPERATION,
            Reason::NoGroup => response::NO_GROUP,
            Reason::NoLease => response::NO_LEASE,
            Reason::NoSubscription => response::NO_SUBSCRIPTION,
            Reason::StaleSubscription => response::STALE_SUBSCRIPTION,
            Reason::NoMessage | Reason::Undeliverable | Reason::Internal => response::SYSTEM_ERROR,
        };
        Self { code, remark }
    }
}

impl From<BadField> for Fault {
    fn from(field: BadField) -> Self {
        Self::new(response::BAD_PARAMETER, field.to_string())
    }
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        Self::new(response::BAD_PARAMETER, format!("the body cannot be read: {error}"))
    }
}
