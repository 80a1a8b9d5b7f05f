//! The flags with which a command proves who it is, and checks the broker.

use std::path::{Path, PathBuf};

use anyhow::Context;
use tokio_rustls::rustls::pki_types::ServerName;

use crate::broker::{ADMIN, Secret, check_user_name};
use crate::edge::{Passport, tls};

#[derive(clap::Args, Debug)]
pub struct Identity {
    /// The user, or access key, to sign as [default: admin]
    #[arg(long, help_heading = "Access", value_name = "NAME", env = "PINTLE_USER", requires = "secret_file", value_parser = user_name)]
    user: Option<String>,
    /// A file with that user's secret
    #[arg(long, help_heading = "Access", value_name = "FILE", env = "PINTLE_SECRET_FILE")]
    secret_file: Option<PathBuf>,
    /// Speak TLS, and trust the certificates that those in this PEM file have signed
    #[arg(long, help_heading = "Access", value_name = "FILE", env = "PINTLE_TLS_CA")]
    tls_ca: Option<PathBuf>,
    /// The name that a broker's certificate must have [default: its IP address]
    #[arg(long, help_heading = "Access", value_name = "NAME", env = "PINTLE_TLS_NAME", requires = "tls_ca")]
    tls_name: Option<String>,
    /// A PEM file with a certificate and its key, for a broker that asks for one
    #[arg(
        long,
        help_heading = "Access",
        value_name = "FILE",
        env = "PINTLE_TLS_IDENTITY",
        requires = "tls_ca"
    )]
    tls_identity: Option<PathBuf>,
}

impl Identity {
    pub fn passport(&self) -> anyhow::Result<Passport> {
        let secret = self.secret_file.as_deref().map(read_secret).transpose()?;
        let config = self.tls_ca.as_ref().map(|ca| tls::client_config(ca, self.tls_identity.as_deref()));
        Ok(Passport {
            user: secret.map(|secret| (self.user.as_deref().unwrap_or(ADMIN).into(), secret)),
            tls: config.transpose()?.map(Into::into),
            tls_name: self
                .tls_name
                .clone()
                .map(ServerName::try_from)
                .transpose()
                .context("bad --tls-name")?,
        })
    }
}

pub fn read_secret(path: &Path) -> anyhow::Result<Secret> {
    let secret = Secret::from(tls::read_text(path)?);
    secret.check().with_context(|| format!("cannot use {}", path.display())).map(|()| secret)
}

pub fn user_name(name: &str) -> Result<String, String> {
    check_user_name(name).map(|()| name.into()).map_err(|refusal| refusal.remark)
}
