//! `pintle serve`: checks the host, starts a broker on each core, and stops them on a signal.

use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytesize::ByteSize;
use futures_channel::oneshot;
use futures_lite::FutureExt;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use tokio_rustls::TlsAcceptor;

use super::settings::Settings;
use super::{control, directories, fail};
use crate::broker::{Broker, Config, Mail, Retention};
use crate::cluster::visitors::Visitors;
use crate::edge::{Advertised, MAX_TURNED_AWAY, Reception, tls};
use crate::remoting::registrar::NameServers;
use crate::runtime::cores::{self, Cpus};
use crate::runtime::mailbox::{self, Address};
use crate::runtime::net::Port;
use crate::runtime::{Machine, preflight};
use crate::store::offline::backup;
use crate::store::{Flush, Layout};
use crate::{grpc, remoting};

const MAX_OPEN_FILES: usize = 256;
/// Its rings and wake-ups, files that are still being read after they have left the cache, and the process's own.
const FILES_PER_CORE: usize = 48;
const FILES_PER_SHARD: usize = 16;
const MEMORY_PER_CONNECTION: usize = 16 << 10;
/// Lets the last acknowledgements cross cores and leave their sockets.
const FAREWELL: Duration = Duration::from_millis(50);

pub fn run(settings: Settings) -> anyhow::Result<()> {
    let cpus = settings.cpus.clone().unwrap_or_else(Cpus::allowed);
    let cores = cpus.as_slice().len();
    let mut config = Config {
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
    };
    config.check(cores)?;
    let tls = tls::acceptor(settings.tls_certificate.as_deref().zip(settings.tls_key.as_deref()))?;
    preflight::check_kernel()?;
    let (data_dirs, _locks) = directories::claim(&settings.data_dir)?;
    let name_server =
        listen(SocketAddr::new(settings.bind, settings.name_server_port), "--name-server-port")?;
    let broker = listen(SocketAddr::new(settings.bind, settings.broker_port), "--broker-port")?;
    let grpc = listen(SocketAddr::new(settings.bind, settings.grpc_port), "--grpc-port")?;
    let (ip, port) = settings.advertise.unzip();
    let advertised = Advertised { ip, port: port.flatten().unwrap_or(broker.address()?.port()) };
    let banner = banner(
        &config,
        &cpus,
        &data_dirs,
        [name_server.address()?, broker.address()?, grpc.address()?],
        advertised,
    );

    let layout = open_layout(cpus.as_slice()[0], data_dirs.clone(), cores)?;
    let max_connections;
    (config.open_files, max_connections) = divide_descriptors(cores, layout.homes.len(), config.memory)?;
    let backups = control::listen(&data_dirs[0])
        .inspect_err(|error| tracing::warn!("backups cannot be taken: {error}"))
        .ok();
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    let (stop, stop_wanted) = oneshot::channel();
    let visitors = Arc::<Mutex<Visitors>>::default();
    let registered = SocketAddr::new(advertised.ip.unwrap_or(settings.bind), advertised.port);
    let mut front = Some(Front { banner, backups, registered, stop_wanted });
    let mut ports = [vec![name_server, broker], vec![grpc]];
    let mut threads = Vec::new();
    for ((&cpu, address), reception) in cpus
        .as_slice()
        .iter()
        .zip(mailbox::network(cores))
        .zip(Reception::for_cores(cores, max_connections, advertised))
    {
        let core = Core {
            config: config.clone(),
            data_dirs: data_dirs.clone(),
            layout: layout.clone(),
            address,
            reception,
            ports: std::mem::take(&mut ports),
            tls: tls.clone(),
            visitors: visitors.clone(),
            name_servers: settings.name_servers.clone(),
            front: front.take(),
        };
        threads.push(cores::start(cpu, move || async move {
            core.run(cpu).await.unwrap_or_else(|error| fail(error))
        })?);
    }

    signals.forever().next();
    // From here on, a second signal ends the process at once. The log survives that too.
    for signal in [SIGTERM, SIGINT] {
        signal_hook::flag::register_conditional_default(signal, Arc::new(true.into()))?;
    }
    let (stopped, has_stopped) = oneshot::channel();
    stop.send(stopped).map_err(|_| anyhow!("the first core is gone"))?;
    futures_lite::future::block_on(has_stopped)?;
    std::thread::sleep(FAREWELL);
    tracing::info!("stopped cleanly");
    Ok(())
}

