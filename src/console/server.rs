//! One core's end of HTTP.

use std::convert::Infallible;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use futures_lite::FutureExt;
use http::uri::Authority;
use http::{Method, Request, Response, StatusCode, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;

use super::metrics;
use crate::edge::{Line, Pipe, Protocol, ReadBuffer};
use crate::runtime::LocalFuture;

/// Of a request's line and headers.
const MAX_HEAD: usize = 16 << 10;
/// For the request and its reply together.
const PATIENCE: Duration = Duration::from_secs(30);
const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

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
            Ok::<_, Infallible>(match refusal {
                Some(remark) => text(StatusCode::SERVICE_UNAVAILABLE, remark),
                None => answer(line, request).await,
            })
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

async fn answer(line: &Line, request: Request<Incoming>) -> Response<String> {
    if line.stream.local().ip().is_loopback() && !names_no_other_host(&request) {
        return text(StatusCode::FORBIDDEN, "on loopback, the Host must be localhost or an IP address");
    } else if !matches!(*request.method(), Method::GET | Method::HEAD) {
        let mut response = text(StatusCode::METHOD_NOT_ALLOWED, "only GET and HEAD are served");
        response.headers_mut().insert(header::ALLOW, header::HeaderValue::from_static("GET, HEAD"));
        return response;
    }
    match request.uri().path() {
        "/healthz" => {
            line.broker.call_roll().await;
            text(StatusCode::OK, "every core answers")
        }
        "/readyz" => match line.cluster.readiness() {
            Ok(()) => text(StatusCode::OK, "ready"),
            Err(reason) => text(StatusCode::SERVICE_UNAVAILABLE, reason),
        },
        "/metrics" => match line.bulk_turn().await {
            Ok(_turn) => respond(StatusCode::OK, metrics::CONTENT_TYPE, metrics::gather(&line.cluster).await),
            Err(refusal) => text(StatusCode::SERVICE_UNAVAILABLE, &refusal.remark),
        },
        _ => text(StatusCode::NOT_FOUND, "there are /metrics, /healthz and /readyz"),
    }
}

/// A web page can point a name of its own at loopback, and then read what is served there.
fn names_no_other_host(request: &Request<Incoming>) -> bool {
    let is_literal = |host: &str| {
        host.eq_ignore_ascii_case("localhost") || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    };
    let mut hosts = request.headers().get_all(header::HOST).iter();
    hosts.all(|host| Authority::try_from(host.as_bytes()).is_ok_and(|it| is_literal(it.host())))
}

fn text(status: StatusCode, line: &str) -> Response<String> {
    respond(status, PLAIN_TEXT, format!("{line}\n"))
}

fn respond(status: StatusCode, content_type: &str, body: String) -> Response<String> {
    let response = Response::builder().status(status).header(header::CONTENT_TYPE, content_type);
    response.header(header::X_CONTENT_TYPE_OPTIONS, "nosniff").body(body).expect("the headers are sound")
}
