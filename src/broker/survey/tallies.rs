//! The counts of each topic and group, in a list of bounded length.

use std::collections::BTreeMap;
use std::rc::Rc;

use derive_more::Add;

use crate::broker::{Broker, Meter, Traffic};

/// Stands for those beyond the limit. No topic or group can have this name.
const OTHERS: &str = "(others)";

#[derive(Debug, Default)]
pub struct Tallies {
    pub topics: BTreeMap<String, Traffic>,
    /// By group and topic.
    pub readers: BTreeMap<(String, String), ReaderTally>,
}

#[derive(Clone, Copy, Debug, Default, Add)]
pub struct ReaderTally {
    pub delivered: Traffic,
    pub lag: u64,
    pub members: u64,
}

impl Broker {
    /// The oldest topics and groups are the `limit` that are named, so that a name does not come and go.
    pub async fn tallies(self: &Rc<Self>, limit: usize) -> Tallies {
        let (readings, mut tallies) = (self.readings(None).await, Tallies::default());
        let (mut topics, mut groups) = (self.topics(), self.groups());
        topics.sort_unstable_by_key(|topic| topic.id);
        groups.sort_unstable_by_key(|group| group.id);
        for topic in topics {
            let name = if tallies.topics.len() < limit { &topic.name } else { OTHERS };
            let sum = tallies.topics.entry(name.into()).or_default();
            *sum = *sum + readings.of(Meter::Received(topic.id));
        }
        for group in groups {
            let roster = self.roster(&group.name);
            for (name, lag) in self.lag(&group).await {
                let Ok(topic) = self.topic(&name).map(|topic| topic.id) else { continue };
                let members =
                    roster.members.iter().filter(|(_, it)| it.subscriptions.contains_key(&name)).count()
                        as u64;
                let is_named = tallies.readers.len() < limit;
                let key = if is_named { (group.name.clone(), name) } else { (OTHERS.into(), OTHERS.into()) };
                let sum = tallies.readers.entry(key).or_default();
                *sum = *sum
                    + ReaderTally { delivered: readings.of(Meter::Delivered(topic, group.id)), lag, members };
            }
            self.host.pause().await;
        }
        tallies
    }
}
