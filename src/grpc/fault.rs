//! A response that is only a code and a remark.

use super::codes::status;
use super::dialect::Dialect;
use super::framing::Malformed;
use super::messages::Status;
use crate::broker::{Reason, Refusal};

/// Remarks quote users' text, which can be megabytes long.
const MAX_REMARK: usize = 1024;

#[derive(Clone, Debug, PartialEq)]
pub struct Fault {
    pub code: i32,
    pub remark: String,
}

impl Fault {
    #[cold]
    pub fn new(code: i32, remark: impl Into<String>) -> Self {
        let mut remark = remark.into();
        remark.truncate(remark.floor_char_boundary(MAX_REMARK));
        Self { code, remark }
    }

    pub fn told_in(self, dialect: Dialect) -> Status {
        Status { code: dialect.known_code(self.code), message: self.remark }
    }
}

impl Status {
    pub fn ok() -> Self {
        Self { code: status::OK, message: String::new() }
    }
}

impl From<Refusal> for Fault {
    fn from(Refusal { reason, remark }: Refusal) -> Self {
        let code = match reason {
            Reason::BadParameter | Reason::BadMessage | Reason::CannotRecall => status::BAD_REQUEST,
            Reason::BadTime => status::ILLEGAL_DELIVERY_TIME,
            Reason::BadInvisibleTime => status::ILLEGAL_INVISIBLE_TIME,
            Reason::BadLiteTopic => status::ILLEGAL_LITE_TOPIC,
            Reason::BadFilter => status::ILLEGAL_FILTER_EXPRESSION,
            Reason::TooManyLiteTopics => status::LITE_TOPIC_QUOTA_EXCEEDED,
            Reason::TooManySubscriptions => status::LITE_SUBSCRIPTION_QUOTA_EXCEEDED,
            Reason::NoPermission => status::FORBIDDEN,
            Reason::Unauthorized | Reason::NoUser => status::UNAUTHORIZED,
            Reason::NoTopic => status::TOPIC_NOT_FOUND,
            Reason::NoGroup => status::CONSUMER_GROUP_NOT_FOUND,
            Reason::NoMessage => status::MESSAGE_NOT_FOUND,
            Reason::NoLease => status::INVALID_RECEIPT_HANDLE,
            Reason::NotOpen => status::INVALID_TRANSACTION_ID,
            Reason::Unavailable | Reason::OverQuota => status::TOO_MANY_REQUESTS,
            Reason::NoSubscription | Reason::StaleSubscription | Reason::Undeliverable | Reason::Internal => {
                status::INTERNAL_SERVER_ERROR
            }
        };
        Self::new(code, remark)
    }
}

impl From<Malformed> for Fault {
    fn from(fault: Malformed) -> Self {
        let is_large = matches!(fault, Malformed::TooLong(_) | Malformed::TooManyFields);
        Self::new(if is_large { status::PAYLOAD_TOO_LARGE } else { status::BAD_REQUEST }, fault.to_string())
    }
}
