//! Accepting connections, and dealing each to the core that has the fewest.

use std::cell::RefCell;
use std::future::poll_fn;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use async_lock::Semaphore;
use futures_util::FutureExt;
use slab::Slab;

use super::codec::codes::response;
use super::codec::{Command, FrameWriter, Framer};
use super::connection::Connection;
use super::rations::{Rations, SWEEP};
use crate::broker::Broker;
use crate::runtime::Bell;
use crate::runtime::mailbox::{self, Address, Outbox};
use crate::runtime::net::{Accepted, Port};

const READ_BUFFER: usize = 256 << 10;
/// Connections over the limit that are open at once, to be told so.
pub const MAX_TURNED_AWAY: usize = 16;
/// Accepting fails while descriptors are short, and trying again at once would only spin.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Where clients are told to find the broker.
#[derive(Clone, Copy, Debug)]
pub struct Advertised {
    /// Without one, each client is given the address that it dialled.
    pub ip: Option<IpAddr>,
    pub port: u16,
}

/// One core's part of the server, before it has started there.
pub struct Server {
    address: Address<Accepted>,
    connections: Arc<[AtomicUsize]>,
    max_connections: usize,
    advertised: Advertised,
}

impl Server {
    pub fn for_cores(
        cores: usize,
        max_connections: usize,
        advertised: Advertised,
    ) -> impl Iterator<Item = Self> {
        let connections: Arc<[_]> = (0..cores).map(|_| AtomicUsize::new(0)).collect();
        let addresses = mailbox::network(cores).into_iter();
        addresses.map(move |address| Self {
            address,
            connections: connections.clone(),
            max_connections,
            advertised,
        })
    }

    /// Serves the connections that are dealt to this core, and deals out those of `ports`.
    pub fn start(self, broker: &Rc<Broker>, ports: Vec<Port>) {
        let (outbox, inbox) = self.address.open();
        let read_buffer = RefCell::new(vec![0; READ_BUFFER].into());
        let core = Rc::new(Core {
            broker: broker.clone(),
            rations: Rc::new(Rations::new(broker.config.memory / outbox.cores())),
            outbox,
            connections: self.connections,
            max_connections: self.max_connections,
            advertised: self.advertised,
            read_buffer,
            served: RefCell::default(),
            arrived: Bell::default(),
            turning_away: Semaphore::new(MAX_TURNED_AWAY),
        });
        broker.spawn(core.clone().sweep_forever());
        for port in ports {
            broker.spawn(core.clone().accept(port));
        }
        let dealer = core.clone();
        broker.spawn(async move { dealer.outbox.run().await });
        broker
            .spawn(inbox.run(broker.host.clone(), move |accepted, _| {
                core.broker.spawn(core.clone().serve(accepted))
            }));
    }
}

struct Core {
    broker: Rc<Broker>,
    outbox: Outbox<Accepted>,
    connections: Arc<[AtomicUsize]>,
    max_connections: usize,
    advertised: Advertised,
    read_buffer: RefCell<Box<[u8]>>,
    rations: Rc<Rations>,
    served: RefCell<Slab<Rc<Connection>>>,
    arrived: Bell,
    turning_away: Semaphore,
}

impl Core {
    async fn accept(self: Rc<Self>, port: Port) {
        let listener = port.listen_here();
        loop {
            match listener.accept().await {
                Ok(accepted)
                    if self.connections.iter().map(|it| it.load(Ordering::Relaxed)).sum::<usize>()
                        >= self.max_connections =>
                {
                    self.broker.spawn(self.clone().turn_away(accepted));
                    self.broker.host.pause().await;
                }
                Ok(accepted) => {
                    let loads = self.connections.iter().enumerate();
                    let (core, load) =
                        loads.min_by_key(|(_, load)| load.load(Ordering::Relaxed)).expect("there are cores");
                    load.fetch_add(1, Ordering::Relaxed);
                    self.outbox.post(core, accepted);
                    self.broker.host.pause().await;
                }
                Err(error) => {
                    tracing::warn!("cannot accept a connection: {error}");
                    self.broker.host.sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    async fn serve(self: Rc<Self>, accepted: Accepted) {
        // This fails only if the client has left already.
        if let Ok(stream) = accepted.serve_here() {
            let address =
                SocketAddr::new(self.advertised.ip.unwrap_or(stream.local().ip()), self.advertised.port);
            let connection = Connection::new(self.broker.clone(), self.rations.clone(), stream, address);
            let slot = self.served.borrow_mut().insert(connection.clone());
            self.arrived.ring();
            connection.serve(&self.read_buffer).await;
            self.served.borrow_mut().remove(slot);
        }
        self.connections[self.outbox.core()].fetch_sub(1, Ordering::Relaxed);
    }

    /// Answers the first request with the reason, if it comes soon and few others are being told.
    async fn turn_away(self: Rc<Self>, accepted: Accepted) {
        let (Ok(stream), Some(_turn)) = (accepted.serve_here(), self.turning_away.try_acquire()) else {
            return;
        };
        let remark = format!(
            "the broker has {} connections, which is all that its limits of open files and memory allow",
            self.max_connections
        );
        tracing::warn!("refusing {}: {remark}", stream.peer());
        let refuse = async {
            let (mut framer, mut buffer, mut reply) = (Framer::default(), [0; 4096], Vec::new());
            while reply.is_empty() && framer.buffered() < READ_BUFFER {
                let len = poll_fn(|context| stream.poll_read(context, &mut buffer))
                    .await
                    .ok()
                    .filter(|&len| len > 0)?;
                let refuse = |request: Command<'_>| {
                    FrameWriter::with_remark(&mut reply, request.head.reply(response::UNAVAILABLE), &remark)
                        .finish(&[])
                };
                framer.feed(&mut buffer[..len], refuse).ok()?;
            }
            stream.write_all(&reply).await.ok()
        };
        futures_lite::future::or(refuse.map(drop), self.broker.host.sleep(2 * SWEEP)).await;
        stream.shut_down();
    }

    async fn sweep_forever(self: Rc<Self>) {
        loop {
            self.arrived.until(|| !self.served.borrow().is_empty()).await;
            self.broker.host.sleep(SWEEP).await;
            self.served.borrow().iter().for_each(|(_, connection)| connection.sweep());
        }
    }
}
