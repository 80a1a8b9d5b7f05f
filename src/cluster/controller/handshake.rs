//! How a connection between two nodes begins. Each proves that it has the cluster's key, without showing it.

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use ring::hmac;
use ring::rand::{SystemRandom, generate};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use super::{Arrival, Core, PATIENCE, patiently};
use crate::cluster::charter::{NodeId, Rejection};
use crate::cluster::{Purpose, wire};
use crate::store::envelope::FORMAT_VERSION;

const MAGIC: [u8; 8] = *b"PNTLnode";
/// Of what nodes say to each other after the greeting, which never changes.
const PROTOCOL_VERSION: u32 = 1;
const MAX_MESSAGE: usize = 1024;
const MAX_HANDSHAKES: usize = 256;
const MIN_KEY: usize = 16;

pub struct Key(hmac::Key);

impl Key {
    /// Without a file, anyone who can reach the port has the key.
    pub fn read(file: Option<&Path>) -> anyhow::Result<Self> {
        let Some(path) = file else { return Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, &[]))) };
        let bytes = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let key = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        ensure!(
            key.len() >= MIN_KEY,
            "{} must hold at least {MIN_KEY} bytes; make it with `openssl rand -hex 32`",
            path.display()
        );
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, key)))
    }
}

#[derive(Serialize, Deserialize)]
struct Greeting {
    magic: [u8; 8],
    /// Of the protocol, and of the storage format.
    versions: (u32, u32),
    nonce: [u8; 16],
}

#[derive(Serialize, Deserialize)]
struct Hello {
    cluster_name: String,
    caller: Identity,
    /// Any, for a node that looks for the cluster.
    callee: Option<NodeId>,
    purpose: Purpose,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Identity {
    pub node: NodeId,
    pub cluster: Option<NodeId>,
}

#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
enum Refusal {
    #[error("the two nodes have different keys; give every node the same --cluster-key-file")]
    Key,
    #[error("one node has --cluster-name {0:?}, and the other {1:?}")]
    Name(String, String),
    #[error("the two nodes belong to different clusters; to move a node, empty its --data-dir")]
    Cluster,
    #[error("the caller has been removed from the cluster")]
    Removed,
    #[error("the node at that address is not the one that was called")]
    Stranger,
}

pub async fn write(stream: &mut TcpStream, value: &impl Serialize) -> io::Result<()> {
    stream.write_all(&wire::head(value, 0)).await
}

/// Reads no further than the message, so that the rest can be left to a core.
pub async fn read<T: DeserializeOwned>(stream: &mut TcpStream, limit: usize) -> io::Result<T> {
    let mut prefix = [0; wire::PREFIX];
    stream.read_exact(&mut prefix).await?;
    let mut bytes = vec![0; wire::lengths(prefix, limit)?.0];
    stream.read_exact(&mut bytes).await?;
    wire::decode(&bytes)
}

/// One end of a handshake. What it signs is good only for this end of this connection.
struct Handshake<'a> {
    stream: &'a mut TcpStream,
    key: &'a hmac::Key,
    /// This end's, and the other's.
    nonces: [[u8; 16]; 2],
    is_caller: bool,
}

impl<'a> Handshake<'a> {
    async fn begin(stream: &'a mut TcpStream, Key(key): &'a Key, is_caller: bool) -> io::Result<Self> {
        let nonce =
            generate(&SystemRandom::new()).map_err(|_| io::Error::other("there is no randomness"))?.expose();
        let versions = (PROTOCOL_VERSION, FORMAT_VERSION);
        stream.set_nodelay(true)?;
        write(stream, &Greeting { magic: MAGIC, versions, nonce }).await?;
        let fault = match read::<Greeting>(stream, MAX_MESSAGE).await {
            Ok(other) if (other.magic, other.versions) == (MAGIC, versions) => {
                return Ok(Self { stream, key, nonces: [nonce, other.nonce], is_caller });
            }
            Ok(Greeting { magic: MAGIC, versions: (protocol, format), .. }) => format!(
                "it has cluster protocol {protocol} and storage format {format}, and this node has \
                 {PROTOCOL_VERSION} and {FORMAT_VERSION}"
            ),
            Err(error) if error.kind() != io::ErrorKind::Other => return Err(error),
            _ => "it does not speak as the --cluster-port of a pintle does".into(),
        };
        Err(io::Error::new(io::ErrorKind::PermissionDenied, fault))
    }

    fn transcript(&self, is_own: bool, message: &[u8]) -> Vec<u8> {
        let (author, reader) = (&self.nonces[usize::from(!is_own)], &self.nonces[usize::from(is_own)]);
        [&[u8::from(is_own == self.is_caller)][..], author, reader, message].concat()
    }

