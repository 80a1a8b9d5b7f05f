//! The edge that speaks RocketMQ 5's gRPC protocol.

mod call;
pub mod codes;
mod connection;
mod dialect;
mod fault;
pub mod framing;
mod guard;
pub mod messages;
mod placement;
mod relay;
mod reply;
mod server;
mod service;
mod session;

pub use connection::MAX_CALLS;
pub use placement::consistent_hash;
pub use server::Server;
