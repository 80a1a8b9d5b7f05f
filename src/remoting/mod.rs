//! The edge that speaks RocketMQ's remoting protocol, as name server and as broker.

pub mod client;
pub mod codec;
mod connection;
mod fault;
mod handlers;
mod intake;
mod server;

pub use server::Server;
