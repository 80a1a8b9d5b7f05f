//! One core's end of HTTP.

use std::convert::Infallible;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_channel::oneshot;
use futures_lite::FutureExt;
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;

use super::api::{self, Query};
use super::reply::{self, Fault, Response, respond, text};
use super::{gate, metrics};
use crate::broker::{Need, Reason};
use crate::cluster::{Onward, Way};
use crate::edge::{Line, Pipe, Protocol, ReadBuffer};
use crate::runtime::LocalFuture;
use crate::runtime::net::Io;

/// Of a request's line and headers.
const MAX_HEAD: usize = 16 << 10;
const MAX_BODY: usize = 256 << 10;
/// For the request and its reply together.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Server(ReadBuffer);

impl Default for Server {
    fn default() -> Self {
        Self(Pipe::read_buffer(MAX_HEAD))
    }
}

impl Protocol for Server {
    fn serve(&self, line: Rc<Line>) -> LocalFuture<'_, ()> {
        Box::pin(self.run(line, None))
    }

    fn turn_away<'a>(&'a self, line: Rc<Line>, remark: &'a str) -> LocalFuture<'a, ()> {
        Box::pin(self.run(line, Some(remark)))
    }
}

impl Server {
    async fn run(&self, line: Rc<Line>, refusal: Option<&str>) {
        let line = &line;
        let service = service_fn(move |request| async move {
            let answered = answer(line, request, refusal).await;
            Ok::<_, Infallible>(answered.unwrap_or_else(|Fault(status, remark)| text(status, &remark)))
        });
        let converse = async {
            let pipe = TokioIo::new(Pipe::new(line.clone(), self.0.clone()));
            // A master that is stopping waits for its clients to leave, and a scraper would never.
            let mut options = http1::Builder::new();
            options.keep_alive(false).half_close(true).max_buf_size(MAX_HEAD);
            // What is wrong with a request is told to its sender, and is nothing for the log.
            let _ = options.serve_connection(pipe, service).await;
            line.flushed().await;
        };
        converse.or(line.broker.host.sleep(PATIENCE)).await;
    }
}

/// Probes are answered even on a connection that is turned away.
async fn answer(
    line: &Rc<Line>,
    request: Request<Incoming>,
    refusal: Option<&str>,
) -> Result<Response, Fault> {
    let unavailable = |remark: &str| Fault(StatusCode::SERVICE_UNAVAILABLE, remark.into());
    match (request.uri().path(), refusal) {
        (path, None) if path.starts_with("/api/") => call(line, request).await,
        (_, None) if !matches!(*request.method(), Method::GET | Method::HEAD) => {
            let mut response = text(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD are served");
            response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("GET, HEAD"));
            Ok(response)
        }
        ("/healthz", _) => {
            line.broker.call_roll().await;
            Ok(text(StatusCode::OK, "every core answers"))
        }
        ("/readyz", _) => {
            line.cluster.readiness().map(|()| text(StatusCode::OK, "ready")).map_err(unavailable)
        }
        (_, Some(remark)) => Err(unavailable(remark)),
        ("/metrics", _) => scrape(line, request.headers()).await,
        (path, _) => reply::file(if path == "/" { "index.html" } else { path.trim_start_matches('/') })
            .ok_or_else(|| {
                Fault(StatusCode::NOT_FOUND, "there are /, /metrics, /healthz and /readyz".into())
            }),
    }
}

async fn scrape(line: &Line, headers: &HeaderMap) -> Result<Response, Fault> {
    // Elsewhere a scraper goes by the host's name, and these figures are open to its whole network anyway.
    if line.stream.local().ip().is_loopback() {
        gate::require_login_or_literal_host(line, headers)?;
    }
    match gate::log_in(line, headers) {
        Ok(principal) => principal.require(Need::Watch)?,
        Err(Fault(status, remark)) => {
            let mut response = text(status, &remark);
            response
                .headers_mut()
                .insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=pintle"));
            return Ok(response);
        }
    }
    let _turn = line.bulk_turn().await?;
    Ok(respond(StatusCode::OK, metrics::CONTENT_TYPE, metrics::gather(&line.cluster).await))
}

/// Any node takes a call for any broker, and passes it on to that one's master.
async fn call(line: &Rc<Line>, request: Request<Incoming>) -> Result<Response, Fault> {
    let (head, body) = request.into_parts();
    gate::require_own_page(&head.headers)?;
    gate::require_login_or_literal_host(line, &head.headers)?;
    let principal = gate::log_in(line, &head.headers)?;
    let query: Query =
        serde_urlencoded::from_str(head.uri.query().unwrap_or_default()).map_err(Fault::bad)?;
    let too_long =
        |_| Fault(StatusCode::PAYLOAD_TOO_LARGE, format!("a request has at most {MAX_BODY} bytes"));
    let (body, _hold) =
        (Limited::new(body, MAX_BODY).collect().await.map_err(too_long)?.to_bytes(), line.hold(0, true)?);

    let name = head.uri.path().trim_start_matches("/api/").to_owned();
    if let Some(answer) = api::on_any_node(&line.cluster, &principal, &name).await {
        return answer;
    }
    let broker = query.broker.as_ref().unwrap_or(&line.broker.config.broker_name);
    if !line.cluster.has_broker(broker) {
        return Err(Fault(StatusCode::NOT_FOUND, "there is no such broker".into()));
    } else if let Way::Onward(onward) = line.way_to(broker).await? {
        let lost = |error| Reason::Unavailable.because(format!("the master changed or failed: {error}"));
        return Ok(pass_on(&onward, Request::from_parts(head, Full::new(body))).await.map_err(lost)?);
    }
    // In a task of its own, a change is finished even if the browser leaves.
    let ((answer, answered), here, engagement) = (oneshot::channel(), line.clone(), line.broker.engage());
    line.broker.spawn(async move {
        let call = api::Call { line: &here, principal, query };
        let _ = answer.send(call.answer(&head.method, &name, &body).await);
        drop(engagement);
    });
    answered.await.expect("tasks are never cancelled")
}

async fn pass_on(onward: &Onward, request: Request<Full<Bytes>>) -> hyper::Result<Response> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(Io(onward.socket.clone()))).await?;
    let ask = async {
        let (head, body) = sender.send_request(request).await?.into_parts();
        Ok(Response::from_parts(head, Full::new(body.collect().await?.to_bytes())))
    };
    let drive = async {
        connection.await?;
        std::future::pending().await
    };
    ask.or(drive).await
}