    async fn write(&mut self, value: &(impl Serialize + Sync)) -> io::Result<()> {
        let message = postcard::to_stdvec(value).expect("messages have known lengths");
        let signature = hmac::sign(self.key, &self.transcript(true, &message));
        write(self.stream, &(message, signature.as_ref())).await
    }

    async fn read<T: DeserializeOwned>(&mut self) -> io::Result<Result<T, Refusal>> {
        let (message, signature): (Vec<u8>, Vec<u8>) = read(self.stream, MAX_MESSAGE).await?;
        match hmac::verify(self.key, &self.transcript(false, &message), &signature) {
            Ok(()) => wire::decode(&message).map(Ok),
            Err(_) => Ok(Err(Refusal::Key)),
        }
    }
}

impl Core {
    fn identity(&self) -> Identity {
        let cluster = self.papers.contents().cluster;
        Identity { node: self.papers.node(), cluster }
    }

    pub(super) async fn dial(
        &self,
        address: &str,
        callee: Option<NodeId>,
        purpose: Purpose,
    ) -> io::Result<(TcpStream, Identity)> {
        let dial = async {
            let mut stream = TcpStream::connect(address).await?;
            let mut handshake = Handshake::begin(&mut stream, &self.settings.key, true).await?;
            let cluster_name = self.settings.cluster_name.clone();
            handshake.write(&Hello { cluster_name, caller: self.identity(), callee, purpose }).await?;
            match handshake.read().await?.flatten() {
                Ok(identity) => Ok((stream, identity)),
                Err(Refusal::Removed) => (self.settings.quit)(Rejection::Removed.to_string()),
                Err(refusal @ Refusal::Stranger) => {
                    Err(io::Error::new(io::ErrorKind::ConnectionRefused, refusal))
                }
                Err(refusal) => Err(io::Error::new(io::ErrorKind::PermissionDenied, refusal)),
            }
        };
        let dialled = patiently(dial).await;
        if let Err(error) = &dialled
            && error.kind() == io::ErrorKind::PermissionDenied
        {
            self.complain(format!("cannot work with {address}: {error}"));
        }
        dialled
    }

    pub(super) async fn accept_forever(self: Arc<Self>, listener: TcpListener) {
        let handshakes = Arc::new(Semaphore::new(MAX_HANDSHAKES));
        loop {
            let turn = handshakes.clone().acquire_owned().await;
            let Ok((mut stream, peer)) = listener.accept().await else {
                tokio::time::sleep(PATIENCE / 10).await;
                continue;
            };
            let core = self.clone();
            tokio::spawn(async move {
                let welcomed = patiently(core.welcome(&mut stream)).await;
                drop(turn);
                match welcomed {
                    Ok(Hello { purpose: Purpose::Control, .. }) => core.serve_calls(stream).await,
                    Ok(Hello { purpose, caller, .. }) => {
                        let arrivals = &core.settings.arrivals[purpose.core(core.settings.arrivals.len())];
                        // A core that takes none is still recovering, and the caller will try again.
                        let _ = stream.into_std().map(|socket| {
                            arrivals.try_send(Arrival { socket, caller: caller.node, purpose })
                        });
                    }
                    Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                        core.complain(format!("refusing a connection from {}: {error}", peer.ip()))
                    }
                    Err(_) => {}
                }
            });
        }
    }

    async fn welcome(&self, stream: &mut TcpStream) -> io::Result<Hello> {
        let (mut handshake, own) =
            (Handshake::begin(stream, &self.settings.key, false).await?, self.identity());
        let judged = handshake.read::<Hello>().await?.and_then(|hello| match hello {
            Hello { cluster_name, .. } if cluster_name != self.settings.cluster_name => {
                Err(Refusal::Name(cluster_name, self.settings.cluster_name.clone()))
            }
            Hello { caller, .. }
                if own.cluster.zip(caller.cluster).is_some_and(|(one, other)| one != other) =>
            {
                Err(Refusal::Cluster)
            }
            Hello { caller, .. } if self.papers.charter().removed.contains(&caller.node) => {
                Err(Refusal::Removed)
            }
            Hello { callee: Some(callee), .. } if callee != own.node => Err(Refusal::Stranger),
            hello => Ok(hello),
        });
        handshake.write(&judged.as_ref().map(|_| own)).await?;
        judged.map_err(|refusal| {
            let is_routine = matches!(refusal, Refusal::Stranger);
            io::Error::new(
                if is_routine { io::ErrorKind::NotFound } else { io::ErrorKind::PermissionDenied },
                refusal,
            )
        })
    }
}
