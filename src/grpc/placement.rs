//! Which queue the messages of a group go to.

/// The queue that Apache's proxy picks: Guava's jumps, from Java's hash of the text. Adding queues moves
/// few groups.
pub fn consistent_hash(text: &str, buckets: u32) -> u32 {
    let hash = text.encode_utf16().fold(0i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    let (mut state, mut bucket) = (i64::from(hash).cast_unsigned(), 0);
    loop {
        state = state.wrapping_mul(2_862_933_555_777_941_757).wrapping_add(1);
        let chance = f64::from(((state >> 33) as i32).wrapping_add(1)) / 2f64.powi(31);
        match u32::try_from((f64::from(bucket + 1) / chance) as i32) {
            Ok(next) if next < buckets => bucket = next,
            _ => return bucket,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_go_to_the_queues_that_apache_picks() {
        let queues = |count| {
            ["order-1", "order-2", "订单", "polygenelubricants", "😀"]
                .map(|group| consistent_hash(group, count))
        };
        assert_eq!(
            [queues(1), queues(8), queues(1000)],
            [[0, 0, 0, 0, 0], [3, 2, 7, 2, 4], [489, 184, 50, 185, 748],]
        );
    }
}
