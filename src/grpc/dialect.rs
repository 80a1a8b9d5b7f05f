//! Where the stock clients differ in what they can be told.

use http::{HeaderMap, HeaderName};
use md5::{Digest as _, Md5};

use super::codes::{digest, message_type, status};
use super::messages::{Customized, Digest, Exponential, RetryPolicy, Time};
use crate::broker::GroupSettings;

const LANGUAGE: HeaderName = HeaderName::from_static("x-mq-language");
const VERSION: HeaderName = HeaderName::from_static("x-mq-client-version");

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    /// With its major and minor version.
    Java(u8, u8),
    Go,
    Python,
    Node,
    Rust,
    Other,
}

impl Dialect {
    pub fn of(headers: &HeaderMap) -> Self {
        let text = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        match text(LANGUAGE) {
            "JAVA" => {
                let mut numbers = text(VERSION).split('.').map_while(|number| number.parse().ok());
                Self::Java(numbers.next().unwrap_or(0), numbers.next().unwrap_or(0))
            }
            "GO" | "GOLANG" => Self::Go,
            "PYTHON" => Self::Python,
            "HTTP" | "NODE_JS" => Self::Node,
            "RUST" => Self::Rust,
            _ => Self::Other,
        }
    }

    /// As RocketMQ's tools name it.
    pub fn language(self) -> &'static str {
        match self {
            Self::Java(..) => "JAVA",
            Self::Go => "GO",
            Self::Python => "PYTHON",
            Self::Node => "NODE_JS",
            Self::Rust => "RUST",
            Self::Other => "OTHER",
        }
    }

    /// Rust panics on a code that is newer than it is.
    pub fn known_code(self, code: i32) -> i32 {
        match code {
            _ if self != Self::Rust => code,
            status::ILLEGAL_OFFSET | status::ILLEGAL_LITE_TOPIC | status::MESSAGE_BODY_EMPTY => {
                status::BAD_REQUEST
            }
            status::LITE_TOPIC_QUOTA_EXCEEDED | status::LITE_SUBSCRIPTION_QUOTA_EXCEEDED => {
                status::TOO_MANY_REQUESTS
            }
            _ => code,
        }
    }

    /// Whether it tries each of an endpoint's addresses in turn, until one answers.
    pub fn fails_over(self) -> bool {
        matches!(self, Self::Java(..) | Self::Python)
    }

    /// Java cannot read a route that lists a type which it does not know.
    pub fn can_be_offered(self, offered: i32) -> bool {
        match (self, offered) {
            (Self::Java(major, minor), message_type::LITE) => (major, minor) >= (5, 1),
            (Self::Java(major, minor), message_type::PRIORITY) => (major, minor) >= (5, 2),
            (Self::Other, message_type::LITE | message_type::PRIORITY) => false,
            _ => true,
        }
    }

    /// CRC32 is forty times quicker than MD5, but each client spells it in its own way.
    pub fn digest(self, body: &[u8]) -> Digest {
        let crc = || crc32fast::hash(body);
        let (algorithm, checksum) = match self {
            Self::Java(..) | Self::Go | Self::Rust => (digest::CRC32, format!("{:X}", crc())),
            Self::Python => (digest::CRC32, format!("{:08X}", crc())),
            Self::Node => (digest::CRC32, crc().to_string()),
            Self::Other => (digest::MD5, const_hex::encode_upper(Md5::digest(body))),
        };
        Digest { algorithm, checksum }
    }

    /// Python follows only a list of steps. Node follows only an exponential policy, whose seconds it takes
    /// for milliseconds.
    pub fn retry_policy(self, settings: &GroupSettings) -> RetryPolicy {
        let max_attempts = settings.retry_limit.saturating_add(1).try_into().unwrap_or(i32::MAX);
        let mut steps = settings.backoff.steps();
        if self != Self::Node {
            let customized = Some(Customized { steps: steps.into_iter().map(Time::of).collect() });
            return RetryPolicy { max_attempts, customized, exponential: None };
        }
        steps.dedup();
        let (first, last) = (steps[0].max(1), steps[steps.len() - 1].max(1));
        let multiplier = (last as f32 / first as f32).powf(1.0 / (steps.len() - 1).max(1) as f32);
        let (initial, max) = (Time::of(first * 1000), Time::of(first.max(last) * 1000));
        RetryPolicy {
            max_attempts,
            exponential: Some(Exponential { initial, max, multiplier }),
            customized: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::broker::Backoff;

    #[test]
    fn each_client_gets_the_digest_that_it_would_work_out() {
        let dialects = [Dialect::Java(5, 2), Dialect::Python, Dialect::Node, Dialect::Other];
        assert_eq!(
            dialects.map(|dialect| dialect.digest(b"c").checksum),
            ["6B9DF6F", "06B9DF6F", "112844655", "4A8A08F09D37B73795649038408B5F33"]
        );
    }

    #[test]
    fn node_is_told_milliseconds_as_seconds() {
        let backoff = Backoff::Exponential { initial: 500, multiplier: 2, max: 4000 };
        let policy = Dialect::Node.retry_policy(&GroupSettings { backoff, ..GroupSettings::default() });
        let Exponential { initial, max, multiplier } = policy.exponential.unwrap();
        assert_eq!((policy.max_attempts, initial.seconds, max.seconds, multiplier), (17, 500, 4000, 2.0));
    }
}
