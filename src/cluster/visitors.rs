//! Brokers of other makes that have registered with this name server, and their topics.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::{MASTER_ID, Share, Whereabouts};
use crate::broker::{Link, Permission, Reason, Refusal, TopicSettings, names};

const MAX_SILENCE: Duration = Duration::from_secs(120);
const MAX_REPLICAS: usize = 1024;
/// Of all visitors together.
const MAX_TOPICS: usize = 500_000;

/// One process of a broker.
#[derive(Clone, Copy, Debug)]
pub struct Identity<'a> {
    pub cluster: &'a str,
    pub name: &'a str,
    pub id: u64,
    pub address: &'a str,
}

/// Of a broker's topics.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Version {
    /// Rises with each change of master.
    pub epoch: i64,
    pub time: i64,
    pub counter: i64,
}

pub struct Registration<'a> {
    pub identity: Identity<'a>,
    /// Where its slaves copy from.
    pub replication_address: &'a str,
    pub version: Version,
    /// Some or all. Those that it leaves out stay.
    pub topics: Vec<(String, TopicSettings)>,
}

pub struct Replica {
    pub address: String,
    pub replication_address: String,
    version: Version,
    link: Link,
    heard_at: Duration,
}

#[derive(Default)]
struct Entry {
    cluster: String,
    replicas: BTreeMap<u64, Replica>,
    topics: HashMap<String, TopicSettings>,
}

/// By broker name. Whatever is given the time first forgets those that have gone silent.
#[derive(Default)]
pub struct Visitors(BTreeMap<String, Entry>);

impl Visitors {
    /// Returns the broker's master, if it has one.
    pub fn register(
        &mut self,
        Registration { identity, replication_address, version, topics }: Registration<'_>,
        link: Link,
        now: Duration,
    ) -> Result<Option<&Replica>, Refusal> {
        self.expire(now);
        self.admit(identity, version, &topics)?;
        let entry = self.0.entry(identity.name.into()).or_default();
        entry.cluster = identity.cluster.into();
        entry.replicas.retain(|&id, replica| id == identity.id || replica.address != identity.address);
        let (address, replication_address) = (identity.address.into(), replication_address.into());
        let replica = Replica { address, replication_address, version, link, heard_at: now };
        let before = entry.replicas.insert(identity.id, replica);
        if entry.replicas.keys().next() == Some(&identity.id) {
            // An unchanged version must not undo `set_writable`.
            let is_news = before.is_none_or(|before| before.version != version);
            for (topic, settings) in topics {
                if is_news || !entry.topics.contains_key(&topic) {
                    entry.topics.insert(topic, settings);
                }
            }
        }
        Ok(entry.replicas.get(&MASTER_ID))
    }

    fn admit(
        &self,
        Identity { name, id, address, .. }: Identity<'_>,
        version: Version,
        topics: &[(String, TopicSettings)],
    ) -> Result<(), Refusal> {
        let entry = self.0.get(name);
        let is_new = |topic: &String| entry.is_none_or(|entry| !entry.topics.contains_key(topic));
        let count = |size: fn(&Entry) -> usize| self.0.values().map(size).sum::<usize>();
        let fault = match entry.and_then(|entry| entry.replicas.get(&id)) {
            Some(held) if held.address != address && held.version.epoch > version.epoch => {
                format!("{} has taken this broker's place", held.address)
            }
            // That is how a change is reported, and the broker would take its other topics for known.
            None if topics.len() == 1 => "a first registration must list all of a broker's topics".into(),
            None if count(|entry| entry.replicas.len()) >= MAX_REPLICAS => {
                format!("at most {MAX_REPLICAS} brokers can register")
            }
            _ if count(|entry| entry.topics.len()) + topics.iter().filter(|it| is_new(&it.0)).count()
                > MAX_TOPICS =>
            {
                format!("registered brokers have at most {MAX_TOPICS} topics together")
            }
            _ => return Ok(()),
        };
        Err(Reason::NoPermission.because(fault))
    }

    /// Notes a sign of life, and returns the version that was registered last.
    pub fn hear(&mut self, name: &str, address: &str, now: Duration) -> Option<Version> {
        self.expire(now);
        let replica = self.0.get_mut(name)?.replicas.values_mut().find(|it| it.address == address)?;
        replica.heard_at = now;
        Some(replica.version)
    }

    pub fn unregister(&mut self, name: &str, address: &str) {
        self.retain(|other, replica| other != name || replica.address != address);
    }

    pub fn disconnect(&mut self, link: Link) {
        self.retain(|_, replica| replica.link != link);
    }

    fn expire(&mut self, now: Duration) {
        self.retain(|_, replica| now < replica.heard_at + MAX_SILENCE);
    }

    fn retain(&mut self, stays: impl Fn(&str, &Replica) -> bool) {
        self.0.retain(|name, entry| {
            entry.replicas.retain(|_, replica| stays(name, replica));
            !entry.replicas.is_empty()
        });
    }

