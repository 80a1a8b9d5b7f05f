use std::io::Write;

use super::*;
use crate::store::properties::Properties;

const ORDER: &str = r#"{"order": {"amount": 150.5, "count": 3, "paid": true, "note": null, "id": "77"},
    "items": [{"sku": "a"}, {"sku": "it's"}], "odd key": 1, "in": 2}"#;

fn sql(expression: &str) -> Filter {
    Filter::compile(Language::Sql, expression).unwrap_or_else(|refusal| panic!("{expression}: {refusal}"))
}

/// True, false, or unknown, which is when neither a condition nor its negation matches.
fn truth(expression: &str, message: &Message<'_>) -> Option<bool> {
    match (sql(expression).matches(message), sql(&format!("NOT ({expression}\n)")).matches(message)) {
        (true, false) => Some(true),
        (false, true) => Some(false),
        (false, false) => None,
        (true, true) => panic!("{expression} is both"),
    }
}

fn check(message: &Message<'_>, expected: Option<bool>, expressions: &[&str]) {
    for expression in expressions {
        assert_eq!(truth(expression, message), expected, "{expression}");
    }
}

#[test]
fn properties_are_judged_in_three_valued_logic() {
    let properties =
        Properties(b"a\x015\x02f\x011.5\x02s\x01it's\x02t\x01TRUE\x02big\x019007199254740993\x02TAGS\x01x");
    let message = &Message { properties, ..Message::default() };
    #[rustfmt::skip]
    check(message, Some(true), &[
        "a = 5", "a = '5'", "5 = a", "a >= 5L and a <= 5.0", "a <> 6", "a > -1", "f > 1.0", "f < .2e1", "a > f",
        "a BETWEEN 5 AND 6", "a not between 6 and 7", "s IN ('x', 'it''s')", "s NOT IN ('x')", "t = true",
        "z IS NULL", "a IS NOT NULL", "TAGS = 'x'", "big > 9007199254740992", "z = 1 OR a = 5", "a = 5 OR f > 1",
        "s CONTAINS 't''' AND s STARTSWITH 'it' AND s ENDSWITH 's' AND s NOT CONTAINS 'q'",
        "a = 1 AND a = 2 OR a = 5", "/* c */ a = 5 -- c", "TRUE", "a > -9223372036854775808",
    ]);
    #[rustfmt::skip]
    check(message, Some(false), &[
        "a = 6", "a = '05'", "A IS NOT NULL", "z = 1 AND a = 6", "z CONTAINS 'x'", "z NOT CONTAINS 'x'",
        "s CONTAINS ''", "NOT a = 5", "t", "a = z", "s = TRUE",
    ]);
    check(
        message,
        None,
        &["z = 1", "z <> 1", "z > 1", "z IN ('x')", "z BETWEEN 1 AND 2", "z = 1 OR a = 6", "z", "NULL"],
    );
    // Text that is no number of the right kind rejects the message whatever follows.
    check(message, None, &["f > 1 OR a = 5", "s > 1.0 OR TRUE"]);
}

#[test]
fn a_body_is_read_as_json_or_as_text_however_it_was_compressed() {
    let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    let mut lz4 = lz4_flex::frame::FrameEncoder::new(Vec::new());
    zlib.write_all(ORDER.as_bytes()).unwrap();
    lz4.write_all(ORDER.as_bytes()).unwrap();
    let zlib = zlib.finish().unwrap();
    for (system_flags, body) in [
        (0, format!("\u{feff}{ORDER}").into_bytes()),
        (0x001, zlib.clone()),
        (0x301, zlib),
        (0x101, lz4.finish().unwrap()),
        (0x201, zstd::encode_all(ORDER.as_bytes(), 1).unwrap()),
    ] {
        let message = &Message { system_flags, body: &body, ..Message::default() };
        #[rustfmt::skip]
        check(message, Some(true), &[
            "body.order.amount > 100", "body.order.count = 3.0", "body.order.paid", "body.order.id = 77",
            "body.items[1].sku = 'it''s'", "body['odd key'] = 1", "body.in = 2", "body.order.note IS NULL",
            "body.items[2] IS NULL", "body.order IS NOT NULL", "-body.order.count < 0", "body CONTAINS 'odd key'",
            "body ENDSWITH '2}'", "body IS NULL",
        ]);
        check(message, Some(false), &["body.order.amount < 100", "body CONTAINS 'absent'", "body.order = 1"]);
        check(message, None, &["body.absent.deeper > 1", "body.items > 1", "body = 'x'"]);
    }
}

