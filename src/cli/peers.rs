//! The settings that make a broker a node of a cluster, and what follows from them.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::path::PathBuf;

use anyhow::{Context, ensure};

use super::settings::Settings;
use crate::cluster::charter::{Kind, Member};
use crate::runtime::net::is_host_and_port;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum WhenAlone {
    /// Acknowledge from one copy, and raise an alert
    CarryOn,
    /// Refuse sends until there are two again
    Refuse,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Cluster")]
pub struct Peers {
    /// The nodes of the cluster, this one among them. Those with one --broker-name replicate each other
    #[arg(long, value_name = "HOST[:PORT],...", value_delimiter = ',', value_parser = peer)]
    pub peers: Vec<String>,

    /// The port on which nodes reach each other
    #[arg(long, value_name = "PORT", default_value_t = 10912, value_parser = clap::value_parser!(u16).range(1..))]
    pub cluster_port: u16,

    /// A secret that all nodes share. It is needed unless this one listens on loopback only
    #[arg(long, value_name = "FILE")]
    pub cluster_key_file: Option<PathBuf>,

    /// Vote and answer for routes, but store no messages: the third node beside a pair
    #[arg(long, value_name = "BOOL", default_value = "false", num_args = 0..=1, default_missing_value = "true")]
    #[arg(action = clap::ArgAction::Set, value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    pub witness: bool,

    /// Follow without being waited for, and never be promoted unasked
    #[arg(long, value_name = "BOOL", default_value = "false", num_args = 0..=1, default_missing_value = "true")]
    #[arg(action = clap::ArgAction::Set, value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    pub async_follower: bool,

    /// What the one that is left of a pair of replicas does
    #[arg(long, value_name = "ACTION", default_value = "carry-on", ignore_case = true)]
    pub when_alone: WhenAlone,
}

fn peer(text: &str) -> Result<String, String> {
    let text = text.trim().to_lowercase();
    let text = if text.parse::<std::net::Ipv6Addr>().is_ok() { format!("[{text}]") } else { text };
    match text.is_empty() || is_host_and_port(&text) || is_host_and_port(&format!("{text}:1")) {
        true => Ok(text),
        false => Err("give a host, or a host and its --cluster-port".into()),
    }
}

/// This node's place among its peers.
pub struct Place {
    pub member: Member,
    /// As `host:port`.
    pub others: Vec<String>,
}

impl Settings {
    /// None for a broker that stands alone.
    pub fn place(&self) -> anyhow::Result<Option<Place>> {
        let Peers { ref peers, cluster_port, ref cluster_key_file, witness, async_follower, when_alone } =
            self.cluster;
        let with_port = |peer: &String| {
            if is_host_and_port(peer) { peer.clone() } else { format!("{peer}:{cluster_port}") }
        };
        let peers: std::collections::BTreeSet<_> =
            peers.iter().filter(|peer| !peer.is_empty()).map(with_port).collect();
        if peers.is_empty() {
            ensure!(!witness && !async_follower, "--witness and --async-follower need --peers");
            return Ok(None);
        }
        ensure!(!(witness && async_follower), "a node is a --witness or an --async-follower, not both");
        ensure!(
            self.bind.is_loopback() || cluster_key_file.is_some(),
            "a node that listens on {} needs --cluster-key-file; make one with `openssl rand -hex 32`, and give \
             every node the same",
            self.bind
        );
        let advertised = self.advertise.map(|(ip, _)| ip);
        let is_own = |found: &SocketAddr| {
            let is_here = || self.bind.is_unspecified() && UdpSocket::bind((found.ip(), 0)).is_ok();
            found.port() == cluster_port
                && (found.ip() == self.bind || Some(found.ip()) == advertised || is_here())
        };
        let listed = peers
            .iter()
            .find_map(|peer| Some((peer.clone(), peer.to_socket_addrs().ok()?.find(is_own)?.ip())));
        let unlisted = |ip: IpAddr| (SocketAddr::new(ip, cluster_port).to_string(), ip);
        let (address, ip) = (listed
            .or(Some(self.bind).filter(|ip| !ip.is_unspecified()).or(advertised).map(unlisted)))
        .context("none of --peers is this machine; list it there, or give --bind its address")?;
        ensure!(
            self.broker_port != 0 && self.grpc_port != 0,
            "a node's ports must stay the same, so none may be 0"
        );
        let (ip, grpc) = (advertised.unwrap_or(ip), self.grpc_port);
        let remoting = self.advertise.and_then(|(_, port)| port).unwrap_or(self.broker_port);
        let kind = match (witness, async_follower) {
            (true, _) => Kind::Witness,
            (_, true) => Kind::AsyncFollower,
            _ => Kind::Replica,
        };
        let others = peers.into_iter().filter(|peer| *peer != address).collect();
        let (remoting, grpc, broker) =
            (SocketAddr::new(ip, remoting), SocketAddr::new(ip, grpc), self.broker_name.clone());
        let is_never_alone = when_alone == WhenAlone::Refuse;
        Ok(Some(Place {
            member: Member { address, remoting, grpc, broker, kind, is_never_alone, stock: None },
            others,
        }))
    }
}
