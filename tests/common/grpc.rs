//! A blocking gRPC client that can also say what no stock client would.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use h2::SendStream;
use h2::client::ResponseFuture;
use pintle::grpc::codes::{method, status};
use pintle::grpc::framing::{Splitter, decode, framed};
use pintle::grpc::messages::*;
use tokio::runtime::Runtime;

/// Turns a hang into a failure.
const PATIENCE: Duration = Duration::from_secs(60);

/// It reads and writes only while it is waiting for something.
pub struct Grpc {
    runtime: Runtime,
    sender: h2::client::SendRequest<Bytes>,
    pub headers: Vec<(&'static str, String)>,
}

pub struct Ending {
    pub messages: Vec<Bytes>,
    pub grpc_status: String,
}

impl Ending {
    pub fn status(&self) -> Status {
        decode::<Outcome>(self.messages[0].clone()).unwrap().status
    }

    pub fn received(&self) -> Vec<Message> {
        self.messages
            .iter()
            .filter_map(|bytes| decode::<ReceiveResponse>(bytes.clone()).unwrap().message)
            .collect()
    }
}

impl Grpc {
    pub fn connect(address: SocketAddr) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let sender = runtime.block_on(async {
            let socket = tokio::net::TcpStream::connect(address).await.unwrap();
            socket.set_nodelay(true).unwrap();
            let (sender, connection) = h2::client::Builder::new()
                .initial_connection_window_size(16 << 20)
                .handshake(socket)
                .await
                .unwrap();
            tokio::spawn(connection);
            sender
        });
        Self { runtime, sender, headers: vec![("x-mq-client-id", "tester".into())] }
    }

    pub fn signing_as(mut self, name: &str, secret: &str) -> Self {
        let (time, fields) = ("20270101T000000Z", "SignedHeaders=x-mq-date-time, Signature");
        let signature = const_hex::encode_upper(super::hmac(secret, time.as_bytes()));
        let authorization = format!("MQv2-HMAC-SHA1 Credential={name}, {fields}={signature}");
        self.headers.extend([("x-mq-date-time", time.into()), ("authorization", authorization)]);
        self
    }

    pub fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(async { tokio::time::timeout(PATIENCE, work).await.unwrap() })
    }

    /// Lets what has been written go out.
    pub fn idle(&self, millis: u64) {
        self.wait(async { tokio::time::sleep(Duration::from_millis(millis)).await });
    }

    pub fn try_open(&self, path: &str) -> Result<(ResponseFuture, SendStream<Bytes>), h2::Error> {
        let request =
            http::Request::post(format!("http://broker{path}")).header("content-type", "application/grpc");
        let request =
            self.headers.iter().fold(request, |request, (name, value)| request.header(*name, value));
        self.sender.clone().send_request(request.body(()).unwrap(), false)
    }

    pub fn start_raw(&self, path: &str, bytes: Vec<u8>) -> ResponseFuture {
        let (response, mut body) = self.try_open(path).unwrap();
        body.send_data(bytes.into(), true).unwrap();
        response
    }

    pub fn start(&self, path: &str, request: &impl prost::Message) -> ResponseFuture {
        self.start_raw(path, framed(request))
    }

    pub fn try_finish(&self, response: ResponseFuture) -> Result<Ending, h2::Error> {
        self.wait(async {
            let (mut body, mut splitter, mut messages) =
                (response.await?.into_body(), Splitter::default(), Vec::new());
            while let Some(data) = body.data().await.transpose()? {
                body.flow_control().release_capacity(data.len())?;
                splitter.feed(data);
                messages.extend(std::iter::from_fn(|| splitter.next_message().unwrap()));
            }
            Ok(Ending {
                messages,
                grpc_status: body.trailers().await?.unwrap()["grpc-status"].to_str().unwrap().into(),
            })
        })
    }

    pub fn finish(&self, response: ResponseFuture) -> Ending {
        self.try_finish(response).unwrap()
    }

    pub fn status(&self, path: &str, request: &impl prost::Message) -> Status {
        self.finish(self.start(path, request)).status()
    }

    pub fn ok<Response: prost::Message + Default>(
        &self,
        path: &str,
        request: &impl prost::Message,
    ) -> Response {
        let ending = self.finish(self.start(path, request));
        assert_eq!(ending.status().code, status::OK, "{}", ending.status().message);
        decode(ending.messages[0].clone()).unwrap()
    }

    pub fn send(&self, message: Message) -> SendResult {
        self.ok::<SendResponse>(method::SEND, &sending(message)).entries.remove(0)
    }

    pub fn receive(&self, request: &ReceiveRequest) -> Vec<Message> {
        self.finish(self.start(method::RECEIVE, request)).received()
    }
}

pub fn message(topic: &str, body: impl Into<Bytes>) -> Message {
    let system =
        SystemProperties { message_id: format!("{:X}", fastrand::u128(..)), ..SystemProperties::default() };
    Message { topic: Resource::named(topic), user_properties: Vec::new(), system, body: body.into() }
}

pub fn sending(message: Message) -> SendRequest {
    SendRequest { messages: vec![message] }
}

/// For a minute, waiting for up to `poll_millis`.
pub fn receiving(group: &str, topic: &str, poll_millis: u64) -> ReceiveRequest {
    ReceiveRequest {
        group: Resource::named(group),
        queue: MessageQueue { topic: Resource::named(topic), ..MessageQueue::default() },
        batch_size: 32,
        invisible: Some(Time::of(60_000)),
        poll_time: Some(Time::of(poll_millis)),
        ..ReceiveRequest::default()
    }
}