#[test]
fn a_property_named_body_keeps_its_meaning() {
    let message =
        &Message { body: b"text", properties: Properties(b"body\x01property"), ..Message::default() };
    check(message, Some(true), &["body CONTAINS 'prop'", "body NOT CONTAINS 'text'", "body = 'property'"]);
}

#[test]
fn a_body_that_cannot_be_read_is_missing() {
    let bomb = zstd::encode_all(&vec![b'x'; crate::store::compression::MAX_DECOMPRESSED + 1][..], 1).unwrap();
    for (system_flags, body) in [(0x201, &bomb[..]), (0x001, b"x is not zlib"), (0x101, b"x")] {
        let message = &Message { system_flags, body, ..Message::default() };
        check(message, Some(false), &["body CONTAINS 'x'", "body.a IS NOT NULL"]);
    }
}

#[test]
fn a_bad_filter_is_refused_with_its_position() {
    let (nested, chained) = ("(".repeat(5000), format!("a{}", " = a".repeat(2000)));
    for (expression, position, cause) in [
        ("", 1, "expected a name"),
        ("a >", 4, "expected a name"),
        ("a != 1", 3, "<>"),
        ("a = \"x\"", 5, "single quotes"),
        ("a = 'é' AND b = 'x", 17, "closing quote"),
        ("a > 'x'", 5, "only numbers"),
        ("a = NULL", 5, "IS NULL"),
        ("a BETWEEN 9 AND 1", 11, "lower bound"),
        ("a LIKE 'x%'", 3, "expected AND"),
        ("a IN (1)", 7, "single quotes"),
        ("a = 1 AND 2", 11, "true or false"),
        ("(a = 1", 7, "expected )"),
        ("a = 9223372036854775808", 5, "too large"),
        ("a = 1x", 5, "no number"),
        ("order.amount > 1", 6, "expected AND"),
        ("body. > 1", 7, "expected a step"),
        ("/* a", 1, "comment"),
        (&nested, 66, "deeper than 64"),
        (&chained, 263, "deeper than 64"),
    ] {
        let remark = Filter::compile(Language::Sql, expression).unwrap_err().remark;
        assert!(
            remark.contains(&format!("position {position}:")) && remark.contains(cause),
            "{expression:.40}: {remark}"
        );
    }
    assert!(
        Filter::compile(Language::Tags, &"t".repeat(MAX_EXPRESSION + 1))
            .unwrap_err()
            .remark
            .contains("limit")
    );
    assert_eq!(sql(&format!("a = 0{}", " OR a = 1".repeat(1500))).reach(), Reach::Properties);
}

#[test]
fn any_jumble_of_words_compiles_or_is_refused_within_its_text() {
    let words: Vec<_> = "a body . [ ] 0 1.5 'é' ' ( ) , NOT AND OR IN IS NULL BETWEEN CONTAINS = < - + /* e"
        .split(' ')
        .collect();
    let message = Message { body: ORDER.as_bytes(), properties: Properties(b"a\x011"), ..Message::default() };
    let (mut random, mut matched) = (fastrand::Rng::with_seed(1), 0);
    for _ in 0..50_000 {
        let joint = if random.u8(..4) == 0 { "" } else { " " };
        let jumble = (0..random.usize(1..7))
            .map(|_| words[random.usize(..words.len())])
            .collect::<Vec<_>>()
            .join(joint);
        match Filter::compile(Language::Sql, &jumble) {
            Ok(filter) => matched += usize::from(filter.matches(&message)),
            Err(refusal) => assert!(refusal.remark.contains("position"), "{jumble}"),
        }
    }
    assert!(matched > 10);
}

#[test]
fn filters_that_mean_the_same_have_one_fingerprint() {
    let tags = |expression| Filter::compile(Language::Tags, expression).unwrap().fingerprint;
    assert_eq!(tags("a||b"), tags(" b || a || a "));
    assert_eq!(tags("*"), tags(""));
    assert_ne!(tags("a"), tags("a||b"));
    assert_eq!(sql("a>1 and b=2").fingerprint, sql("a > 1 AND b = 2").fingerprint);
}
