//! What a node knows of other brokers.

pub mod visitors;
