//! Apache leaves the integer keys of its maps bare, which JSON does not allow.

use std::sync::LazyLock;

use regex_lite::Regex;
use serde::de::DeserializeOwned;

pub fn read<T: DeserializeOwned>(body: &[u8]) -> serde_json::Result<T> {
    static BARE_KEY: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"([{,])(-?\d+):").expect("a valid pattern"));
    serde_json::from_slice(body).or_else(|error| match error.is_syntax() {
        true => serde_json::from_str(&BARE_KEY.replace_all(&String::from_utf8_lossy(body), r#"$1"$2":"#)),
        false => Err(error),
    })
}

/// For a body in which only broker ids are numbers that map to text.
pub fn with_bare_ids(body: &serde_json::Value) -> Vec<u8> {
    static ID: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#""(\d+)":""#).expect("a valid pattern"));
    ID.replace_all(&body.to_string(), r#"$1:""#).into_owned().into()
}
