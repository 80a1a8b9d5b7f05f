//! TLS on every port: optional, required and mutual, and certificates that change.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use pintle::grpc::codes::method;
use pintle::remoting::codec::codes::response;
use tokio_rustls::rustls::{ClientConnection, StreamOwned};

use crate::common::client::Request;
use crate::common::grpc::{Grpc, message, sending};
use crate::common::{Broker, eventually, failure_of, output_of, pintle, scratch, serve};

/// Writes `name.crt`, `name.key`, and both as `name.pem`, as Windows would save them.
fn issue(directory: &Path, name: &str) {
    let made = rcgen::generate_simple_self_signed(["mq.example".into(), "127.0.0.1".into()]).unwrap();
    let pem = |label, der: &[u8]| {
        format!("-----BEGIN {label}-----\r\n{}\r\n-----END {label}-----\r\n\r\n", BASE64_STANDARD.encode(der))
    };
    let (certificate, key) =
        (pem("CERTIFICATE", made.cert.der()), pem("PRIVATE KEY", &made.signing_key.serialize_der()));
    for (extension, text) in [("pem", format!("{certificate}{key}")), ("crt", certificate), ("key", key)] {
        std::fs::write(directory.join(format!("{name}.{extension}")), format!("\u{feff}{text}")).unwrap();
    }
}

fn serving(directory: &Path, flags: &str) -> Command {
    let mut command = serve(&directory.join("data"));
    command.current_dir(directory).args(flags.split(' '));
    command
}

fn command(directory: &Path, broker: &Broker, words: &str) -> Command {
    let mut command = pintle();
    command.current_dir(directory).args(words.split(' ')).args(["-n", &broker.name_server.to_string()]);
    command
}

fn shake_hands(address: SocketAddr, ca: &Path) -> StreamOwned<ClientConnection, TcpStream> {
    let mut config = pintle::edge::tls::client_config(ca, None).unwrap();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let connection = ClientConnection::new(Arc::new(config), "mq.example".try_into().unwrap()).unwrap();
    let mut stream = StreamOwned::new(connection, TcpStream::connect(address).unwrap());
    stream.conn.complete_io(&mut stream.sock).unwrap();
    stream
}

#[test]
fn a_bad_certificate_is_named() {
    let files = scratch();
    ["one", "other"].iter().for_each(|name| issue(files.path(), name));
    for (flags, cause) in [
        ("--tls-certificate one.key --tls-key one.key", "no PEM certificate"),
        ("--tls-certificate one.crt --tls-key one.crt", "no unencrypted PEM key"),
        ("--tls-certificate one.crt --tls-key other.key", "does not suit"),
        ("--tls-certificate one.crt", "give both"),
        ("--tls-client-ca absent", "cannot read absent"),
    ] {
        let said = failure_of(&mut serving(files.path(), flags));
        assert!(said.contains(cause), "{said}");
    }
}

#[test]
fn where_tls_is_required_every_port_speaks_it_and_says_so_to_those_who_do_not() {
    let files = scratch();
    issue(files.path(), "broker");
    let broker = Broker::run(&mut serving(
        files.path(),
        "--tls Required --tls-certificate broker.crt --tls-key broker.key",
    ));
    assert!(
        broker
            .client()
            .expect(response::UNAVAILABLE, &Request::topic("T", 1))
            .remark()
            .contains("requires TLS")
    );
    assert!(
        Grpc::connect(broker.grpc)
            .status(method::SEND, &sending(message("T", "x")))
            .message
            .contains("requires TLS")
    );
    assert_eq!(["GET /metrics", "GET /healthz"].map(|it| broker.http(it, "localhost").0), [503, 200]);

    // Large messages fill the socket, so that writes wait in the middle of a record.
    let grpc = format!("--count 300 --protocol grpc --endpoint {}", broker.grpc);
    for load in ["--count 3000", "--drain 40 --size 2MiB --window 4", &grpc] {
        output_of(&mut command(files.path(), &broker, &format!("bench --tls-ca broker.crt {load}")));
    }
    let said = failure_of(&mut command(
        files.path(),
        &broker,
        "status --tls-ca broker.crt --tls-name other.example",
    ));
    assert!(said.contains("not valid for name"), "{said}");
    let ca = files.path().join("broker.crt");
    assert_eq!(shake_hands(broker.grpc, &ca).conn.alpn_protocol(), Some(&b"h2"[..]));
    let (mut https, mut status) = (shake_hands(broker.http, &ca), [0; 12]);
    https.write_all(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n").unwrap();
    https.read_exact(&mut status).unwrap();
    assert_eq!(&status, b"HTTP/1.1 200");
}

#[test]
fn mutual_tls_lets_in_only_known_clients_and_all_files_are_read_again_when_they_change() {
    let files = scratch();
    ["broker", "client", "next"].iter().for_each(|name| issue(files.path(), name));
    let copy = |from: &str, to: &str| std::fs::copy(files.path().join(from), files.path().join(to)).unwrap();
    copy("broker.crt", "first.crt");
    copy("client.crt", "ca.crt");
    let broker = Broker::run(&mut serving(
        files.path(),
        "--tls-certificate broker.crt --tls-key broker.key --tls-client-ca ca.crt",
    ));
    let gets_in = |flags: &str| {
        command(files.path(), &broker, &format!("status{flags}")).output().unwrap().status.success()
    };
    let first = " --tls-ca first.crt --tls-identity client.pem";
    assert_eq!(
        ["", " --tls-ca first.crt", " --tls-ca first.crt --tls-identity next.pem", first].map(gets_in),
        [false, false, false, true]
    );

    // Halfway through a renewal, the key does not suit the certificate.
    copy("next.crt", "broker.crt");
    std::thread::sleep(std::time::Duration::from_millis(1100));
    assert!(gets_in(first));
    copy("next.key", "broker.key");
    copy("next.crt", "ca.crt");
    eventually(true, || gets_in(" --tls-ca next.crt --tls-identity next.pem"));
    assert!(!gets_in(" --tls-ca next.crt --tls-identity client.pem"));
}
