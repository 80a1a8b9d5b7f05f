//! The certificates that each end of TLS shows and trusts.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, ensure};
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, ServerConfig};

pub(super) const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Files {
    /// A certificate chain and its key. Without them a certificate is made for this run alone, which hides
    /// traffic from a passive listener, and proves nothing of who the broker is.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// With this, every client must show a certificate that it has signed.
    pub client_ca: Option<PathBuf>,
}

/// All cores share it, for handshakes only.
pub struct Tls {
    pub is_required: bool,
    files: Files,
    loaded: Mutex<Loaded>,
}

struct Loaded {
    config: ServerConfig,
    contents: Vec<Option<Vec<u8>>>,
    /// The uptime.
    checked_at: Duration,
}

#[expect(deprecated, reason = "it lacks post-quantum key exchange, but builds in a fraction of the time")]
pub fn cryptography() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

impl Tls {
    pub fn new(files: Files, is_required: bool) -> anyhow::Result<Self> {
        let loaded = Loaded { contents: files.contents(), config: files.load()?, checked_at: Duration::ZERO };
        Ok(Self { is_required: is_required || files.client_ca.is_some(), files, loaded: Mutex::new(loaded) })
    }

    /// With the files as they are at the uptime `now`, or as they last were sound.
    pub(super) fn config(&self, protocol: Option<&[u8]>, now: Duration) -> Arc<ServerConfig> {
        let loaded = &mut *self.loaded.lock().expect("a panic ends the process");
        if now >= loaded.checked_at + RELOAD_INTERVAL {
            let before = std::mem::replace(&mut loaded.contents, self.files.contents());
            loaded.checked_at = now;
            if before != loaded.contents {
                match self.files.load().map(|config| loaded.config = config) {
                    Ok(()) => tracing::info!("the TLS files have been read again"),
                    Err(error) => tracing::warn!("keeping the certificates that were read before: {error:#}"),
                }
            }
        }
        let mut config = loaded.config.clone();
        config.alpn_protocols.extend(protocol.map(Vec::from));
        Arc::new(config)
    }
}

impl Files {
    fn contents(&self) -> Vec<Option<Vec<u8>>> {
        let paths = self.identity.iter().flat_map(|(chain, key)| [chain, key]).chain(&self.client_ca);
        paths.map(|path| std::fs::read(path).ok()).collect()
    }

    fn load(&self) -> anyhow::Result<ServerConfig> {
        let (chain, key) = match &self.identity {
            Some((chain, key)) => (certificates(chain)?, private_key(key)?),
            None => {
                let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
                (vec![made.cert.into()], made.signing_key.into())
            }
        };
        let verifier = match &self.client_ca {
            Some(ca) => WebPkiClientVerifier::builder_with_provider(roots(ca)?, cryptography()).build()?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let builder =
            ServerConfig::builder_with_provider(cryptography()).with_safe_default_protocol_versions()?;
        let config = builder.with_client_cert_verifier(verifier).with_single_cert(chain, key);
        config.context("--tls-key does not suit --tls-certificate")
    }
}

/// `identity` has both a certificate chain and its key.
pub fn client_config(ca: &Path, identity: Option<&Path>) -> anyhow::Result<ClientConfig> {
    let builder =
        ClientConfig::builder_with_provider(cryptography()).with_safe_default_protocol_versions()?;
    let builder = builder.with_root_certificates(roots(ca)?);
    let Some(path) = identity else { return Ok(builder.with_no_client_auth()) };
    let config = builder.with_client_auth_cert(certificates(path)?, private_key(path)?);
    config.with_context(|| format!("the key in {} does not suit its certificate", path.display()))
}

/// Without the mark and the blanks that editors put around it.
pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let text = std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').trim().into())
}

fn certificates(path: &Path) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_slice_iter(read_text(path)?.as_bytes()).collect::<Result<Vec<_>, _>>();
    let all = all.with_context(|| format!("{} is not sound PEM", path.display()))?;
    ensure!(!all.is_empty(), "{} holds no PEM certificate", path.display());
    Ok(all)
}

fn private_key(path: &Path) -> anyhow::Result<PrivateKeyDer<'static>> {
    // The parser's own complaint may quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(read_text(path)?.as_bytes()).ok();
    key.with_context(|| format!("{} holds no unencrypted PEM key", path.display()))
}

fn roots(path: &Path) -> anyhow::Result<Arc<RootCertStore>> {
    let mut roots = RootCertStore::empty();
    let added = certificates(path)?.into_iter().try_for_each(|certificate| roots.add(certificate));
    added.with_context(|| format!("{} holds a certificate that cannot be read", path.display()))?;
    Ok(Arc::new(roots))
}
