#[allow(dead_code, reason = "the targets use only part of the simulation")]
#[path = "../delivery/disk.rs"]
mod disk;
#[allow(dead_code)]
#[path = "../delivery/drive.rs"]
mod drive;
#[allow(dead_code)]
#[path = "../delivery/rig.rs"]
mod rig;
#[allow(dead_code)]
#[path = "../delivery/world.rs"]
mod world;

mod files;
mod targets;
