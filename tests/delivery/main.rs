//! The rules of delivery, on the real broker with a simulated clock and disk.

mod dedup;
mod disagreement;
mod groups;
mod pop;
mod queries;
mod retries;
mod rig;
mod scheduled;
mod transactions;
mod world;