/// How many files each core may keep open for reading, and how many connections that leaves room for.
fn divide_descriptors(cores: usize, shards: usize, memory: usize) -> anyhow::Result<(usize, usize)> {
    let limit = preflight::open_file_limit();
    let open_files = (limit / 8 / cores).clamp(4, MAX_OPEN_FILES);
    let needed = MAX_TURNED_AWAY + cores * (open_files + FILES_PER_CORE) + shards * FILES_PER_SHARD;
    ensure!(
        limit > needed,
        "the limit of open files is {limit}, and the broker itself needs {needed}; raise it with `ulimit -n 65536` \
         or systemd's LimitNOFILE=65536"
    );
    Ok((open_files, (limit - needed).min(memory / MEMORY_PER_CONNECTION)))
}

fn listen(address: SocketAddr, flag: &str) -> anyhow::Result<Port> {
    Port::bind(address).map_err(|error| {
        let fix = match error.kind() {
            ErrorKind::AddrInUse => format!("stop the program that has the port or choose another {flag}"),
            ErrorKind::PermissionDenied => format!("choose a {flag} above 1023"),
            _ => "choose a --bind address that this machine has".into(),
        };
        anyhow!("cannot listen on {address} ({error}); {fix}")
    })
}

fn open_layout(cpu: usize, data_dirs: Vec<PathBuf>, cores: usize) -> anyhow::Result<Layout> {
    let seeks: Vec<_> = data_dirs.iter().map(|directory| preflight::seeks(directory)).collect();
    let open = async move || {
        let layout =
            Layout::open(&directories::open(&data_dirs, "layout").await?, &Machine, cores, &seeks).await?;
        data_dirs.iter().try_for_each(|directory| backup::adopt(directory))?;
        Ok(layout)
    };
    cores::start(cpu, open).context("cannot start a core")?.join()?
}

fn banner(
    config: &Config,
    cpus: &Cpus,
    data_dirs: &[PathBuf],
    [names, broker, grpc]: [SocketAddr; 3],
    advertised: Advertised,
) -> String {
    let durability = match config.flush {
        Flush::Sync => "sync: a send is acknowledged once the disk has made it durable",
        Flush::Async => "async: a power cut can lose the last 500 ms of acknowledged sends",
    };
    let advertised =
        advertised.ip.map(|ip| format!("advertised   {}\n", SocketAddr::new(ip, advertised.port)));
    let size = config.retention.size.map(|size| format!(", up to {}", ByteSize(size))).unwrap_or_default();
    format!(
        "pintle {} as {} in {}\nname server  {names}\nbroker       {broker}\ngrpc         {grpc}\n{}\
         cpus         {cpus}\nmemory       up to {}\n{}retention    {}{size}\nflush        {durability}\nready\n",
        env!("CARGO_PKG_VERSION"),
        config.broker_name,
        config.cluster_name,
        advertised.unwrap_or_default(),
        ByteSize(config.memory as u64),
        data_dirs
            .iter()
            .map(|directory| format!("data         {}\n", directory.display()))
            .collect::<String>(),
        humantime::format_duration(Duration::from_millis(config.retention.age)),
    )
}

/// The duties of the first core.
struct Front {
    banner: String,
    backups: Option<control::Backups>,
    /// The address that other name servers are given.
    registered: SocketAddr,
    stop_wanted: oneshot::Receiver<oneshot::Sender<()>>,
}

struct Core {
    config: Config,
    data_dirs: Vec<PathBuf>,
    layout: Layout,
    address: Address<Mail>,
    reception: Reception,
    /// Of remoting and of gRPC. The first core has them all.
    ports: [Vec<Port>; 2],
    tls: TlsAcceptor,
    visitors: Arc<Mutex<Visitors>>,
    name_servers: NameServers,
    front: Option<Front>,
}

impl Core {
    /// Returns only if the core cannot start. Otherwise it ends with the process.
    async fn run(self, cpu: usize) -> anyhow::Result<()> {
        let roots = directories::open(&self.data_dirs, &format!("cpu-{cpu}")).await?;
        let broker =
            Broker::start(self.config, Rc::new(Machine), roots, self.layout, self.address, |error| {
                fail(error)
            })
            .await?;
        let [remoting_ports, grpc_ports] = self.ports;
        self.reception.start(
            &broker,
            vec![
                (Box::new(remoting::Server::new(self.visitors, self.name_servers.clone())), remoting_ports),
                (Box::new(grpc::Server::new(self.tls)), grpc_ports),
            ],
        );
        if let Some(Front { banner, backups, registered, stop_wanted }) = self.front {
            backups.into_iter().for_each(|backups| broker.spawn(backups.serve(broker.clone())));
            // A broker whose output nobody reads should still serve.
            let _ = io::stdout().write_all(banner.as_bytes());
            let registering =
                async { match self.name_servers.register_forever(&broker, registered, 0).await {} };
            let stopped = stop_wanted.or(registering).await?;
            broker.stop().await;
            let _ = stopped.send(());
        }
        std::future::pending().await
    }
}
