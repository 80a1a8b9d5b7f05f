//! The settings that say who may connect, and what follows from them.

use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::ensure;

use super::identity::read_secret;
use crate::broker::Admittance;
use crate::edge::tls::{Files, Tls};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum TlsMode {
    /// Each client chooses, on every port
    Optional,
    /// Refuse clients that do not speak it
    Required,
}

#[derive(clap::Args, Debug)]
#[command(next_help_heading = "Security")]
pub struct Security {
    /// A file with the secret of the user admin, who can make the others. With any user, requests must be signed
    #[arg(long, value_name = "FILE")]
    admin_secret_file: Option<PathBuf>,

    /// Let unsigned requests publish and subscribe, and do anything while there is no user
    #[arg(long, value_name = "BOOL", default_value = "false", num_args = 0..=1, default_missing_value = "true")]
    #[arg(action = clap::ArgAction::Set, value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    allow_anonymous: bool,

    /// Whether clients must use TLS
    #[arg(long, value_name = "MODE", default_value = "optional", ignore_case = true)]
    tls: TlsMode,

    /// A PEM certificate chain, which is read again when it changes [default: a self-signed one, made at each start]
    #[arg(long, value_name = "FILE")]
    tls_certificate: Option<PathBuf>,

    /// The PEM key of that certificate
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// Require TLS, and of each client a certificate that one in this PEM file has signed
    #[arg(long, value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,
}

impl Security {
    pub fn admittance(&self, bind: IpAddr) -> anyhow::Result<Admittance> {
        ensure!(
            bind.is_loopback() || self.admin_secret_file.is_some() || self.allow_anonymous,
            "a broker that listens on {bind} needs a user: make a secret with `openssl rand -hex 20 > admin.secret` \
             and give --admin-secret-file admin.secret, or else let anybody in with --allow-anonymous"
        );
        let admin_secret = self.admin_secret_file.as_deref().map(read_secret).transpose()?;
        Ok(Admittance { admin_secret, allows_anonymous: self.allow_anonymous })
    }

    pub fn tls(&self) -> anyhow::Result<Tls> {
        let Self { tls_certificate: chain, tls_key: key, tls_client_ca: client_ca, .. } = self;
        ensure!(chain.is_some() == key.is_some(), "give both --tls-certificate and --tls-key, or neither");
        let files = Files { identity: chain.clone().zip(key.clone()), client_ca: client_ca.clone() };
        Tls::new(files, self.tls == TlsMode::Required)
    }
}
