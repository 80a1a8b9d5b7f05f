//! Passing a client's calls on to the master, for a node that is not it.

use std::rc::Rc;
use std::time::Duration;

use async_lock::Mutex;
use bytes::Bytes;
use futures_lite::FutureExt;
use h2::client::{Builder, SendRequest};
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::Request;

use super::codes::transport;
use super::connection::{Connection, MAX_CALLS};
use super::reply::{Parcel, Reply};
use super::server::CALL_WINDOW;
use crate::broker::Refusal;
use crate::cluster::{Onward, Way};
use crate::runtime::net::Io;

/// How long a master that has been succeeded may take to answer.
const LAST_ANSWERS: Duration = Duration::from_secs(1);

/// The connection to the master, if there is one. The mutex keeps calls in line while it is made.
#[derive(Default)]
pub struct Relay(Mutex<Option<(Rc<Onward>, SendRequest<Bytes>)>>);

impl Connection {
    pub(super) async fn relay(self: Rc<Self>, request: Request<RecvStream>, respond: SendResponse<Parcel>) {
        self.end_sessions();
        let deadline = self.broker.host.uptime() + 3 * LAST_ANSWERS;
        let master = match self.master(deadline).await {
            Ok(Some(master)) => master,
            Ok(None) => return self.serve(request, respond).await,
            Err(refusal) => {
                return Reply::new(self.clone(), respond).fail(transport::UNAVAILABLE, &refusal.remark);
            }
        };
        let mut reply = Reply::new(self.clone(), respond);
        match self.pass(master, request, &mut reply).await {
            Ok(trailers) => reply.end(trailers),
            Err(error) => {
                reply.fail(transport::UNAVAILABLE, &format!("the master changed or failed: {error}"))
            }
        }
    }

    /// None if that is this node by now.
    async fn master(self: &Rc<Self>, deadline: Duration) -> Result<Option<SendRequest<Bytes>>, Refusal> {
        let mut upstream = self.relay.0.lock().await;
        // The task that drives a connection has the other reference, for as long as that lasts.
        upstream.take_if(|(onward, _)| !onward.is_current() || Rc::strong_count(onward) == 1);
        if upstream.is_none() && !self.broker.is_in_office() {
            if self.broker.host.uptime() > deadline - LAST_ANSWERS {
                return Err(self.line.cluster.no_master());
            }
            if let Way::Onward(onward) = self.line.way().await? {
                *upstream =
                    Some(self.connect(Rc::new(onward)).await.map_err(|_| self.line.cluster.no_master())?);
            }
        }
        Ok(upstream.as_ref().filter(|_| !self.broker.is_in_office()).map(|(_, sender)| sender.clone()))
    }

    async fn connect(&self, onward: Rc<Onward>) -> Result<(Rc<Onward>, SendRequest<Bytes>), h2::Error> {
        let (sender, connection) = Builder::new()
            .initial_window_size(CALL_WINDOW)
            .initial_connection_window_size(MAX_CALLS * CALL_WINDOW)
            .initial_max_send_streams(MAX_CALLS as usize)
            .handshake(Io(onward.socket.clone()))
            .await?;
        let (line, driven) = (self.line.clone(), onward.clone());
        self.broker.spawn(async move {
            let succeeded = async {
                driven.outdated().await;
                line.broker.host.sleep(LAST_ANSWERS).await;
            };
            async { drop(connection.await) }.or(line.closed()).or(succeeded).await;
        });
        Ok((onward, sender))
    }

    /// Returns the trailers of the master's answer.
    async fn pass(
        &self,
        master: SendRequest<Bytes>,
        request: Request<RecvStream>,
        reply: &mut Reply,
    ) -> anyhow::Result<http::HeaderMap> {
        let (_hold, (head, requests)) = (self.line.hold(0, true)?, request.into_parts());
        let (response, onward) = master.ready().await?.send_request(Request::from_parts(head, ()), false)?;
        let pass_back = async {
            let response = async { Ok(response.await?) }.or(cancellation(reply)).await?;
            let mut responses = response.into_body();
            reply.open();
            while self.line.room_to_reply().await
                && let Some(data) =
                    async { Ok(responses.data().await.transpose()?) }.or(cancellation(reply)).await?
            {
                responses.flow_control().release_capacity(data.len())?;
                reply.send(data.into());
            }
            Ok(responses.trailers().await?.unwrap_or_default())
        };
        let pass_on = async {
            // The master may have answered without reading it all.
            let _ = pass_requests(requests, onward).await;
            std::future::pending().await
        };
        pass_back.or(pass_on).await
    }
}

async fn cancellation<T>(reply: &mut Reply) -> anyhow::Result<T> {
    reply.cancelled().await;
    anyhow::bail!("the call was cancelled")
}

/// The client is given room only as the master gives it.
async fn pass_requests(mut requests: RecvStream, mut onward: SendStream<Bytes>) -> Result<(), h2::Error> {
    while let Some(mut data) = requests.data().await.transpose()? {
        while !data.is_empty() {
            onward.reserve_capacity(data.len());
            while onward.capacity() == 0 {
                std::future::poll_fn(|context| onward.poll_capacity(context))
                    .await
                    .ok_or(h2::Reason::CANCEL)??;
            }
            let part = data.split_to(onward.capacity().min(data.len()));
            requests.flow_control().release_capacity(part.len())?;
            onward.send_data(part, false)?;
        }
    }
    onward.send_data(Bytes::new(), true)
}
