//! The HTTP port: the web console, metrics, health and readiness.

mod api;
mod gate;
mod metrics;
mod reply;
mod sending;
mod server;

pub use server::Server;
