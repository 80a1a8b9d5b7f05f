//! Replication, failover, and routes to other brokers. `docs/cluster.md` has the rules. Nothing here knows what
//! the records that it copies mean.

mod bulletins;
pub mod charter;
pub mod controller;
mod following;
mod mending;
mod muster;
mod node;
mod operations;
mod routes;
mod shipping;
mod steward;
mod term;
pub mod visitors;
mod ways;
mod wire;

use std::rc::Rc;
use std::sync::{Arc, Mutex, MutexGuard};

pub use node::{Node, Outside, Post, Purpose, Shared};
pub use operations::{BrokerStatus, NodeStatus, Operation, Status};
pub use routes::{MASTER_ID, Share, Whereabouts};
use visitors::Visitors;
pub use ways::{Onward, Way};

use crate::broker::Broker;

/// What the edges of one core know of the brokers around them. Without `--peers` there is only their own.
pub struct Cluster {
    pub broker: Rc<Broker>,
    pub node: Option<Rc<Node>>,
    visitors: Arc<Mutex<Visitors>>,
}

impl Cluster {
    /// All cores share the `visitors`.
    pub fn new(broker: Rc<Broker>, node: Option<Rc<Node>>, visitors: Arc<Mutex<Visitors>>) -> Self {
        Self { broker, node, visitors }
    }

    pub fn visitors(&self) -> MutexGuard<'_, Visitors> {
        self.visitors.lock().expect("a panic ends the process")
    }
}
