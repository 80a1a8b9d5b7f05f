//! Each target feeds any bytes to a parser, asserts what must always hold, and says whether they were sound.

use pintle::broker::{Filter, Language, MessageType};
use pintle::grpc::framing::{Malformed, Splitter, decode, framed};
use pintle::grpc::messages::SendRequest;
use pintle::remoting::codec::Framer;
use pintle::remoting::codec::batch::Item;
use pintle::store::message::Message;
use pintle::store::properties::Properties;

use crate::files;

pub struct Target {
    pub name: &'static str,
    pub run: fn(&[u8]) -> bool,
    pub example: &'static [u8],
    #[allow(dead_code, reason = "libFuzzer runs for a time instead")]
    pub is_slow: bool,
}

pub const ALL: [Target; 6] = [
    Target {
        name: "frames",
        run: frames,
        example: b"\0\0\0\x49\0\0\0\x41{\"code\":310,\"opaque\":7,\"extFields\":{\"b\":\"T\\u00e9\",\"e\":3},\"x\":[1]}body\
                   \0\0\0\x22\x01\0\0\x1d\0\x0b\0\0\0\0\0\0\x01\0\0\0\0\0\0\0\0\0\0\0\x08\0\x01a\0\0\0\x01b!",
        is_slow: false,
    },
    Target {
        name: "calls",
        run: calls,
        example: b"\0\0\0\0\x1e\x0a\x1c\x0a\x03\x12\x01T\x12\x06\x0a\x01a\x12\x01b\x1a\x07\x1a\x02id\xb0\x01\x03\x22\x04body\0\0\0\0\0",
        is_slow: false,
    },
    Target {
        name: "batches",
        run: batches,
        example: b"\0\0\0\x21\0\0\0\0\0\0\0\0\0\0\0\x07\0\0\0\x04body\0\x07DELAY\x012",
        is_slow: false,
    },
    Target {
        name: "sql",
        run: sql,
        example: b"a BETWEEN -1 AND 2.5e1 AND (b IN ('x', 'it''s') OR NOT (c IS NULL)) /* c */ AND d CONTAINS 'x'\
                   \0a\x011\x02b\x01x\0{\"order\":{\"items\":[1,\"two\"]}}",
        is_slow: false,
    },
    Target { name: "segments", run: files::segments, example: &[0; 24], is_slow: true },
    Target { name: "indexes", run: files::indexes, example: &[0; 24], is_slow: true },
];

/// However the stream is cut into reads, it gives the same commands.
fn frames(input: &[u8]) -> bool {
    let decode = |read_len: usize| {
        let (mut framer, mut commands) = (Framer::default(), Vec::new());
        let outcome = input.to_vec().chunks_mut(read_len).try_for_each(|read| {
            framer.feed(read, |command| {
                let fields: Vec<_> = command.fields().map(|(name, value)| (name.to_vec(), value.to_vec())).collect();
                commands.push((command.head.code, command.remark().into_owned(), fields, command.body().to_vec()));
            })
        });
        (commands, outcome)
    };
    let whole = decode(input.len() + 1);
    assert_eq!(decode(1 + input.len() % 13), whole);
    whole.1.is_ok() && whole.0.len() == 2
}

/// However a gRPC stream is cut, it gives the same requests, and each is written again as it was read.
fn calls(input: &[u8]) -> bool {
    let split = |read_len: usize| {
        let (mut splitter, mut requests) = (Splitter::default(), Vec::new());
        let outcome = input.chunks(read_len).try_for_each(|read| {
            splitter.feed(read.to_vec().into());
            while let Some(bytes) = splitter.next_message()? {
                requests.push(decode::<SendRequest>(bytes)?);
            }
            Ok::<_, Malformed>(())
        });
        (requests, outcome)
    };
    let whole = split(input.len() + 1);
    assert_eq!(split(1 + input.len() % 13), whole);
    whole.0.iter().for_each(|it| assert_eq!(decode(framed(it)[5..].to_vec().into()).as_ref(), Ok(it)));
    whole.1.is_ok() && whole.0.len() == 2
}

/// What is taken from a batch, or from a stored record, is written again as it was read.
fn batches(input: &[u8]) -> bool {
    for message in Message::decode_all(input).filter(|it| it.properties.0.len() <= i16::MAX as usize) {
        let mut again = Vec::new();
        message.encode(&mut again);
        assert_eq!(Message::decode(&mut &again[..]), Some(message));
    }
    let mut rest = input;
    while let Some(item) = Item::decode(&mut rest) {
        let mut again = Vec::new();
        item.encode(&mut again);
        assert_eq!(Item::decode(&mut &again[..]), Some(item));
        assert_ne!(MessageType::of(item.properties), MessageType::Mixed);
        if rest.is_empty() {
            return true;
        }
    }
    false
}

/// An expression, properties and a body, with zeros between them. Brackets change no verdict.
fn sql(input: &[u8]) -> bool {
    let mut parts = input.splitn(3, |&byte| byte == 0);
    let expression = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let (properties, body) = (Properties(parts.next().unwrap_or_default()), parts.next().unwrap_or_default());
    let system_flags = [0, 0, 0x101, 0x201, 0x301][input.len() % 5];
    let message = Message { properties, body, system_flags, ..Message::default() };
    let verdict = |expression: &str| Filter::compile(Language::Sql, expression).map(|filter| filter.matches(&message));
    let Ok(plain) = verdict(&expression) else { return false };
    assert!(verdict(&format!("({expression}\n)")).ok().is_none_or(|bracketed| bracketed == plain));
    true
}
