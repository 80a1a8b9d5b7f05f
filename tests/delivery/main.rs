//! The rules of delivery, on the real broker with a simulated clock and disk.

mod borrowers;
mod dedup;
mod disagreement;
mod disk;
mod drive;
mod failover;
mod groups;
mod lite;
mod pop;
mod power_loss;
mod queries;
mod repair;
mod retention;
mod retries;
mod rig;
mod scheduled;
mod slow_disks;
mod transactions;
mod world;
