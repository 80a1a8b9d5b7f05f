//! The properties of the messages: rendered once with blanks, which each message's stamp fills.

use memchr::memmem;

use super::filter::{self, Filter, MARK_PROPERTY, TAG_PREFIX};
use super::payload::{KEY_LEN, Stamp};
use super::plan::{Plan, Sending};
use crate::remoting::codec::batch::Item;
use crate::runtime::Millis;
use crate::store::properties::{self, KEYS, Properties, TAGS, UNIQUE_KEY};

/// Followed by a message's unique key, this is its business key.
const BUSINESS_PREFIX: &str = "order-";
const BLANK_KEY: [u8; KEY_LEN] = [b'?'; KEY_LEN];
const BLANK_MARK: &str = "###";
const BLANK_TIME: [u8; 13] = [b'@'; 13];

pub fn business_key(stamp: Stamp) -> Vec<u8> {
    [BUSINESS_PREFIX.as_bytes(), &stamp.key()].concat()
}

/// The properties of a batch as a whole, with which those of a message begin too.
pub fn of_batch() -> Vec<u8> {
    let mut bytes = Vec::new();
    properties::push(&mut bytes, UNIQUE_KEY, BLANK_KEY);
    properties::push(&mut bytes, "WAIT", "true");
    bytes
}

pub fn of_message(keys: bool, filter: Option<Filter>) -> Vec<u8> {
    let mut bytes = of_batch();
    let tag = if filter == Some(Filter::Tag) { BLANK_MARK } else { "A" };
    properties::push(&mut bytes, TAGS, [TAG_PREFIX, tag].concat());
    if keys {
        properties::push(&mut bytes, KEYS, [BUSINESS_PREFIX.as_bytes(), &BLANK_KEY].concat());
    }
    if filter == Some(Filter::Sql) {
        properties::push(&mut bytes, MARK_PROPERTY, BLANK_MARK);
    }
    bytes
}

/// The properties of a message that is sent by itself.
pub fn of_single(plan: &Plan, run: u32) -> Vec<u8> {
    let mut bytes = of_message(plan.keys, plan.filter());
    match plan.sending {
        Sending::Plain => {}
        Sending::Scheduled(_) => properties::push(&mut bytes, "TIMER_DELIVER_MS", BLANK_TIME),
        Sending::Transactions => {
            properties::push(&mut bytes, "TRAN_MSG", "true");
            properties::push(&mut bytes, "PGROUP", plan.producer_group(run));
        }
    }
    bytes
}

/// The bytes that a message takes in a batch besides its body.
pub fn batch_overhead(keys: bool, filter: Option<Filter>) -> usize {
    Item { user_flag: 0, body: &[], properties: Properties(&of_message(keys, filter)) }.encoded_len()
}

/// Where the blanks are, in properties or in a header that holds them.
pub struct Blanks {
    keys: Vec<usize>,
    mark: Option<usize>,
    time: Option<usize>,
}

impl Blanks {
    pub fn find(bytes: &[u8]) -> Self {
        Self {
            keys: memmem::find_iter(bytes, &BLANK_KEY).collect(),
            mark: memmem::find(bytes, BLANK_MARK.as_bytes()),
            time: memmem::find(bytes, &BLANK_TIME),
        }
    }

    #[inline]
    pub fn fill_time(&self, time: Millis, bytes: &mut [u8]) {
        if let Some(at) = self.time {
            // The extra digit in front keeps leading zeros.
            let mut digits = itoa::Buffer::new();
            let digits = digits.format(10u64.pow(BLANK_TIME.len() as u32) + time).as_bytes();
            bytes[at..][..BLANK_TIME.len()].copy_from_slice(&digits[1..]);
        }
    }

    #[inline(always)]
    pub fn fill(&self, stamp: Stamp, bytes: &mut [u8]) {
        let key = stamp.key();
        self.keys.iter().for_each(|&at| bytes[at..][..KEY_LEN].copy_from_slice(&key));
        if let Some(at) = self.mark {
            let mut digits = itoa::Buffer::new();
            bytes[at..][..BLANK_MARK.len()].copy_from_slice(digits.format(filter::mark(stamp)).as_bytes());
        }
    }
}

/// The properties of one message after another.
pub struct Labels {
    bytes: Vec<u8>,
    blanks: Blanks,
}

impl Labels {
    pub fn new(keys: bool, filter: Option<Filter>) -> Self {
        let bytes = of_message(keys, filter);
        Self { blanks: Blanks::find(&bytes), bytes }
    }

    #[inline]
    pub fn of(&mut self, stamp: Stamp) -> Properties<'_> {
        self.blanks.fill(stamp, &mut self.bytes);
        Properties(&self.bytes)
    }
}
