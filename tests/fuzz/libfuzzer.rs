//! Runs the target that `PINTLE_FUZZ` names under libFuzzer.

#![no_main]

use std::sync::LazyLock;

include!("modules.rs");

static TARGET: LazyLock<targets::Target> = LazyLock::new(|| {
    let name = std::env::var("PINTLE_FUZZ").unwrap_or_default();
    targets::ALL.into_iter().find(|target| target.name == name).expect("PINTLE_FUZZ names a target")
});

libfuzzer_sys::fuzz_target!(init: seed_corpus(), |input: &[u8]| {
    (TARGET.run)(input);
});

fn seed_corpus() {
    let corpus = std::env::var("PINTLE_CORPUS").expect("PINTLE_CORPUS names a directory");
    std::fs::write(format!("{corpus}/example"), TARGET.example).unwrap();
}
