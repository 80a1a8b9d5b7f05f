//! What the protocols share: dealing connections to cores, and bounding what each may hold.

mod line;
mod output;
mod passport;
mod pipe;
mod rations;
pub mod recall;
mod reception;
mod throttle;
pub mod tls;

pub use line::{Hold, Line};
pub use output::Output;
pub use passport::Passport;
pub use pipe::{Pipe, ReadBuffer};
pub use rations::{RETRY, Rations};
pub use reception::{Advertised, Door, MAX_TURNED_AWAY, Protocol, Reception};
