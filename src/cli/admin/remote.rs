//! A broker or a name server, connected to when it is needed.

use std::time::{Duration, Instant};

use anyhow::Context;
use serde::de::DeserializeOwned;

use crate::edge::Passport;
use crate::remoting::client::{Client, json_body, successful};
use crate::remoting::codec::{Command, FrameWriter};
use crate::runtime::net::look_up;

const TIMEOUT: Duration = Duration::from_secs(30);
/// Sending back many dead letters takes as long as copying them.
const LONG_TIMEOUT: Duration = Duration::from_secs(600);
/// Servers close a connection that has been idle for twice this.
const MAX_IDLE: Duration = Duration::from_secs(60);

type Fields<'a> = &'a [(&'static str, &'a str)];

pub struct Remote {
    pub name: String,
    pub is_apache: bool,
    /// A broker has none while it is without a master.
    address: Option<String>,
    passport: Passport,
    timeout: Duration,
    connection: Option<(Client, Instant)>,
}

impl Remote {
    pub(super) fn name_server(address: String, passport: Passport) -> Self {
        let (name, address) = ("the name server".into(), Some(address));
        Self { name, is_apache: false, address, passport, timeout: TIMEOUT, connection: None }
    }

    /// A broker that this name server has named.
    pub(super) fn broker(&self, name: String, address: Option<String>, is_apache: bool) -> Self {
        Self { name, is_apache, address, passport: self.passport.clone(), timeout: TIMEOUT, connection: None }
    }

    pub(super) fn has_master(&self) -> bool {
        self.address.is_some()
    }

    /// For requests that take as long as there are messages.
    pub(super) fn patiently(&mut self) -> &mut Self {
        (self.timeout, self.connection) = (LONG_TIMEOUT, None);
        self
    }

    pub async fn client(&mut self) -> anyhow::Result<&mut Client> {
        let client = match self.connection.take() {
            Some((client, used_at)) if used_at.elapsed() < MAX_IDLE => client,
            _ => {
                let address = self.address.as_ref().context("it has no master")?;
                let found = look_up(address).await.with_context(|| format!("cannot resolve {address}"))?;
                Client::connect(found, &self.passport, self.timeout).await?
            }
        };
        Ok(&mut self.connection.insert((client, Instant::now())).0)
    }

    /// Returns the reply whatever its code.
    pub async fn call(
        &mut self,
        code: i32,
        fields: Fields<'_>,
        body: &[u8],
    ) -> anyhow::Result<Command<'static>> {
        let write = |frame: FrameWriter<'_>| {
            fields.iter().fold(frame, |frame, (name, value)| frame.field(name, value)).finish(body)
        };
        Ok(self.client().await?.call(code, write).await?)
    }

    pub async fn ask(
        &mut self,
        code: i32,
        fields: Fields<'_>,
        body: &[u8],
    ) -> anyhow::Result<Command<'static>> {
        let reply = self.call(code, fields, body).await?;
        successful(&reply)?;
        Ok(reply)
    }

    /// Gives nothing for a reply with the code `absent`.
    pub async fn ask_unless(
        &mut self,
        absent: i32,
        code: i32,
        fields: Fields<'_>,
    ) -> anyhow::Result<Option<Command<'static>>> {
        let reply = Some(self.call(code, fields, &[]).await?).filter(|reply| reply.head.code != absent);
        reply.as_ref().map(successful).transpose()?;
        Ok(reply)
    }

    pub async fn read<T: DeserializeOwned>(&mut self, code: i32) -> anyhow::Result<T> {
        Ok(json_body(&self.call(code, &[], &[]).await?)?)
    }

    pub async fn read_unless<T: DeserializeOwned>(
        &mut self,
        absent: i32,
        code: i32,
        fields: Fields<'_>,
    ) -> anyhow::Result<Option<T>> {
        Ok(self.ask_unless(absent, code, fields).await?.as_ref().map(json_body).transpose()?)
    }
}