    /// Adds or changes one topic of a broker that has registered.
    pub fn put_topic(&mut self, name: &str, topic: &str, settings: TopicSettings) -> Result<(), Refusal> {
        let is_full = self.0.values().map(|entry| entry.topics.len()).sum::<usize>() >= MAX_TOPICS;
        let topics = &mut self.entry(name)?.topics;
        if is_full && !topics.contains_key(topic) {
            return Err(Reason::NoPermission.because("registered brokers have too many topics"));
        }
        topics.insert(topic.into(), settings);
        Ok(())
    }

    /// From the brokers of one cluster, or of all. It comes back if one of them registers it again.
    pub fn remove_topic(&mut self, topic: &str, cluster: Option<&str>) {
        for entry in self.0.values_mut().filter(|entry| cluster.is_none_or(|name| name == entry.cluster)) {
            entry.topics.remove(topic);
        }
    }

    /// Holds for all of a broker's topics until it registers a change. Returns how many it has.
    pub fn set_writable(&mut self, name: &str, is_writable: bool) -> Result<usize, Refusal> {
        let topics = &mut self.entry(name)?.topics;
        for settings in topics.values_mut() {
            settings.permission = settings.permission.with(Permission::WRITE, is_writable);
        }
        Ok(topics.len())
    }

    fn entry(&mut self, name: &str) -> Result<&mut Entry, Refusal> {
        let missing = || Reason::BadParameter.because(format!("no broker has registered as {name:.100?}"));
        self.0.get_mut(name).ok_or_else(missing)
    }

    pub fn brokers(&mut self, now: Duration) -> Vec<Whereabouts> {
        self.expire(now);
        self.0.iter().map(visitor).collect()
    }

    pub fn hosts_of(&mut self, topic: &str, now: Duration) -> Vec<Share> {
        self.expire(now);
        let settings = |entry: &Entry| entry.topics.get(topic).cloned();
        self.0
            .iter()
            .filter_map(|it| settings(it.1).map(|settings| Share { broker: visitor(it), settings }))
            .collect()
    }

    /// A topic comes once for each broker that has it.
    pub fn topics(&mut self, now: Duration) -> impl Iterator<Item = &String> {
        self.expire(now);
        self.0.values().flat_map(|entry| entry.topics.keys())
    }

    /// There are visitors, and none of them creates topics on demand. Nor may their host, then.
    pub fn forbid_auto_creation(&mut self, now: Duration) -> bool {
        self.hosts_of(names::AUTO_CREATE_TEMPLATE, now).is_empty() && !self.0.is_empty()
    }
}

fn visitor((name, entry): (&String, &Entry)) -> Whereabouts {
    let remoting = entry.replicas.iter().map(|(&id, replica)| (id, replica.address.clone())).collect();
    Whereabouts { cluster: entry.cluster.clone(), name: name.clone(), remoting, grpc: Vec::new() }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn register(visitors: &mut Visitors, name: &str, topics: usize, second: u64) -> Result<(), Refusal> {
        let registration = Registration {
            identity: Identity { cluster: "c", name, id: MASTER_ID, address: "host:1" },
            replication_address: "",
            version: Version::default(),
            topics: (0..topics).map(|topic| (topic.to_string(), TopicSettings::with_queues(1))).collect(),
        };
        visitors.register(registration, Link::default(), Duration::from_secs(second)).map(drop)
    }

    #[test]
    fn a_broker_is_forgotten_two_minutes_after_it_was_last_heard() {
        let (mut visitors, at) = (Visitors::default(), Duration::from_secs);
        register(&mut visitors, "a", 2, 0).unwrap();
        assert!(visitors.hear("a", "host:1", at(100)).is_some());
        assert!(visitors.hear("a", "other:1", at(200)).is_none());
        assert_eq!([219, 220].map(|second| visitors.hosts_of("0", at(second)).len()), [1, 0]);
        assert!(visitors.hear("a", "host:1", at(221)).is_none());
    }

    #[test]
    fn brokers_and_topics_are_bounded() {
        let mut visitors = Visitors::default();
        register(&mut visitors, "0", MAX_TOPICS, 0).unwrap();
        assert!(register(&mut visitors, "1", 2, 0).unwrap_err().remark.contains("topics together"));
        assert!(visitors.put_topic("0", "more", TopicSettings::with_queues(1)).is_err());
        (1..MAX_REPLICAS).for_each(|name| register(&mut visitors, &name.to_string(), 0, 0).unwrap());
        assert!(register(&mut visitors, "late", 0, 0).unwrap_err().remark.contains("brokers can register"));
        register(&mut visitors, "0", 2, 1).unwrap();
        register(&mut visitors, "late", 0, 120).unwrap();
    }
}
