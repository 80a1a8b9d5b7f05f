//! `pintle serve`: checks the host, starts a broker on each core, and stops them on a signal.

use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use bytesize::ByteSize;
use futures_channel::oneshot;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::settings::Settings;
use crate::broker::{Broker, Config, Mail};
use crate::remoting::server::{Advertised, Server};
use crate::runtime::cores::{self, Cpus};
use crate::runtime::mailbox::{self, Address};
use crate::runtime::net::Port;
use crate::runtime::preflight::{self, Unfit};
use crate::runtime::{DirectDisk, Machine};
use crate::store::{Flush, Folder, Lock, Manifest};

/// Lets the last acknowledgements cross cores and leave their sockets.
const FAREWELL: Duration = Duration::from_millis(50);

pub fn run(settings: Settings) -> anyhow::Result<()> {
    let cpus = settings.cpus.clone().unwrap_or_else(Cpus::allowed);
    let cores = cpus.as_slice().len();
    let config = Config {
        cluster_name: settings.cluster_name.clone(),
        broker_name: settings.broker_name.clone(),
        auto_create_topics: settings.auto_create_topics,
        flush: settings.flush,
        memory: settings
            .memory
            .map_or_else(|| preflight::total_memory().map(|all| all / 4), |size| Ok(size.0))?
            as usize,
    };
    config.check(cores)?;
    preflight::check_kernel()?;
    let (data_dir, _lock) = claim_directory(&settings.data_dir)?;
    let name_server =
        listen(SocketAddr::new(settings.bind, settings.name_server_port), "--name-server-port")?;
    let broker = listen(SocketAddr::new(settings.bind, settings.broker_port), "--broker-port")?;
    let (ip, port) = settings.advertise.unzip();
    let advertised = Advertised { ip, port: port.flatten().unwrap_or(broker.address()?.port()) };
    let banner = banner(&config, &cpus, &data_dir, [name_server.address()?, broker.address()?], advertised);

    let manifest = open_manifest(cpus.as_slice()[0], data_dir.clone(), cores)?;
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    let (stop, stop_wanted) = oneshot::channel();
    let mut front = Some(Front { ports: vec![name_server, broker], banner, stop_wanted });
    let mut threads = Vec::new();
    for ((&cpu, address), server) in
        cpus.as_slice().iter().zip(mailbox::network(cores)).zip(Server::for_cores(cores, advertised))
    {
        let core = Core {
            config: config.clone(),
            data_dir: data_dir.clone(),
            manifest,
            address,
            server,
            front: front.take(),
        };
        threads.push(cores::start(cpu, move || async move {
            core.run(cpu).await.unwrap_or_else(|error| fail(error))
        })?);
    }

    signals.forever().next();
    // From here on, a second signal ends the process at once. The log survives that too.
    for signal in [SIGTERM, SIGINT] {
        signal_hook::flag::register_conditional_default(signal, std::sync::Arc::new(true.into()))?;
    }
    let (stopped, has_stopped) = oneshot::channel();
    stop.send(stopped).map_err(|_| anyhow!("the first core is gone"))?;
    futures_lite::future::block_on(has_stopped)?;
    std::thread::sleep(FAREWELL);
    tracing::info!("stopped cleanly");
    Ok(())
}

/// Stops the process at once, so that nothing further is acknowledged.
fn fail(error: impl Into<anyhow::Error>) -> ! {
    super::report(error);
    std::process::exit(1)
}

fn claim_directory(directory: &Path) -> anyhow::Result<(PathBuf, Lock)> {
    let create = || -> io::Result<PathBuf> {
        let created =
            directory.ancestors().take_while(|path| !path.as_os_str().is_empty() && !path.exists()).count();
        std::fs::create_dir_all(directory)?;
        let directory = directory.canonicalize()?;
        // A new directory survives a power cut only once its parent is flushed.
        for parent in directory.ancestors().skip(1).take(created) {
            std::fs::File::open(parent)?.sync_all()?;
        }
        Ok(directory)
    };
    let directory = create().map_err(|error| Unfit::Unwritable(directory.into(), error))?;
    let lock = Lock::take(&directory)?;
    preflight::check_directory(&directory)?;
    Ok((directory, lock))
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

async fn open_folder(data_dir: &Path, cpu: usize) -> anyhow::Result<Folder> {
    let disk = DirectDisk::new(&data_dir.join(format!("cpu-{cpu}.tmp"))).await;
    Ok(Folder::new(Rc::new(disk.map_err(|error| Unfit::Unwritable(data_dir.into(), error))?), data_dir))
}

fn open_manifest(cpu: usize, data_dir: PathBuf, shards: usize) -> anyhow::Result<Manifest> {
    let open = async move || Ok(Manifest::open(&open_folder(&data_dir, cpu).await?, &Machine, shards).await?);
    cores::start(cpu, open).context("cannot start a core")?.join()?
}

fn banner(
    config: &Config,
    cpus: &Cpus,
    data_dir: &Path,
    [names, broker]: [SocketAddr; 2],
    advertised: Advertised,
) -> String {
    let durability = match config.flush {
        Flush::Sync => "sync: a send is acknowledged once the disk has made it durable",
        Flush::Async => "async: a power cut can lose the last 500 ms of acknowledged sends",
    };
    let advertised =
        advertised.ip.map(|ip| format!("advertised   {}\n", SocketAddr::new(ip, advertised.port)));
    format!(
        "pintle {} as {} in {}\nname server  {names}\nbroker       {broker}\n{}cpus         {cpus}\n\
         memory       up to {}\ndata         {}\nflush        {durability}\nready\n",
        env!("CARGO_PKG_VERSION"),
        config.broker_name,
        config.cluster_name,
        advertised.unwrap_or_default(),
        ByteSize(config.memory as u64),
        data_dir.display(),
    )
}

/// The duties of the first core.
struct Front {
    ports: Vec<Port>,
    banner: String,
    stop_wanted: oneshot::Receiver<oneshot::Sender<()>>,
}

struct Core {
    config: Config,
    data_dir: PathBuf,
    manifest: Manifest,
    address: Address<Mail>,
    server: Server,
    front: Option<Front>,
}

impl Core {
    /// Returns only if the core cannot start. Otherwise it ends with the process.
    async fn run(self, cpu: usize) -> anyhow::Result<()> {
        let root = open_folder(&self.data_dir, cpu).await?;
        let broker =
            Broker::start(self.config, Rc::new(Machine), root, self.manifest, self.address, |error| {
                fail(error)
            })
            .await?;
        if let Some(Front { ports, banner, stop_wanted }) = self.front {
            self.server.start(&broker, ports);
            // A broker whose output nobody reads should still serve.
            let _ = io::stdout().write_all(banner.as_bytes());
            let stopped = stop_wanted.await?;
            broker.stop().await;
            let _ = stopped.send(());
        } else {
            self.server.start(&broker, Vec::new());
        }
        std::future::pending().await
    }
}
