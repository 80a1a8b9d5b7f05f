//! Who is asking over HTTP, and whether another site's page may be behind it.

use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use http::uri::Authority;
use http::{HeaderMap, StatusCode, header};

use super::reply::Fault;
use crate::broker::Principal;
use crate::edge::Line;

/// A browser sends this for another site's page only if the broker agrees beforehand, which it never does.
const OWN_PAGE: &str = "x-pintle-console";

pub fn require_own_page(headers: &HeaderMap) -> Result<(), Fault> {
    let remark = || format!("the console's requests have the header {OWN_PAGE}");
    if headers.contains_key(OWN_PAGE) { Ok(()) } else { Err(Fault(StatusCode::FORBIDDEN, remark())) }
}

/// A site can point a name of its own at the broker, and its pages then count as the broker's. They have no login.
pub fn require_login_or_literal_host(line: &Line, headers: &HeaderMap) -> Result<(), Fault> {
    let is_literal = |host: &str| {
        host.eq_ignore_ascii_case("localhost") || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
    };
    let mut hosts = headers.get_all(header::HOST).iter();
    if line.broker.has_users()
        || hosts.all(|it| Authority::try_from(it.as_bytes()).is_ok_and(|it| is_literal(it.host())))
    {
        return Ok(());
    }
    Err(Fault(
        StatusCode::FORBIDDEN,
        "while there is no user, the Host must be localhost or an IP address".into(),
    ))
}

/// Nobody is a guest here: once there are users, it takes one.
pub fn log_in(line: &Line, headers: &HeaderMap) -> Result<Principal, Fault> {
    let encoded = headers.get(header::AUTHORIZATION).and_then(|it| it.as_bytes().strip_prefix(b"Basic "));
    let pair = encoded.and_then(|it| BASE64_STANDARD.decode(it).ok()).unwrap_or_default();
    let (name, secret) = memchr::memchr(b':', &pair).map(|at| (&pair[..at], &pair[at + 1..])).unzip();
    match line.broker.authenticate(name, |known| known.is(secret.unwrap_or_default())) {
        Ok(principal @ (Principal::Unrestricted | Principal::User(_))) => Ok(principal),
        Ok(_) => Err(Fault(StatusCode::UNAUTHORIZED, "the broker has users, so log in as one".into())),
        Err(refusal) => {
            line.note_denial(name, &refusal);
            Err(Fault(StatusCode::UNAUTHORIZED, refusal.remark))
        }
    }
}
