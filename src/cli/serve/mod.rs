//! `pintle serve`: checks the host, starts a broker on each core, and stops them on a signal.

mod core;
mod membership;
pub mod plan;

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use bytesize::ByteSize;
use futures_channel::oneshot;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use self::core::{Core, Front};
use self::plan::{Plan, divide_descriptors};
use super::settings::Settings;
use super::{control, directories, fail};
use crate::broker::Config;
use crate::cluster::charter::Kind;
use crate::cluster::controller::Papers;
use crate::cluster::visitors::Visitors;
use crate::edge::{Advertised, Reception};
use crate::runtime::cores::{self, Cpus};
use crate::runtime::net::Port;
use crate::runtime::{Machine, mailbox, preflight, process};
use crate::store::offline::backup;
use crate::store::{Flush, Form, Layout};

const HTTP_PORT: u16 = 8080;
/// Lets the last acknowledgements cross cores and leave their sockets.
const FAREWELL: Duration = Duration::from_millis(50);

pub fn run(settings: Settings) -> anyhow::Result<()> {
    let Plan { cpus, place, mut config, tls } = Plan::new(&settings)?;
    let cores = cpus.as_slice().len();
    preflight::check_kernel()?;
    let (data_dirs, _locks) = directories::claim(&settings.data_dir)?;
    let name_server =
        listen(SocketAddr::new(settings.bind, settings.name_server_port), "--name-server-port")?;
    let broker = listen(SocketAddr::new(settings.bind, settings.broker_port), "--broker-port")?;
    let grpc = listen(SocketAddr::new(settings.bind, settings.grpc_port), "--grpc-port")?;
    let http = match listen(
        SocketAddr::new(settings.bind, settings.http_port.unwrap_or(HTTP_PORT)),
        "--http-port",
    ) {
        // Many applications have this port, and a broker is of use without it.
        Err(error) if settings.http_port.is_none() => {
            tracing::warn!("there is no console, and no metrics or health checks: {error}");
            None
        }
        port => Some(port?),
    };
    let (ip, port) = settings.advertise.unzip();
    let advertised = Advertised { ip, port: port.flatten().unwrap_or(broker.address()?.port()) };
    let listening = [("name server", &name_server), ("broker", &broker), ("grpc", &grpc)];
    let listening = listening.into_iter().chain(http.iter().map(|port| ("http", port)));
    let addresses = listening
        .map(|(name, port)| Ok(format!("{name:13}{}\n", port.address()?)))
        .collect::<std::io::Result<String>>()?;
    let banner = banner(
        &config,
        &cpus,
        &data_dirs,
        &addresses,
        advertised,
        place.as_ref().map(|it| &*it.member.address),
    );

    let joined = match (place, Papers::find(&data_dirs)) {
        (Some(place), _) => Some((place, Papers::open(&data_dirs)?)),
        (None, None) => None,
        (None, Some(file)) => bail!(
            "this node belongs to a cluster; give its --peers, or delete {} to run what it has as a broker of its own",
            file.display()
        ),
    };
    let form = joined
        .as_ref()
        .filter(|(place, _)| place.member.kind != Kind::Witness)
        .and_then(|(_, papers)| papers.charter().teams.get(&config.broker_name).map(|team| team.form));
    let (layout, has_records) = open_layout(&cpus, data_dirs.clone(), config.is_replica.then_some(form))?;
    let max_connections;
    (config.open_files, max_connections) = divide_descriptors(cores, layout.homes.len(), &config)?;
    let backups = control::listen(&data_dirs[0])
        .inspect_err(|error| tracing::warn!("backups cannot be taken: {error}"))
        .ok();
    let mut signals = Signals::new([SIGTERM, SIGINT])?;
    let (is_stopping, waker) = (Arc::new(AtomicBool::new(false)), signals.handle());
    let restart = {
        let is_stopping = is_stopping.clone();
        move || if is_stopping.load(Ordering::SeqCst) { std::process::exit(0) } else { waker.close() }
    };
    let memberships = joined.map(|joined| {
        membership::start(&settings, joined, (cores, has_records.then(|| layout.form())), restart)
    });
    let mut memberships = memberships.transpose()?.into_iter().flatten();
    let (stop, stop_wanted) = oneshot::channel();
    let visitors = Arc::<Mutex<Visitors>>::default();
    let registered = SocketAddr::new(advertised.ip.unwrap_or(settings.bind), advertised.port);
    let mut front = Some(Front { banner, backups, registered, stop_wanted });
    let mut ports = [vec![name_server, broker], vec![grpc], Vec::from_iter(http)];
    let mut threads = Vec::new();
    for ((&cpu, address), reception) in cpus
        .as_slice()
        .iter()
        .zip(mailbox::network(cores))
        .zip(Reception::for_cores(cores, max_connections, advertised, tls))
    {
        let core = Core {
            config: config.clone(),
            data_dirs: data_dirs.clone(),
            layout: layout.clone(),
            address,
            reception,
            ports: std::mem::take(&mut ports),
            visitors: visitors.clone(),
            name_servers: settings.name_servers.clone(),
            membership: memberships.next(),
            front: front.take(),
        };
        threads.push(cores::start(cpu, move || async move {
            core.run().await.unwrap_or_else(|error| fail(error))
        })?);
    }

    signals
        .forever()
        .next()
        .ok_or_else(process::restart)
        .context("this node must restart, and cannot do so itself")?;
    is_stopping.store(true, Ordering::SeqCst);
    // From here on, a second signal ends the process at once. The log survives that too.
    for signal in [SIGTERM, SIGINT] {
        signal_hook::flag::register_conditional_default(signal, is_stopping.clone())?;
    }
    let (stopped, has_stopped) = oneshot::channel();
    stop.send(stopped).map_err(|_| anyhow!("the first core is gone"))?;
    futures_lite::future::block_on(has_stopped)?;
    std::thread::sleep(FAREWELL);
    tracing::info!("stopped cleanly");
    Ok(())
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

/// Also says whether a replica has any records. Its form is that of its broker, if that has been founded.
fn open_layout(
    cpus: &Cpus,
    data_dirs: Vec<PathBuf>,
    replica: Option<Option<Form>>,
) -> anyhow::Result<(Layout, bool)> {
    let (cores, seeks): (_, Vec<_>) =
        (cpus.as_slice().len(), data_dirs.iter().map(|it| preflight::seeks(it)).collect());
    let open = async move || {
        let roots = directories::open(&data_dirs, "layout").await?;
        let layout = match replica {
            Some(form) => Layout::open_replica(&roots, &Machine, form, (cores, &seeks)).await?,
            None => Layout::open(&roots, &Machine, cores, &seeks).await?,
        };
        data_dirs.iter().try_for_each(|directory| backup::adopt(directory))?;
        let has_records = replica.is_some() && layout.has_records(&roots).await?;
        Ok((layout, has_records))
    };
    cores::start(cpus.as_slice()[0], open).context("cannot start a core")?.join()?
}

fn banner(
    config: &Config,
    cpus: &Cpus,
    data_dirs: &[PathBuf],
    addresses: &str,
    advertised: Advertised,
    node: Option<&str>,
) -> String {
    let durability = match config.flush {
        Flush::Sync => "sync: a send is acknowledged once the disk has made it durable",
        Flush::Async => "async: a power cut can lose the last 500 ms of acknowledged sends",
    };
    let advertised =
        advertised.ip.map(|ip| format!("advertised   {}\n", SocketAddr::new(ip, advertised.port)));
    let size = config.retention.size.map(|size| format!(", up to {}", ByteSize(size))).unwrap_or_default();
    format!(
        "pintle {} as {} in {}\n{addresses}{}{}\
         cpus         {cpus}\nmemory       up to {}\n{}retention    {}{size}\nflush        {durability}\nready\n",
        env!("CARGO_PKG_VERSION"),
        config.broker_name,
        config.cluster_name,
        node.map(|address| format!("node         {address}\n")).unwrap_or_default(),
        advertised.unwrap_or_default(),
        ByteSize(config.memory as u64),
        data_dirs
            .iter()
            .map(|directory| format!("data         {}\n", directory.display()))
            .collect::<String>(),
        humantime::format_duration(Duration::from_millis(config.retention.age)),
    )
}
