//! What a send's frame and its reply cost, with a general JSON parser for comparison.

use std::borrow::Cow;
use std::collections::BTreeMap;

use divan::{Bencher, black_box};
use pintle::remoting::codec::{Encoding, FrameWriter, Framer, Head};
use pintle::store::offset_id;

const ENCODINGS: [Encoding; 2] = [Encoding::Json, Encoding::Binary];
const UNIQUE_KEY: &str = "7F0000011F2018B4AAC2093A5C3D0001";

fn main() {
    divan::main();
}

/// The header of a Java client's send, with no body.
fn send_frame(encoding: Encoding) -> Vec<u8> {
    let properties = format!("UNIQ_KEY\u{1}{UNIQUE_KEY}\u{2}WAIT\u{1}true\u{2}TAGS\u{1}paid\u{2}");
    let names = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "m", "n"];
    let values = [
        "shop",
        "orders",
        "TBW102",
        "4",
        "11",
        "0",
        "1798883012674",
        "0",
        &properties,
        "0",
        "false",
        "false",
        "broker-a",
    ];
    let mut frame = Vec::new();
    let writer = FrameWriter::new(&mut frame, Head::request(encoding, 310, 123_456));
    names.into_iter().zip(values).fold(writer, |writer, (name, value)| writer.field(name, value)).finish(&[]);
    frame
}

#[divan::bench(args = ENCODINGS)]
fn decode_send(bencher: Bencher, encoding: Encoding) {
    let mut framer = Framer::default();
    bencher.with_inputs(|| send_frame(encoding)).bench_local_refs(|frame| {
        framer.feed(frame, |command| assert_eq!(black_box(&command).fields().count(), 13)).unwrap();
    });
}

#[divan::bench]
fn decode_send_with_serde_json(bencher: Bencher) {
    #[derive(serde::Deserialize)]
    struct Header<'a> {
        #[serde(borrow, rename = "extFields")]
        fields: BTreeMap<&'a str, Text<'a>>,
    }
    #[derive(serde::Deserialize)]
    struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

    let frame = send_frame(Encoding::Json);
    bencher.bench(|| serde_json::from_slice::<Header>(black_box(&frame[8..])).unwrap().fields["i"].0.len());
}

#[divan::bench(args = ENCODINGS)]
fn encode_acknowledgement(bencher: Bencher, encoding: Encoding) {
    let (mut out, broker) = (Vec::new(), "127.0.0.1:10911".parse().unwrap());
    bencher.bench_local(|| {
        out.clear();
        FrameWriter::new(&mut out, Head::request(encoding, 310, black_box(123_456)).reply(0))
            .plain_field("msgId", |out| offset_id::write(out, broker, black_box(1 << 40)))
            .number("queueId", black_box(11))
            .number("queueOffset", black_box(1_234_567))
            .field("transactionId", black_box(UNIQUE_KEY))
            .finish(&[]);
        out.len()
    });
}
