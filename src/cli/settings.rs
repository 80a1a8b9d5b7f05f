//! The one declaration of the broker's settings. Flags, variables and file keys all derive from it.

use std::net::IpAddr;
use std::path::PathBuf;

use bytesize::ByteSize;

use crate::broker::WhenFull;
use crate::remoting::registrar::NameServers;
use crate::runtime::cores::Cpus;
use crate::runtime::net::preferred_address;
use crate::runtime::{Millis, parse_duration};
use crate::store::Flush;

#[derive(clap::Args, Debug)]
pub struct Settings {
    /// Where messages are stored, on a file system with O_DIRECT; repeat it for each further disk
    #[arg(long, value_name = "DIR", default_value = "./data")]
    pub data_dir: Vec<PathBuf>,

    /// The address to listen on; 0.0.0.0 listens on all
    #[arg(long, value_name = "HOST", default_value = "127.0.0.1", value_parser = host)]
    pub bind: IpAddr,

    /// The port that clients ask for routes; 0 picks a free one
    #[arg(long, value_name = "PORT", default_value_t = 9876)]
    pub name_server_port: u16,

    /// The port that clients send to and pull from; 0 picks a free one
    #[arg(long, value_name = "PORT", default_value_t = 10911)]
    pub broker_port: u16,

    /// The port for RocketMQ 5's gRPC clients; 0 picks a free one
    #[arg(long, value_name = "PORT", default_value_t = 8081)]
    pub grpc_port: u16,

    /// The port for the console, metrics and health checks; 0 picks a free one [default: 8080, or none if that is taken]
    #[arg(long, value_name = "PORT")]
    pub http_port: Option<u16>,

    /// The broker's address as clients reach it through NAT or a container's port mapping
    /// [default: the address that each client dialled]
    #[arg(long, value_name = "HOST[:PORT]", value_parser = resolve)]
    pub advertise: Option<(IpAddr, Option<u16>)>,

    /// The CPUs to run on, such as 0-3,8 [default: all that the process may use]
    #[arg(long, value_name = "LIST")]
    pub cpus: Option<Cpus>,

    /// To try on a small machine what a large one would run
    #[arg(long, value_name = "N", default_value_t = 1, hide = true, value_parser = clap::value_parser!(u8).range(1..))]
    threads_per_cpu: u8,

    /// When a send is acknowledged
    #[arg(long, value_name = "MODE", default_value = "sync", ignore_case = true)]
    pub flush: Flush,

    /// The memory for caches, indexes and buffers, such as 4GiB; touched only as needed
    /// [default: a quarter of the machine's or the control group's]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<ByteSize>,

    /// How long messages are kept, read or not, counting only the time that the broker runs
    #[arg(long, value_name = "TIME", default_value = "72h", value_parser = retention)]
    pub retention: Millis,

    /// Delete the oldest messages, read or not, when all take more than this, such as 500GiB
    #[arg(long, value_name = "SIZE", value_parser = retention_size)]
    pub retention_size: Option<u64>,

    /// The space that sends leave free on each disk
    /// [default: a tenth of the disk, and at most 256MiB for each shard on it]
    #[arg(long, value_name = "SIZE")]
    pub disk_reserve: Option<ByteSize>,

    /// What happens when a disk is full but for its reserve
    #[arg(long, value_name = "ACTION", default_value = "refuse", ignore_case = true)]
    pub when_full: WhenFull,

    /// The name of this broker in routes
    #[arg(long, value_name = "NAME", default_value = "broker-a")]
    pub broker_name: String,

    /// The name of the cluster that this broker belongs to
    #[arg(long, value_name = "NAME", default_value = "DefaultCluster")]
    pub cluster_name: String,

    /// Apache RocketMQ name servers to register with, to join their cluster
    #[arg(long, value_name = "HOST:PORT,...", default_value = "", hide_default_value = true)]
    pub name_servers: NameServers,

    /// Whether using an unknown topic creates it [default: true, unless --name-servers is given]
    #[arg(long, value_name = "BOOL", action = clap::ArgAction::Set)]
    #[arg(value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    pub auto_create_topics: Option<bool>,

    /// How the log on the standard error is written
    #[arg(long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    pub log_format: super::logging::Format,

    /// A TOML file of these settings, such as: data_dir = "/var/lib/pintle"
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    #[command(flatten)]
    pub security: super::security::Security,

    #[command(flatten)]
    pub cluster: super::peers::Peers,
}

impl Settings {
    pub fn cpus(&self) -> Cpus {
        self.cpus.clone().unwrap_or_else(Cpus::allowed).repeated(self.threads_per_cpu.into())
    }
}

fn host(name: &str) -> std::io::Result<IpAddr> {
    Ok(preferred_address((name.trim().trim_matches(['[', ']']), 0))?.ip())
}

/// Message ids hold the broker's IP address, so a name is resolved once, here.
fn resolve(address: &str) -> Result<(IpAddr, Option<u16>), String> {
    let found =
        preferred_address(address).or_else(|_| preferred_address((address.trim_matches(['[', ']']), 0)));
    let best = found.map_err(|error| error.to_string())?;
    if best.ip().is_unspecified() {
        return Err("clients cannot dial this address".into());
    }
    Ok((best.ip(), Some(best.port()).filter(|&port| port != 0)))
}

fn retention(text: &str) -> Result<Millis, String> {
    match parse_duration(text).map(|age| Millis::try_from(age.as_millis())) {
        Ok(Ok(age @ 1000..)) => Ok(age),
        _ => Err("give a time of at least a second with its unit, such as 90m, 72h or 7d".into()),
    }
}

/// A bare number is bytes, and one that was meant as gigabytes would delete everything.
fn retention_size(text: &str) -> Result<u64, String> {
    let size = text.parse::<ByteSize>().ok().filter(|&size| size >= ByteSize::mib(1));
    size.map(|size| size.0).ok_or_else(|| "give a size of at least 1MiB with its unit, such as 500GiB".into())
}
