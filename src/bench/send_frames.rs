//! The send requests of the Java client. Headers are rendered once, and then only patched.

use super::books::{Books, Pending};
use super::commits::PREPARED;
use super::labels::{self, Blanks, Labels};
use super::payload::Stamp;
use super::plan::{Plan, Sending};
use super::skim::Skimmer;
use crate::remoting::codec::batch::Item;
use crate::remoting::codec::codes::request;
use crate::remoting::codec::{Encoding, FrameWriter, Head};

/// From here on, a window's worth of request numbers all have the same width.
pub const FIRST_OPAQUE: i32 = 1_000_000;

/// A header with places for topic, queue, birth time and opaque, which take values of a fixed width.
struct Template {
    bytes: Vec<u8>,
    places: [usize; 4],
    blanks: Blanks,
}

impl Template {
    /// Patches the copy: a processor is slow to copy bytes that it has only just stored.
    #[inline(always)]
    fn write(&self, values: [&[u8]; 4], stamp: Stamp, books: &Books, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend_from_slice(&self.bytes);
        let header = &mut out[start..];
        for place in 0..values.len() {
            header[self.places[place]..][..values[place].len()].copy_from_slice(values[place]);
        }
        self.blanks.fill(stamp, header);
        if let Some(timetable) = &books.timetable {
            self.blanks.fill_time(timetable.wall_time(stamp), header);
        }
    }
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
    run: u32,
    /// A run has only a few shapes.
    headers: Vec<(Shape, Template)>,
    item_labels: Labels,
    item_body: Vec<u8>,
}

impl<'a> SendFrames<'a> {
    pub fn new(plan: &'a Plan, broker_name: &'a str, run: u32) -> Self {
        Self {
            plan,
            broker_name,
            run,
            headers: Vec::new(),
            item_labels: Labels::new(plan.keys, plan.filter()),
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
        let values = [topic, id, born_at.as_bytes(), opaque_digits.format(opaque).as_bytes()];
        self.header(shape).write(values, send.first, books, out);

        if self.plan.batch == 1 {
            return books.bodies.write(send.first, out);
        }
        for stamp in send.first.batch(send.messages) {
            self.item_body.clear();
            books.bodies.write(stamp, &mut self.item_body);
            let properties = self.item_labels.of(stamp);
            Item { user_flag: 0, body: &self.item_body, properties }.encode(out);
        }
    }

    #[inline]
    fn header(&mut self, shape: Shape) -> &Template {
        let at = self.headers.iter().position(|(known, _)| *known == shape).unwrap_or_else(|| {
            self.headers.push((shape, self.render(shape)));
            self.headers.len() - 1
        });
        &self.headers[at].1
    }

    #[cold]
    fn render(&self, shape: Shape) -> Template {
        let is_batch = self.plan.batch > 1;
        let (keys, filter) = (self.plan.keys, self.plan.filter());
        let (code, properties, overhead) = if is_batch {
            (request::SEND_BATCH, labels::of_batch(), labels::batch_overhead(keys, filter))
        } else {
            (request::SEND_COMPACT, labels::of_single(self.plan, self.run), 0)
        };
        let mut bytes = Vec::new();
        FrameWriter::new(&mut bytes, Head::request(Encoding::Json, code, FIRST_OPAQUE))
            .field("a", self.plan.producer_group(self.run))
            .field("b", "_".repeat(shape.topic_width))
            .field("c", "TBW102")
            .number("d", 4)
            .field("e", "_".repeat(shape.queue_width))
            .number("f", if self.plan.sending == Sending::Transactions { PREPARED } else { 0 })
            .field("g", "_".repeat(shape.born_at_width))
            .number("h", 0)
            .field("i", properties)
            .number("j", 0)
            .field("k", "false")
            .field("m", is_batch.to_string())
            .field("n", self.broker_name)
            .finish_before(shape.messages as usize * (self.plan.size + overhead));
        let field = |name| Skimmer::field(name).position(&bytes);
        let opaque = Skimmer::member("opaque").position(&bytes);
        let places = [field("b"), field("e"), field("g"), opaque];
        let places = places.map(|place| place.expect("the field was just written"));
        Template { places, blanks: Blanks::find(&bytes), bytes }
    }
}
