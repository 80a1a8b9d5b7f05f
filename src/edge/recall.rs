//! Recall handles, which clients decode to find the broker. One from either protocol is good on the other.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE;

use crate::broker::{Broker, Errand, Reason, Refusal};
use crate::cluster::Cluster;
use crate::runtime::Millis;

fn prefix(topic: &str) -> String {
    format!("v1 {topic} ")
}

pub fn handle(broker: &Broker, topic: &str, due: Millis, unique_key: &[u8]) -> String {
    let start = format!("{}{} {due} ", prefix(topic), broker.config.broker_name);
    BASE64_URL_SAFE.encode([start.as_bytes(), unique_key].concat())
}

/// Returns the unique key of the message that was recalled, on whichever broker has it.
pub async fn recall(cluster: &Cluster, topic: &str, handle: &[u8]) -> Result<Vec<u8>, Refusal> {
    if cluster.node.is_none() {
        cluster.broker.topic(topic)?;
    }
    let handle = BASE64_URL_SAFE.decode(handle).unwrap_or_default();
    let parts = handle.strip_prefix(prefix(topic).as_bytes()).and_then(|rest| {
        let mut parts = rest.splitn(3, |&byte| byte == b' ');
        let (broker, due) = (str::from_utf8(parts.next()?).ok()?, str::from_utf8(parts.next()?).ok()?);
        cluster.has_broker(broker).then_some((broker, due.parse().ok()?, parts.next()?))
    });
    let foreign =
        || Reason::CannotRecall.because("the recall handle is malformed, or is another topic's or broker's");
    let (broker, due, unique_key) = parts.ok_or_else(foreign)?;
    let errand = Errand::Recall { topic: topic.into(), due, unique_key: unique_key.into() };
    cluster.run_at(broker, &errand).await.map(|()| unique_key.into())
}
