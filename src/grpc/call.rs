//! One call: who makes it, and reading its requests within the connection's means.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_lite::FutureExt;
use h2::RecvStream;
use h2::server::SendResponse;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};
use prost::Message;

use super::codes::status;
use super::connection::Connection;
use super::dialect::Dialect;
use super::fault::Fault;
use super::framing::{self, Malformed, Splitter};
use super::guard::{Credentials, Guarded};
use super::reply::{Parcel, Reply};
use crate::broker::{Need, Refusal, check_client_id};
use crate::edge::{Hold, Line, RETRY};

pub const CLIENT_ID: HeaderName = HeaderName::from_static("x-mq-client-id");
const DATE_TIME: HeaderName = HeaderName::from_static("x-mq-date-time");
const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
/// A request that pauses for this long gives up its turn to be finished.
const TURN_PATIENCE: Duration = Duration::from_millis(200);

pub struct Caller {
    id: Option<HeaderValue>,
    pub dialect: Dialect,
    timeout: Option<HeaderValue>,
    pub credentials: Credentials,
}

impl Caller {
    pub fn id(&self) -> Result<&str, Fault> {
        let id = self.id.as_ref().and_then(|id| str::from_utf8(id.as_bytes()).ok()).unwrap_or_default();
        check_client_id(id)
            .map(|()| id)
            .map_err(|fault| Fault::new(status::CLIENT_ID_REQUIRED, format!("{CLIENT_ID}: {fault}")))
    }

    /// The check that every request passes.
    pub fn guard(&self, line: &Line, request: &impl Guarded) -> Result<(), Refusal> {
        if !line.broker.has_users() {
            return Ok(());
        }
        let checked = self.credentials.authenticate(&line.broker).and_then(|principal| {
            [Need::AnyUser].into_iter().chain(request.needs()).try_for_each(|need| principal.require(need))
        });
        checked.inspect_err(|refusal| line.note_denial(self.credentials.user(), refusal))
    }

    /// How long the client waits for the call.
    pub fn patience(&self) -> Option<Duration> {
        let (unit, count) = self.timeout.as_ref()?.as_bytes().split_last()?;
        let unit = match unit {
            b'H' => Duration::from_hours(1),
            b'M' => Duration::from_mins(1),
            b'S' => Duration::from_secs(1),
            b'm' => Duration::from_millis(1),
            b'u' => Duration::from_micros(1),
            b'n' => Duration::from_nanos(1),
            _ => return None,
        };
        Some(unit * str::from_utf8(count).ok()?.parse().ok()?)
    }
}

pub struct Call {
    pub connection: Rc<Connection>,
    pub caller: Caller,
    pub requests: Requests,
    pub reply: Reply,
}

impl Call {
    pub fn new(
        connection: Rc<Connection>,
        headers: &HeaderMap,
        body: RecvStream,
        respond: SendResponse<Parcel>,
    ) -> Self {
        let (id, timeout) = (headers.get(CLIENT_ID).cloned(), headers.get(TIMEOUT).cloned());
        let (authorization, date_time) =
            (headers.get(AUTHORIZATION).cloned(), headers.get(DATE_TIME).cloned());
        let credentials = Credentials { authorization, date_time };
        let caller = Caller { id, dialect: Dialect::of(headers), timeout, credentials };
        let (splitter, counted, owed) = Default::default();
        let requests = Requests { line: connection.line.clone(), body, splitter, counted, owed };
        Self { reply: Reply::new(connection.clone(), respond), connection, caller, requests }
    }

    pub fn admit(&self) -> Result<(), Fault> {
        self.connection.refusal.clone().map_or(Ok(()), Err)?;
        self.caller.id().map(drop)
    }

    /// The call's only request.
    pub async fn request<M: Message + Default + Guarded>(
        &mut self,
        may_linger: bool,
    ) -> Result<(M, Hold), Fault> {
        self.admit()?;
        let bytes = self.requests.next().await?.ok_or(Malformed::Cut)?;
        let hold = self.connection.line.hold(bytes.len(), may_linger)?;
        let has_ended = self.requests.body.is_end_stream() && self.requests.splitter.buffered() == 0;
        if !has_ended && self.requests.next().await?.is_some() {
            return Err(Fault::new(status::BAD_REQUEST, "this method takes one request"));
        }
        let request = framing::decode(bytes)?;
        self.caller.guard(&self.connection.line, &request)?;
        Ok((request, hold))
    }
}

pub struct Requests {
    line: Rc<Line>,
    body: RecvStream,
    splitter: Splitter,
    /// What the line knows of the bytes in the splitter.
    counted: usize,
    /// The bytes that have been read without giving the client room for more.
    owed: usize,
}

impl Requests {
    /// While memory is short, large requests are given room one at a time.
    pub async fn next(&mut self) -> Result<Option<Bytes>, Fault> {
        let (line, mut turn) = (self.line.clone(), None);
        loop {
            let (message, ration) = (self.splitter.next_message()?, &line.rations.unfinished);
            let is_held_back =
                message.is_none() && self.splitter.buffered() > Line::SMALL_REQUEST && ration.is_spent();
            if is_held_back && self.owed > 0 && turn.is_none() {
                turn = line.rations.finishing.try_lock();
            }
            if self.owed > 0 && (!is_held_back || turn.is_some()) {
                // It fails only if the call has ended.
                let _ = self.body.flow_control().release_capacity(std::mem::take(&mut self.owed));
            }
            self.recount(self.owed > 0 || message.as_ref().is_some_and(|it| it.len() > Line::SMALL_REQUEST));
            if message.is_some() {
                return Ok(message);
            } else if is_held_back && turn.is_none() && ration.used() > 2 * ration.limit {
                let remark = "more large requests are arriving than --memory allows; send fewer at once";
                return Err(Fault::new(status::TOO_MANY_REQUESTS, remark));
            }

            let patience =
                if turn.is_some() { Some(TURN_PATIENCE) } else { (self.owed > 0).then_some(RETRY) };
            let wait = async {
                match patience {
                    Some(patience) => line.broker.host.sleep(patience).await,
                    None => std::future::pending().await,
                }
                None
            };
            match async { Some(self.body.data().await) }.or(wait).await {
                Some(Some(Ok(data))) => {
                    self.owed += data.len();
                    self.splitter.feed(data);
                }
                Some(None) if self.splitter.buffered() == 0 => return Ok(None),
                Some(_) => return Err(Malformed::Cut.into()),
                None => turn = None,
            }
        }
    }

    fn recount(&mut self, is_blameless: bool) {
        let (before, now) = (self.counted, self.splitter.buffered());
        self.line.note_unfinished(|all| all + now - before, is_blameless);
        self.counted = now;
    }
}

impl Drop for Requests {
    fn drop(&mut self) {
        self.splitter = Splitter::default();
        self.recount(false);
    }
}
