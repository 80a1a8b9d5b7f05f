//! The send requests of the Java client. Headers are rendered once, and then only patched.

use memchr::memmem;

use super::books::{Books, Pending};
use super::payload::Stamp;
use super::plan::{GROUP, Plan};
use super::skim::Skimmer;
use crate::remoting::codec::batch::Item;
use crate::remoting::codec::codes::request;
use crate::remoting::codec::{Encoding, FrameWriter, Head};
use crate::store::properties::{self, Properties, TAGS, UNIQUE_KEY};

/// From here on, a window's worth of request numbers all have the same width.
pub const FIRST_OPAQUE: i32 = 1_000_000;

/// Bytes with places that take values of a fixed width.
pub struct Template<const PLACES: usize> {
    bytes: Vec<u8>,
    places: [usize; PLACES],
}

impl<const PLACES: usize> Template<PLACES> {
    #[inline(always)]
    pub fn fill(&mut self, values: [&[u8]; PLACES]) -> &[u8] {
        patch(&mut self.bytes, self.places, values);
        &self.bytes
    }

    /// Patches the copy: a processor is slow to copy bytes that it has only just stored.
    #[inline(always)]
    fn write(&self, values: [&[u8]; PLACES], out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&self.bytes);
        patch(&mut out[start..], self.places, values);
    }
}

#[inline(always)]
fn patch<const PLACES: usize>(bytes: &mut [u8], places: [usize; PLACES], values: [&[u8]; PLACES]) {
    for place in 0..PLACES {
        bytes[places[place]..][..values[place].len()].copy_from_slice(values[place]);
    }
}

/// The properties of every message, with a place for its key.
pub fn properties_template() -> Template<1> {
    let mut bytes = Vec::new();
    properties::push(&mut bytes, UNIQUE_KEY, Stamp::default().key());
    properties::push(&mut bytes, "WAIT", "true");
    properties::push(&mut bytes, TAGS, "TagA");
    Template { places: [place_of_key(&bytes).expect("the key was just written")], bytes }
}

fn place_of_key(bytes: &[u8]) -> Option<usize> {
    memmem::find(bytes, &Stamp::default().key())
}

/// The bytes that a message takes in a batch besides its body.
pub fn batch_overhead() -> usize {
    Item { user_flag: 0, body: &[], properties: Properties(&properties_template().bytes) }.encoded_len()
}

/// Sends of one shape differ only in what a template can patch.
#[derive(Clone, Copy, PartialEq)]
struct Shape {
    topic_width: usize,
    queue_width: usize,
    born_at_width: usize,
    messages: u32,
}

pub struct SendFrames<'a> {
    plan: &'a Plan,
    broker_name: &'a str,
    /// With places for topic, queue, birth time, key and opaque. A run has only a few shapes.
    headers: Vec<(Shape, Template<5>)>,
    item_properties: Template<1>,
    item_body: Vec<u8>,
}

impl<'a> SendFrames<'a> {
    pub fn new(plan: &'a Plan, broker_name: &'a str) -> Self {
        Self {
            plan,
            broker_name,
            headers: Vec::new(),
            item_properties: properties_template(),
            item_body: Vec::new(),
        }
    }

    #[inline]
    pub fn write(&mut self, send: Pending, opaque: i32, born_at: &str, books: &Books, out: &mut Vec<u8>) {
        let (mut queue_digits, mut opaque_digits) = (itoa::Buffer::new(), itoa::Buffer::new());
        let queue = &books.queues[send.queue];
        let (topic, id) =
            (self.plan.topics[queue.topic].as_bytes(), queue_digits.format(queue.id).as_bytes());
        let shape = Shape {
            topic_width: topic.len(),
            queue_width: id.len(),
            born_at_width: born_at.len(),
            messages: send.messages,
        };
        let values =
            [topic, id, born_at.as_bytes(), &send.first.key(), opaque_digits.format(opaque).as_bytes()];
        self.header(shape).write(values, out);

        if self.plan.batch == 1 {
            return books.bodies.write(send.first, out);
        }
        for stamp in send.first.batch(send.messages) {
            self.item_body.clear();
            books.bodies.write(stamp, &mut self.item_body);
            let properties = Properties(self.item_properties.fill([&stamp.key()]));
            Item { user_flag: 0, body: &self.item_body, properties }.encode(out);
        }
    }

    #[inline]
    fn header(&mut self, shape: Shape) -> &Template<5> {
        let at = self.headers.iter().position(|(known, _)| *known == shape).unwrap_or_else(|| {
            self.headers.push((shape, self.render(shape)));
            self.headers.len() - 1
        });
        &self.headers[at].1
    }

    #[cold]
    fn render(&self, shape: Shape) -> Template<5> {
        let is_batch = self.plan.batch > 1;
        let (code, overhead) =
            if is_batch { (request::SEND_BATCH, batch_overhead()) } else { (request::SEND_COMPACT, 0) };
        let mut bytes = Vec::new();
        FrameWriter::new(&mut bytes, Head::request(Encoding::Json, code, FIRST_OPAQUE))
            .field("a", GROUP)
            .field("b", "_".repeat(shape.topic_width))
            .field("c", "TBW102")
            .number("d", 4)
            .field("e", "_".repeat(shape.queue_width))
            .number("f", 0)
            .field("g", "_".repeat(shape.born_at_width))
            .number("h", 0)
            .field("i", properties_template().bytes)
            .number("j", 0)
            .field("k", "false")
            .field("m", is_batch.to_string())
            .field("n", self.broker_name)
            .finish_before(shape.messages as usize * (self.plan.size + overhead));
        let field = |name| Skimmer::field(name).position(&bytes);
        let opaque = Skimmer::member("opaque").position(&bytes);
        let places = [field("b"), field("e"), field("g"), place_of_key(&bytes), opaque];
        Template { places: places.map(|place| place.expect("the field was just written")), bytes }
    }
}
