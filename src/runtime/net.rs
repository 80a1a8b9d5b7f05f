//! TCP sockets.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::net::{Shutdown, SocketAddr, ToSocketAddrs};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, IntoRawFd};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures_lite::{AsyncRead, AsyncWrite};
use glommio::net::{AcceptedTcpStream, TcpListener, TcpStream};
use socket2::{Domain, SockRef, Type};

const BACKLOG: i32 = 4096;
const BIND_PATIENCE: Duration = Duration::from_secs(1);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);

/// A host's first address, IPv4 if it has one: some clients cannot read a message whose hosts are IPv6.
pub fn preferred_address(host: impl ToSocketAddrs) -> io::Result<SocketAddr> {
    let first = host.to_socket_addrs()?.min_by_key(SocketAddr::is_ipv6);
    first.ok_or_else(|| io::Error::other("the host has no address"))
}

/// Resolves `host:port` on a thread of its own, since that can block for seconds.
pub async fn look_up(host_and_port: &str) -> io::Result<SocketAddr> {
    if let Ok(address) = host_and_port.parse() {
        return Ok(address);
    }
    let (name, (answer, answered)) = (host_and_port.to_owned(), futures_channel::oneshot::channel());
    std::thread::Builder::new()
        .name("resolver".into())
        .spawn(move || answer.send(preferred_address(name)))?;
    answered.await.map_err(io::Error::other)?
}

/// Judges the form only.
pub fn is_host_and_port(text: &str) -> bool {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._-:[]%".contains(letter);
    text.rsplit_once(':').is_some_and(|(host, port)| {
        (1..=255).contains(&host.len())
            && host.chars().all(is_plain)
            && matches!(port.parse::<u16>(), Ok(1..))
    })
}

/// A listening socket that belongs to no core yet.
pub struct Port {
    socket: std::net::TcpListener,
}

impl Port {
    /// Unlike glommio's own `bind`, this fails if another process has the port.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        // The ring of a process that was just killed holds on to its socket for a moment.
        let give_up = Instant::now() + BIND_PATIENCE;
        while let Err(error) = socket.bind(&address.into()) {
            if error.kind() != io::ErrorKind::AddrInUse || Instant::now() > give_up {
                return Err(error);
            }
            std::thread::sleep(BIND_PATIENCE / 200);
        }
        socket.listen(BACKLOG)?;
        Ok(Self { socket: socket.into() })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub fn into_std(self) -> std::net::TcpListener {
        self.socket
    }

    #[allow(unsafe_code)]
    pub fn listen_here(self) -> Listener {
        // SAFETY: the descriptor is an open listening socket, and its only owner has just given it up.
        Listener(unsafe { TcpListener::from_raw_fd(self.socket.into_raw_fd()) })
    }
}

pub struct Listener(TcpListener);

impl Listener {
    pub async fn accept(&self) -> io::Result<Accepted> {
        Ok(Accepted(Origin::Listener(self.0.shared_accept().await?)))
    }
}

/// A connection that belongs to no core yet.
pub struct Accepted(Origin);

enum Origin {
    Listener(AcceptedTcpStream),
    /// With the client that it speaks for.
    Forwarder(std::net::TcpStream, SocketAddr),
}

impl Accepted {
    /// A connection on which another node passes on what `client` says.
    pub fn forwarded(socket: std::net::TcpStream, client: SocketAddr) -> Self {
        Self(Origin::Forwarder(socket, client))
    }

    pub fn is_forwarded(&self) -> bool {
        matches!(self.0, Origin::Forwarder(..))
    }

    pub fn serve_here(self) -> io::Result<Stream> {
        match self.0 {
            Origin::Listener(socket) => Stream::new(socket.bind_to_executor()),
            Origin::Forwarder(socket, peer) => Ok(Stream { peer, ..Stream::adopt(socket)? }),
        }
    }
}

/// What the nodes of a cluster need of a connection, so that a simulated one can stand in.
pub trait Socket {
    fn poll_read(&self, context: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>>;
    /// Takes as much of `slices` as it can. None of them is empty.
    fn poll_write_vectored(
        &self,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>>;
}

impl dyn Socket {
    pub async fn write_all(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            bytes = &bytes
                [poll_fn(|context| self.poll_write_vectored(context, &[IoSlice::new(bytes)])).await?..];
        }
        Ok(())
    }
}

impl Socket for Stream {
    fn poll_read(&self, context: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        self.poll_read(context, buffer)
    }

    fn poll_write_vectored(
        &self,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, slices)
    }
}

/// A connection that one task may read while another writes.
pub struct Stream {
    socket: RefCell<TcpStream>,
    peer: SocketAddr,
    local: SocketAddr,
}

impl Stream {
    pub async fn connect(address: SocketAddr) -> io::Result<Self> {
        Self::new(TcpStream::connect_timeout(address, CONNECT_TIMEOUT).await?)
    }

    /// Moves a connection that another thread has made to this core.
    #[allow(unsafe_code)]
    pub fn adopt(socket: std::net::TcpStream) -> io::Result<Self> {
        // SAFETY: the descriptor is an open connection, and its only owner has just given it up.
        Self::new(unsafe { TcpStream::from_raw_fd(socket.into_raw_fd()) })
    }

    fn new(socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        // An IPv4 client of an IPv6 socket is an IPv4 client.
        let plain = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
        let (peer, local) = (plain(socket.peer_addr()?), plain(socket.local_addr()?));
        Ok(Self { socket: RefCell::new(socket), peer, local })
    }

    pub fn peer(&self) -> SocketAddr {
        self.peer
    }

    pub fn local(&self) -> SocketAddr {
        self.local
    }

    /// The buffer is used only during the call, so all connections of a core can share one.
    pub fn poll_read(&self, context: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.socket.borrow_mut()).poll_read(context, buffer)
    }

    pub fn poll_write(&self, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.socket.borrow_mut()).poll_write(context, bytes)
    }

    /// Writes from all of `slices`, none of them empty, where glommio would take only the first.
    pub fn poll_write_vectored(
        &self,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if slices.len() > 1 {
            let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
            match self.with_socket(|socket| socket.send_vectored_with_flags(slices, flags)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                outcome => return Poll::Ready(outcome),
            }
        }
        self.poll_write(context, &slices[0])
    }

    pub async fn write_all(&self, bytes: &[u8]) -> io::Result<()> {
        <dyn Socket>::write_all(self, bytes).await
    }

    /// The bytes that have arrived and are not read yet.
    pub fn unread_len(&self) -> usize {
        self.with_socket(|socket| rustix::io::ioctl_fionread(&*socket)).unwrap_or(0) as usize
    }

    /// Ends the connection, which wakes the tasks that wait to read or write.
    pub fn shut_down(&self) {
        // It fails only if the connection has ended already.
        let _ = self.with_socket(|socket| socket.shutdown(Shutdown::Both));
    }

    #[allow(unsafe_code)]
    fn with_socket<T>(&self, call: impl FnOnce(SockRef<'_>) -> T) -> T {
        let stream = self.socket.borrow();
        // SAFETY: the stream owns the descriptor, and stays borrowed for as long as it is used.
        let descriptor = unsafe { BorrowedFd::borrow_raw(stream.as_raw_fd()) };
        call(SockRef::from(&descriptor))
    }
}
