pub mod message;
pub mod properties;
