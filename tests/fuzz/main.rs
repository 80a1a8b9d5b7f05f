//! The fuzz targets on seeded mutations of their examples, and on inputs that once made them fail.

include!("modules.rs");

#[test]
fn no_mutation_of_a_sound_input_does_harm() {
    for target in targets::ALL {
        assert!((target.run)(target.example), "the example of {} is refused", target.name);
        let mut random = fastrand::Rng::with_seed(1);
        let mutate = |_| {
            let mut input = target.example.to_vec();
            // Most edits of a file hit nothing that is read.
            for _ in 0..random.usize(1..if target.is_slow { 40 } else { 6 }) {
                let at = random.usize(..input.len());
                input[at] = if random.bool() { random.u8(..) } else { input[random.usize(..input.len())] };
            }
            input
        };
        let rounds = if target.is_slow { 100 } else { 20_000 };
        assert!((0..rounds).map(mutate).filter(|input| !(target.run)(input)).count() > 0, "{}", target.name);
    }
}

#[test]
fn a_forged_tick_or_a_vast_gap_in_offsets_does_no_harm() {
    let backward_tick = b"pplain\x01l,ain\x01\0\xff\xff\0";
    let vast_gap = b"\x30\xfa\x8d\xff\xfa\x8d\0\0";
    assert!(files::segments(vast_gap));
    files::segments(backward_tick);
}
