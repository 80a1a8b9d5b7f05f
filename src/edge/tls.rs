//! The certificate that TLS clients are shown.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, ensure};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

#[expect(deprecated, reason = "it lacks post-quantum key exchange, but builds in a fraction of the time")]
pub fn cryptography() -> Arc<CryptoProvider> {
    Arc::new(ring::default_provider())
}

/// `files` are a certificate chain and its key. Without them a certificate is made for this run alone,
/// which hides traffic from a passive listener, and proves nothing of who the broker is.
pub fn acceptor(files: Option<(&Path, &Path)>) -> anyhow::Result<TlsAcceptor> {
    let (chain, key) = match files {
        Some((chain, key)) => read(chain, key)?,
        None => {
            let made = rcgen::generate_simple_self_signed(["localhost".to_owned()])?;
            (vec![made.cert.into()], made.signing_key.into())
        }
    };
    let builder =
        ServerConfig::builder_with_provider(cryptography()).with_safe_default_protocol_versions()?;
    let config = builder.with_no_client_auth().with_single_cert(chain, key);
    let mut config = config.context("--tls-key does not suit --tls-certificate")?;
    config.alpn_protocols = vec![b"h2".into()];
    Ok(Arc::new(config).into())
}

fn read(chain: &Path, key: &Path) -> anyhow::Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
    let text = |path: &Path| {
        let text =
            std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        anyhow::Ok(text.trim_start_matches('\u{feff}').to_owned())
    };
    let certificates = CertificateDer::pem_slice_iter(text(chain)?.as_bytes()).collect::<Result<Vec<_>, _>>();
    let certificates = certificates.with_context(|| format!("{} is not sound PEM", chain.display()))?;
    ensure!(!certificates.is_empty(), "{} holds no PEM certificate", chain.display());
    let private_key = PrivateKeyDer::from_pem_slice(text(key)?.as_bytes());
    Ok((
        certificates,
        private_key.with_context(|| format!("{} holds no unencrypted PEM key", key.display()))?,
    ))
}
