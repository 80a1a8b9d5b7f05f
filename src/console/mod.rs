//! The HTTP port: metrics, health and readiness.

mod metrics;
mod server;

pub use server::Server;
