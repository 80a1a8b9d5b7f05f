//! Keeps this broker registered with name servers that are not its own.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures_lite::FutureExt;
use futures_util::future::join_all;

use super::client::{Client, Error, successful};
use super::codec::FrameWriter;
use super::codec::codes::request;
use super::topic_table::{TopicConfig, TopicTable, checksum};
use crate::broker::Broker;
use crate::cluster::MASTER_ID;
use crate::cluster::visitors::Version;
use crate::edge::Passport;
use crate::runtime::net::{is_host_and_port, look_up};

const PERIOD: Duration = Duration::from_secs(30);
/// Changes that come this close together share a registration.
const GATHERING: Duration = Duration::from_millis(100);
const RECONNECT_AFTER: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(10);
/// With the longest names, so many still fit in a frame.
const MAX_TOPICS_AT_ONCE: usize = 20_000;

/// Each is `host:port`.
#[derive(Clone, Debug, Default)]
pub struct NameServers(BTreeSet<String>);

impl FromStr for NameServers {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let entries = list.split([',', ';']).map(str::trim).filter(|entry| !entry.is_empty());
        let check = |entry: &str| match is_host_and_port(entry) {
            true => Ok(entry.to_owned()),
            false => Err(format!("{entry:?} is not a host and a port, such as 10.0.0.1:9876")),
        };
        entries.map(check).collect::<Result<_, _>>().map(Self)
    }
}

impl NameServers {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(String::as_str)
    }

    /// Registers `broker` as the master of its name. Dropping this closes the connections, whereupon the
    /// name servers forget it. Without an IP in `address`, each gets the one that it is reached from.
    /// Of two masters, a name server keeps that with the higher `state_version`.
    pub async fn register_forever(
        &self,
        broker: &Broker,
        address: SocketAddr,
        state_version: u64,
    ) -> Infallible {
        let version = Version { epoch: state_version as i64, time: broker.host.now() as i64, counter: 0 };
        let registrar =
            |name_server| Registrar { broker, name_server, address, version, listed: None, complaint: None };
        join_all(self.iter().map(|name_server| registrar(name_server).run())).await;
        std::future::pending().await
    }
}

struct Registrar<'a> {
    broker: &'a Broker,
    name_server: &'a str,
    address: SocketAddr,
    version: Version,
    /// The version and the topics of the listing that was registered last.
    listed: Option<(u64, BTreeSet<String>)>,
    /// So that a failure that goes on is logged once.
    complaint: Option<String>,
}

impl Registrar<'_> {
    async fn run(mut self) {
        loop {
            let Err(error) = self.stay_registered().await;
            let complaint = format!("{error:#}");
            if self.complaint.as_ref() != Some(&complaint) {
                tracing::warn!("not registered with {}: {complaint}", self.name_server);
            }
            self.complaint = Some(complaint);
            self.broker.host.sleep(RECONNECT_AFTER).await;
        }
    }

    async fn stay_registered(&mut self) -> anyhow::Result<Infallible> {
        let (broker, name) = (self.broker, &self.broker.config.broker_name);
        let server = look_up(self.name_server).await.context("its name cannot be resolved")?;
        let mut client = Client::connect(server, &Passport::default(), TIMEOUT).await?;
        let mut address = self.address;
        if address.ip().is_unspecified() {
            address.set_ip(client.local().ip());
        }
        ensure!(
            !address.ip().is_loopback() || server.ip().is_loopback(),
            "its clients could not reach {address}; set --bind or --advertise"
        );
        // The name server would send that broker's clients here.
        ensure!(
            !client.apache_brokers().await?.contains(name),
            "an Apache broker there is called {name} too; choose another --broker-name"
        );
        let mut listed = self.register(&mut client, address).await?;
        tracing::info!("registered with {} as {address}", self.name_server);
        self.complaint = None;
        loop {
            let due = async {
                broker.relisted(listed).or(broker.host.sleep(PERIOD)).await;
                broker.host.sleep(GATHERING).await;
                Ok(())
            };
            due.or(closing_of(&mut client)).await?;
            listed = self.register(&mut client, address).await?;
        }
    }

    /// Returns the version of the listing. It is always the whole one, as a name server can be set to
    /// delete what a registration leaves out.
    async fn register(&mut self, client: &mut Client, address: SocketAddr) -> Result<u64, Error> {
        let listing = self.broker.listing(None);
        let configs =
            listing.topics.iter().filter_map(|(name, it)| Some(TopicConfig::of(name, it.as_ref()?)));
        let mut topics: Vec<_> = configs.collect();
        let names = listing.topics.into_iter().map(|(name, _)| name).collect();
        topics.extend(self.withdrawals(client, &names).await?);
        let is_news = self.listed.as_ref().is_none_or(|(version, _)| *version != listing.version);
        // A name server refuses a first registration of exactly one topic.
        let opening = (topics.len() <= 1).then_some(&[][..]);
        for some in opening.into_iter().chain(topics.chunks(MAX_TOPICS_AT_ONCE)) {
            // It reads known topics again only under a new version.
            self.version.counter += i64::from(is_news);
            let topics = some.iter().map(|topic| (topic.topic_name.clone(), topic.clone())).collect();
            let body =
                TopicTable { topics, version: self.version, ..TopicTable::default() }.into_registration();
            let reply =
                client.call(request::REGISTER_BROKER, |frame| self.write(frame, address, &body)).await?;
            successful(&reply).map_err(|problem| client.error(problem))?;
        }
        self.listed = Some((listing.version, names));
        Ok(listing.version)
    }

    /// A name server removes a topic only for all brokers at once. Where no tool has asked it to, a topic
    /// that was deleted here is registered once more, without queues.
    async fn withdrawals(
        &self,
        client: &mut Client,
        present: &BTreeSet<String>,
    ) -> Result<Vec<TopicConfig>, Error> {
        let deleted: Vec<_> = self.listed.iter().flat_map(|(_, before)| before.difference(present)).collect();
        let routes = client.routes(&deleted).await?;
        let stale = deleted
            .into_iter()
            .zip(routes)
            .filter(|(_, route)| route.on(&self.broker.config.broker_name).is_some());
        Ok(stale
            .map(|(name, _)| TopicConfig { topic_name: name.clone(), ..TopicConfig::default() })
            .collect())
    }

    fn write(&self, frame: FrameWriter<'_>, address: SocketAddr, body: &[u8]) {
        let (config, address) = (&self.broker.config, address.to_string());
        frame
            .field("clusterName", &config.cluster_name)
            .field("brokerName", &config.broker_name)
            .number("brokerId", MASTER_ID)
            .field("brokerAddr", &address)
            .field("haServerAddr", &address)
            .field("compressed", "false")
            .number("bodyCrc32", checksum(body))
            .finish(body);
    }
}

/// So that a name server that restarts need not wait for the next period.
async fn closing_of(client: &mut Client) -> Result<(), Error> {
    loop {
        client.exchange(|_| Ok(())).await?;
    }
}
