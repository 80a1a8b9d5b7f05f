//! Counting and timing what passes through. Each core keeps its own figures, and a reader adds them up.

mod series;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use derive_more::{Add, Sum};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use series::Series;
pub use series::{Flow, Window};

use super::Broker;
use super::catalog::GroupId;
use crate::runtime::{Bell, Host, Millis, Timings};
use crate::store::TopicId;
use crate::store::message::count_records;

const FILED_AFTER: Duration = Duration::from_secs(1);
/// With more sends than this in flight, one in so many is timed: the clock is a noticeable part of a small send.
/// A prime does not fall in step with a client's batches.
const SENDS_PER_SAMPLE: u32 = 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Meter {
    AllReceived,
    AllDelivered,
    Received(TopicId),
    Delivered(TopicId, GroupId),
    SentBack(TopicId, GroupId),
}

#[derive(Clone, Copy, Debug, Default, Add, Sum, Serialize, Deserialize)]
pub struct Traffic {
    pub messages: Flow,
    /// With the messages' properties and headers.
    pub bytes: Flow,
}

/// When a send was taken, and how many it stands for.
pub struct Stopwatch(Duration, u32);

#[derive(Default)]
pub struct Meters {
    pub started_at: Millis,
    /// Messages and bytes. Counting here takes no look at the clock.
    unfiled: RefCell<HashMap<Meter, [u64; 2]>>,
    counted: Bell,
    series: RefCell<HashMap<Meter, Box<[Series; 2]>>>,
    untimed_sends: Cell<u32>,
    /// From a send's arrival to its acknowledgement.
    pub sends: RefCell<Timings>,
    /// Reading the messages of a pull or a pop, without the wait for some to come.
    pub pulls: RefCell<Timings>,
}

impl Meters {
    pub fn new(host: &dyn Host) -> Self {
        Self { started_at: host.now(), ..Self::default() }
    }

    #[inline]
    pub fn count(&self, meter: Meter, messages: usize, bytes: usize) {
        let mut unfiled = self.unfiled.borrow_mut();
        let counts = unfiled.entry(meter).or_insert_with(|| {
            self.counted.ring();
            [0; 2]
        });
        *counts = [counts[0] + messages as u64, counts[1] + bytes as u64];
    }

    #[inline]
    pub fn time_send(&self, in_flight: usize, host: &dyn Host) -> Option<Stopwatch> {
        let sends = self.untimed_sends.get() + 1;
        let is_timed = sends == SENDS_PER_SAMPLE || in_flight < SENDS_PER_SAMPLE as usize;
        self.untimed_sends.set(if is_timed { 0 } else { sends });
        is_timed.then(|| Stopwatch(host.uptime(), sends))
    }

    pub fn stop(&self, Stopwatch(taken_at, weight): Stopwatch, host: &dyn Host) {
        self.sends.borrow_mut().record(host.uptime() - taken_at, weight.into());
    }

    fn file(&self, now: Millis) {
        let mut all = self.series.borrow_mut();
        for (meter, counts) in self.unfiled.borrow_mut().drain() {
            let overall = match meter {
                Meter::Received(_) => Some(Meter::AllReceived),
                Meter::Delivered(..) => Some(Meter::AllDelivered),
                _ => None,
            };
            for meter in [meter].into_iter().chain(overall) {
                let series = all.entry(meter).or_default();
                series.iter_mut().zip(counts).for_each(|(series, count)| series.add(count, now));
            }
        }
    }

    /// Those that are `wanted` and have counted anything.
    fn read(&self, now: Millis, wanted: Option<&[Meter]>) -> Vec<(Meter, Traffic)> {
        self.file(now);
        let read = |series: &mut [Series; 2]| {
            let [messages, bytes] = series.each_mut().map(|series| series.flow(self.started_at, now));
            Traffic { messages, bytes }
        };
        let mut all = self.series.borrow_mut();
        match wanted {
            Some(wanted) => wanted.iter().filter_map(|it| Some((*it, read(all.get_mut(it)?)))).collect(),
            None => all.iter_mut().map(|(meter, series)| (*meter, read(series))).collect(),
        }
    }

    pub fn retain(&self, keeps_topic: impl Fn(TopicId) -> bool, keeps_group: impl Fn(GroupId) -> bool) {
        self.series.borrow_mut().retain(|meter, _| match *meter {
            Meter::AllReceived | Meter::AllDelivered => true,
            Meter::Received(topic) => keeps_topic(topic),
            Meter::Delivered(topic, group) | Meter::SentBack(topic, group) => {
                keeps_topic(topic) && keeps_group(group)
            }
        });
    }
}

/// What all cores have counted.
pub struct Readings(HashMap<Meter, Traffic>);

impl Readings {
    pub fn of(&self, meter: Meter) -> Traffic {
        self.0.get(&meter).copied().unwrap_or_default()
    }
}

impl Broker {
    pub fn started_at(&self) -> Millis {
        self.meters.started_at
    }

    /// For the `records` that a pull or a pop has been reading `since` that uptime.
    pub(super) fn note_delivery(&self, topic: TopicId, group: GroupId, records: &[u8], since: Duration) {
        if !records.is_empty() {
            let messages = count_records(records);
            self.charge_delivery(group, messages);
            self.meters.count(Meter::Delivered(topic, group), messages, records.len());
            self.meters.pulls.borrow_mut().record(self.host.uptime() - since, 1);
        }
    }

    /// Of the `wanted` meters, or of all.
    pub async fn readings(self: &Rc<Self>, wanted: Option<Vec<Meter>>) -> Readings {
        let read = async move |broker: &Rc<Self>| broker.meters.read(broker.host.now(), wanted.as_deref());
        let mut sums = HashMap::<_, Traffic>::default();
        for (meter, traffic) in self.on_every_core(read).await.into_iter().flatten() {
            sums.entry(meter).and_modify(|sum| *sum = *sum + traffic).or_insert(traffic);
        }
        Readings(sums)
    }

    pub async fn traffic(self: &Rc<Self>, meter: Meter) -> Traffic {
        self.readings(Some(vec![meter])).await.of(meter)
    }

    pub(super) async fn file_counts_forever(self: Rc<Self>) {
        loop {
            self.meters.counted.rung().await;
            self.host.sleep(FILED_AFTER).await;
            self.meters.file(self.host.now());
        }
    }
}
