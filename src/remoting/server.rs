//! Accepting connections, and dealing each to the core that has the fewest.

use std::cell::RefCell;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use super::connection::Connection;
use crate::broker::Broker;
use crate::runtime::mailbox::{self, Address, Outbox};
use crate::runtime::net::{Accepted, Port};

const READ_BUFFER: usize = 256 << 10;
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
    advertised: Advertised,
}

impl Server {
    pub fn for_cores(cores: usize, advertised: Advertised) -> impl Iterator<Item = Self> {
        let connections: Arc<[_]> = (0..cores).map(|_| AtomicUsize::new(0)).collect();
        let addresses = mailbox::network(cores).into_iter();
        addresses.map(move |address| Self { address, connections: connections.clone(), advertised })
    }

    /// Serves the connections that are dealt to this core, and deals out those of `ports`.
    pub fn start(self, broker: &Rc<Broker>, ports: Vec<Port>) {
        let (outbox, inbox) = self.address.open();
        let read_buffer = RefCell::new(vec![0; READ_BUFFER].into());
        let (broker, connections, advertised) = (broker.clone(), self.connections, self.advertised);
        let core = Rc::new(Core { broker: broker.clone(), outbox, connections, advertised, read_buffer });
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
    advertised: Advertised,
    read_buffer: RefCell<Box<[u8]>>,
}

impl Core {
    async fn accept(self: Rc<Self>, port: Port) {
        let listener = port.listen_here();
        loop {
            match listener.accept().await {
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
            Connection::new(self.broker.clone(), stream, address).serve(&self.read_buffer).await;
        }
        self.connections[self.outbox.core()].fetch_sub(1, Ordering::Relaxed);
    }
}
