use std::collections::BTreeMap;

use serde_json::json;

use super::batch::Item;
use super::*;
use crate::store::properties::Properties;

fn frame(encoding: u8, header: &[u8], body: &[u8]) -> Vec<u8> {
    let len = (4 + header.len() + body.len()) as u32;
    [&len.to_be_bytes()[..], &(u32::from(encoding) << 24 | header.len() as u32).to_be_bytes(), header, body]
        .concat()
}

fn decode_all(mut bytes: Vec<u8>, piece: usize) -> Result<Vec<Command<'static>>, Malformed> {
    let (mut framer, mut commands) = (Framer::default(), Vec::new());
    for input in bytes.chunks_mut(piece) {
        framer.feed(input, |command| commands.push(command.into_owned()))?;
    }
    Ok(commands)
}

fn decode_json(header: &str) -> Result<Command<'static>, Malformed> {
    Ok(decode_all(frame(0, header.as_bytes(), b""), usize::MAX)?.remove(0))
}

fn random_text(random: &mut fastrand::Rng) -> String {
    let alphabet =
        ['a', 'Z', '7', ' ', '"', '\\', '/', '\n', '\t', '\u{1}', '\u{2}', 'é', '订', '🙂', ',', '}'];
    (0..random.usize(1..40)).map(|_| alphabet[random.usize(..alphabet.len())]).collect()
}

#[test]
fn written_frames_read_back_however_they_are_split() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let mut bytes = Vec::new();
        let written: Vec<_> = (0..random.usize(1..5))
            .map(|_| {
                let encoding = if random.bool() { Encoding::Json } else { Encoding::Binary };
                let head = Head::request(encoding, random.i32(0..1000), random.i32(..));
                let [remark, text, body] = [(); 3].map(|()| random_text(&mut random));
                let number = random.i64(..);
                let writer = FrameWriter::with_remark(&mut bytes, head, &remark);
                writer.field("text", &text).number("number", number).finish(body.as_bytes());
                (head, remark, text, number, body)
            })
            .collect();
        let read = decode_all(bytes, random.usize(1..200)).unwrap();
        assert_eq!(read.len(), written.len());
        for (command, (head, remark, text, number, body)) in read.iter().zip(written) {
            assert_eq!((command.head, &*command.remark(), command.body()), (head, &*remark, body.as_bytes()));
            assert_eq!((command.text("text"), command.number("number")), (Ok(&*text), Ok(number)));
        }
    }
}

#[test]
fn json_headers_agree_with_serde_json_both_ways() {
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..500 {
        let fields: BTreeMap<_, _> =
            (0..random.usize(..8)).map(|_| (random_text(&mut random), random_text(&mut random))).collect();
        let header =
            json!({"other": [{"a": "}"}, 1.5], "code": 310, "extFields": fields, "opaque": -7, "z": null});
        let text = if random.bool() { format!("{header}") } else { format!("{header:#}\n") };
        let command = decode_json(&text).unwrap();
        assert_eq!((command.head.code, command.head.opaque), (310, -7));
        assert!(command.fields().eq(fields.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes()))));

        let (value, mut bytes) = (random_text(&mut random), Vec::new());
        FrameWriter::new(&mut bytes, command.head.reply(0)).field("f", &value).finish(b"");
        let reply: serde_json::Value = serde_json::from_slice(&bytes[8..]).unwrap();
        assert_eq!(
            (&reply["extFields"]["f"], &reply["opaque"], &reply["flag"]),
            (&json!(value), &json!(-7), &json!(1))
        );
    }
}

