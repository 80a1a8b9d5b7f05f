//! Storing a resend once. Half messages are always guarded so, and others if their topic has a window.
//!
//! A send first claims its unique key on the core that the key hashes to (`claims`). That core knows
//! which keys are in use right now, and which may have been lately (`recent`). Only then is the log asked,
//! which alone knows for sure (`earlier`). So little memory makes sends slower, and never wrong.

mod claims;
mod earlier;
mod gate;
mod recent;

use std::cell::RefCell;

pub use claims::Claim;
pub use gate::Guard;

use super::Topic;
use super::catalog::Catalog;
use crate::runtime::{Bell, Millis};

/// How long a decided transaction is remembered. Clients give up resending within seconds.
const VERDICT_WINDOW: Millis = 120_000;

/// For how long a resend to `topic` is recognised, if at all.
#[inline]
pub fn window(topic: &Topic, is_half: bool) -> Option<Millis> {
    topic.policy.dedup_window.max(is_half.then_some(VERDICT_WINDOW))
}

pub fn longest_window(catalog: &Catalog) -> Millis {
    catalog.topics().filter_map(|topic| window(topic, true)).max().unwrap_or(0)
}

pub struct Dedup {
    claims: RefCell<claims::Claims>,
    waiting: RefCell<gate::Waiting>,
    arrived: Bell,
    memory: usize,
    shards: usize,
}

impl Dedup {
    pub fn new(memory: usize, shards: usize) -> Self {
        let claims = RefCell::new(claims::Claims::new(memory, shards));
        Self { claims, waiting: RefCell::default(), arrived: Bell::default(), memory, shards }
    }

    pub fn start_afresh(&self) {
        self.claims.replace(claims::Claims::new(self.memory, self.shards));
    }
}
