//! The edge that speaks RocketMQ's remoting protocol, as name server and as broker.

pub mod client;
pub mod codec;
mod connection;
mod fastjson;
mod fault;
mod handlers;
mod intake;
mod lookout;
pub mod registrar;
mod relay;
mod server;
pub mod signature;
pub mod topic_table;

pub use server::Server;
