//! RocketMQ's remoting frames, for servers and clients alike. No sockets and no broker.

pub mod batch;
mod binary;
pub mod codes;
mod command;
mod framer;
mod json;
mod writer;

pub use command::{BadField, Command, Encoding, Head, parse_number};
pub use framer::{Frame, Framer, MAX_FRAME, Malformed};
pub use writer::FrameWriter;

#[cfg(test)]
mod tests;
