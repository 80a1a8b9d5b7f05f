//! What follows from the settings and the host's limits, before anything is opened.

use std::sync::Arc;

use anyhow::ensure;

use crate::broker::{Config, Retention};
use crate::cli::peers::Place;
use crate::cli::settings::Settings;
use crate::edge::MAX_TURNED_AWAY;
use crate::edge::tls::Tls;
use crate::runtime::cores::Cpus;
use crate::runtime::preflight;

const MAX_OPEN_FILES: usize = 256;
/// Its rings and wake-ups, files that are still being read after they have left the cache, and the process's own.
const FILES_PER_CORE: usize = 48;
const FILES_PER_SHARD: usize = 16;
const FILES_FOR_PEERS: usize = 512;
const MEMORY_PER_CONNECTION: usize = 16 << 10;

pub struct Plan {
    pub cpus: Cpus,
    pub place: Option<Place>,
    pub config: Config,
    pub tls: Arc<Tls>,
}

impl Plan {
    pub fn new(settings: &Settings) -> anyhow::Result<Self> {
        let cpus = settings.cpus();
        let place = settings.place()?;
        let config = Config {
            cluster_name: settings.cluster_name.clone(),
            broker_name: settings.broker_name.clone(),
            auto_create_topics: settings.auto_create_topics.unwrap_or(settings.name_servers.is_empty()),
            flush: settings.flush,
            memory: settings
                .memory
                .map_or_else(|| preflight::total_memory().map(|all| all / 4), |size| Ok(size.0))?
                as usize,
            open_files: MAX_OPEN_FILES,
            retention: Retention {
                age: settings.retention,
                size: settings.retention_size,
                when_full: settings.when_full,
            },
            disk_reserve: settings.disk_reserve.map(|size| size.0),
            is_replica: place.is_some(),
            admittance: settings.security.admittance(settings.bind)?,
        };
        config.check(cpus.as_slice().len())?;
        Ok(Self { cpus, place, config, tls: Arc::new(settings.security.tls()?) })
    }
}

/// How many files each core may keep open for reading, and how many connections that leaves room for.
pub fn divide_descriptors(cores: usize, shards: usize, config: &Config) -> anyhow::Result<(usize, usize)> {
    let limit = preflight::open_file_limit();
    let open_files = (limit / 8 / cores).clamp(4, MAX_OPEN_FILES);
    let needed = MAX_TURNED_AWAY
        + cores * (open_files + FILES_PER_CORE)
        + shards * FILES_PER_SHARD
        + if config.is_replica { FILES_FOR_PEERS + shards * FILES_PER_SHARD } else { 0 };
    ensure!(
        limit > needed,
        "the limit of open files is {limit}, and the broker itself needs {needed}; raise it with `ulimit -n 65536` \
         or systemd's LimitNOFILE=65536"
    );
    // A connection that is forwarded takes two.
    let descriptors = (limit - needed) / if config.is_replica { 2 } else { 1 };
    Ok((open_files, descriptors.min(config.memory / MEMORY_PER_CONNECTION)))
}
