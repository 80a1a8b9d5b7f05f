//! Load over gRPC, with the calls and headers of the Java client.

mod receiver;
mod sender;
mod wire;

pub use receiver::Receiver;
pub use sender::{Sender, message_groups};
pub use wire::Calls;