#[test]
fn json_headers_may_be_as_loose_as_cpp_and_go_write_them() {
    let command = decode_json(
        r#"{"code":10,"language":"CPP","remark":null,"extFields":{"queueId":3,"batch":true,"none":null,
            "empty":"","text":"\u003c\ud83d\ude42\ud83dx"}}"#,
    )
    .unwrap();
    assert_eq!(command.number("queueId"), Ok(3));
    assert!(command.is_true("batch"));
    assert_eq!((command.field("none"), command.field("empty")), (None, None));
    assert_eq!(command.text("text"), Ok("<🙂?x"));
    assert_eq!(decode_json(r#"{"code":106,"extFields":null}"#).unwrap().fields().count(), 0);
}

#[test]
fn malformed_frames_are_refused_from_their_first_bytes() {
    let refusal = |bytes: &[u8]| decode_all(bytes.to_vec(), 1).unwrap_err();
    assert_eq!(refusal(&[1, 0, 0, 0]), Malformed::FrameLength((16 << 20) + 4));
    assert_eq!(refusal(&[0xFF; 4]), Malformed::FrameLength((1 << 32) + 3));
    assert_eq!(refusal(&[0; 4]), Malformed::FrameLength(4));
    assert_eq!(refusal(&[0, 1, 0, 0, 7, 0, 0, 1]), Malformed::Encoding(7));
    assert_eq!(refusal(&[0, 0, 0, 9, 0, 0, 0, 6]), Malformed::HeaderLength(6));
    assert_eq!(refusal(&frame(1, &[0; 12], b"")), Malformed::Header(12));

    let crowded: BTreeMap<_, _> = (0..300).map(|n| (n.to_string(), "x")).collect();
    assert_eq!(
        decode_json(&json!({"extFields": crowded}).to_string()).unwrap_err(),
        Malformed::TooManyFields
    );
    let deep = format!(r#"{{"a":{}"#, "[".repeat(100_000));
    for header in
        ["[]", "{", r#"{"code":}"#, r#"{"code":1e3}"#, r#"{"a":"\x"}"#, r#"{"a":1,}"#, "{} x", &deep]
    {
        assert!(matches!(decode_json(header), Err(Malformed::Header(_))), "{header}");
    }
}

#[test]
fn damaged_frames_are_refused_or_stay_within_bounds() {
    let mut random = fastrand::Rng::with_seed(3);
    let (mut refused, mut read) = (0, 0);
    for _ in 0..20_000 {
        let mut bytes = Vec::new();
        let encoding = if random.bool() { Encoding::Json } else { Encoding::Binary };
        let writer = FrameWriter::with_remark(&mut bytes, Head::request(encoding, 10, 1), "why");
        writer.field("i", random_text(&mut random)).finish(b"body");
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            bytes[at] = if random.bool() { random.u8(..) } else { b"\"\\{}[u\0"[random.usize(..7)] };
        }
        let Ok(commands) = decode_all(bytes, random.usize(1..100)) else {
            refused += 1;
            continue;
        };
        for command in commands {
            let fields: usize = command.fields().map(|(name, value)| name.len() + value.len()).sum();
            assert!(fields + command.body().len() <= command.size());
            read += 1;
        }
    }
    assert!(refused > 1000 && read > 1000, "{refused} refused, {read} read");
}

#[test]
fn numbers_are_read_exactly_or_not_at_all() {
    assert_eq!(parse_number(b"-9223372036854775808"), Some(i64::MIN));
    assert_eq!(parse_number(b"9223372036854775807"), Some(i64::MAX));
    for bad in ["", "-", "9223372036854775808", "99999999999999999999", "1.0", " 1", "x"] {
        assert_eq!(parse_number::<i64>(bad.as_bytes()), None, "{bad}");
    }
    assert_eq!(parse_number::<u32>(b"-1"), None);
}

#[test]
fn batch_items_round_trip_and_cut_ones_do_not() {
    let item = Item { user_flag: 9, body: b"body", properties: Properties(b"a\x01b") };
    let mut bytes = Vec::new();
    item.encode(&mut bytes);
    assert_eq!(Item::decode(&mut &bytes[..]), Some(item));
    for cut in 0..bytes.len() {
        assert_eq!(Item::decode(&mut &bytes[..cut]), None);
    }
    bytes[3] += 1;
    assert_eq!(Item::decode(&mut &bytes[..]), None);
}
