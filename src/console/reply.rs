//! Responses, and the files of the page.

use bytes::Bytes;
use http::{StatusCode, header};
use http_body_util::Full;

use crate::broker::{Reason, Refusal};

pub type Response = http::Response<Full<Bytes>>;

pub const JSON: &str = "application/json";
const PLAIN_TEXT: &str = "text/plain; charset=utf-8";
/// Even if a message's text ever became markup, it could neither run nor load anything.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("page/", $name)))),*] };
}

const FILES: [(&str, &str); 12] = files![
    "index.html",
    "icon.svg",
    "style.css",
    "main.js",
    "api.js",
    "dom.js",
    "charts.js",
    "overview.js",
    "topics.js",
    "groups.js",
    "messages.js",
    "cluster.js"
];

/// A response that is only a status and a remark.
pub struct Fault(pub StatusCode, pub String);

impl From<Refusal> for Fault {
    fn from(Refusal { reason, remark }: Refusal) -> Self {
        let status = match reason {
            Reason::Unauthorized | Reason::NoPermission => StatusCode::FORBIDDEN,
            Reason::NoTopic | Reason::NoGroup | Reason::NoMessage => StatusCode::NOT_FOUND,
            Reason::OverQuota => StatusCode::TOO_MANY_REQUESTS,
            Reason::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            Reason::Internal => StatusCode::INTERNAL_SERVER_ERROR,
            _ => StatusCode::BAD_REQUEST,
        };
        Self(status, remark)
    }
}

impl Fault {
    pub fn bad(cause: impl ToString) -> Self {
        Self(StatusCode::BAD_REQUEST, cause.to_string())
    }
}

pub fn file(name: &str) -> Option<Response> {
    let (name, contents) = FILES.iter().find(|(other, _)| *other == name)?;
    let content_type = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css",
        "svg" => "image/svg+xml",
        _ => "text/javascript",
    };
    Some(respond(StatusCode::OK, content_type, *contents))
}

pub fn text(status: StatusCode, line: &str) -> Response {
    respond(status, PLAIN_TEXT, format!("{line}\n"))
}

pub fn respond(status: StatusCode, content_type: &str, body: impl Into<Bytes>) -> Response {
    http::Response::builder()
        .status(status)
        .header(header::CONTENT_TYPE, content_type)
        .header(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
        .header(header::CACHE_CONTROL, "no-store")
        .header(header::CONTENT_SECURITY_POLICY, POLICY)
        .body(Full::new(body.into()))
        .expect("the headers are sound")
}
