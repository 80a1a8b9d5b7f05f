//! Users, rights, quotas and TLS, against the real binary.

#[path = "../common/mod.rs"]
mod common;
mod quotas;
mod rights;
mod tls;
mod users;

use std::fs::File;
use std::process::Command;

use common::client::Request;
use common::grpc::Grpc;
use common::{Broker, Client, output_of, pintle, scratch, serve};
use tempfile::TempDir;

/// Every user has it.
const SECRET: &str = "open sesame";

/// A broker with the user `admin`, and the topics `open` and `closed`.
struct Guarded {
    broker: Broker,
    files: TempDir,
}

impl Guarded {
    fn start(flags: &[&str]) -> Self {
        let files = scratch();
        std::fs::write(files.path().join("secret"), format!("\u{feff} {SECRET}\r\n\r\n")).unwrap();
        let guarded = Self::start_in(files, flags);
        ["open", "closed"].iter().for_each(|topic| _ = guarded.client("admin").ok(&Request::topic(topic, 1)));
        guarded
    }

    fn start_in(files: TempDir, flags: &[&str]) -> Self {
        let log = File::options().create(true).append(true).open(files.path().join("log")).unwrap();
        let mut command = serve(&files.path().join("data"));
        command.current_dir(files.path()).args(["--admin-secret-file", "secret"]).args(flags).stderr(log);
        Self { broker: Broker::run(&mut command), files }
    }

    fn restart(self) -> Self {
        self.broker.kill();
        Self::start_in(self.files, &[])
    }

    fn command(&self, words: &str) -> Command {
        let mut command = pintle();
        command.current_dir(self.files.path()).env("PINTLE_SECRET_FILE", "secret");
        command.env("PINTLE_NAME_SERVER", self.broker.name_server.to_string()).args(words.split(' '));
        command
    }

    #[track_caller]
    fn run(&self, words: &str) -> String {
        output_of(&mut self.command(words))
    }

    #[track_caller]
    fn user(&self, name: &str, rights: &str) -> Client {
        self.run(&format!("user create {name} --new-secret-file secret {rights}"));
        self.client(name)
    }

    fn client(&self, name: &str) -> Client {
        self.broker.client().signing_as(name, SECRET)
    }

    fn grpc(&self, name: &str) -> Grpc {
        Grpc::connect(self.broker.grpc).signing_as(name, SECRET)
    }

    fn log(&self) -> String {
        std::fs::read_to_string(self.files.path().join("log")).unwrap()
    }
}
