//! Work on the files of a broker from outside it: checking, mending and copying them.

pub mod backup;
mod examination;
pub mod salvage;

pub use examination::{Examination, Fault, Found};
