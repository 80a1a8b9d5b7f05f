//! Who one of our own clients is to a broker, and which brokers it trusts.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use tokio_rustls::rustls::ClientConfig;
use tokio_rustls::rustls::pki_types::ServerName;

use super::tls::HANDSHAKE_PATIENCE;
use crate::broker::Secret;
use crate::runtime::net::Stream;
use crate::runtime::{Machine, within};

#[derive(Clone, Debug, Default)]
pub struct Passport {
    pub user: Option<(String, Secret)>,
    pub tls: Option<Arc<ClientConfig>>,
    /// What a broker's certificate must name, if not the address that is dialled.
    pub tls_name: Option<ServerName<'static>>,
}

impl Passport {
    pub async fn connect(&self, server: SocketAddr, protocol: Option<&[u8]>) -> io::Result<Stream> {
        let stream = Stream::connect(server).await?;
        if let Some(config) = &self.tls {
            let (mut config, name) = (ClientConfig::clone(config), self.tls_name.clone());
            config.alpn_protocols.extend(protocol.map(Vec::from));
            let handshake = stream.begin_tls(config.into(), name.unwrap_or(server.ip().into()));
            within(&Machine, HANDSHAKE_PATIENCE, handshake).await??;
        }
        Ok(stream)
    }
}
