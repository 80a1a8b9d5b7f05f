//! A two-core broker in a [`World`], and clients that call it directly.

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use futures_channel::oneshot;
use futures_util::future::join_all;
use pintle::broker::*;
use pintle::runtime::{Host, LocalFuture, Millis, mailbox};
use pintle::store::message::Message;
use pintle::store::properties::{self, Properties};
use pintle::store::{Flush, Folder, Layout, Position};

use crate::disk::MemoryDisk;
use crate::world::World;

pub const GROUP: &str = "G";
pub const RETRIES: &str = "%RETRY%G";
pub const DEAD_LETTERS: &str = "%DLQ%G";
const CORES: usize = 2;

pub fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

thread_local! {
    /// What the broker has stopped for.
    pub static FAILURE: RefCell<Option<String>> = RefCell::default();
}

pub fn failure() -> Option<String> {
    FAILURE.with_borrow(Clone::clone)
}

fn fail(error: pintle::store::Error) {
    FAILURE.with_borrow_mut(|failure| _ = failure.get_or_insert(error.to_string()));
}

pub fn is_derived(path: &Path) -> bool {
    path.ends_with("checkpoint") || path.extension() == Some("index".as_ref())
}

pub fn config() -> Config {
    Config {
        cluster_name: "cluster".into(),
        broker_name: "broker".into(),
        auto_create_topics: true,
        flush: Flush::Sync,
        memory: 32 << 20,
        open_files: 16,
        retention: Retention { age: 72 * 3_600_000, size: None, when_full: WhenFull::Refuse },
        disk_reserve: None,
        is_replica: false,
        admittance: Default::default(),
    }
}

pub fn roots(world: &Rc<World>) -> Vec<Folder> {
    vec![Folder::new(Rc::new(MemoryDisk(world.clone(), world.storage.clone())), Path::new("data"))]
}

pub struct Rig {
    pub world: Rc<World>,
    cores: Vec<Rc<Broker>>,
    turn: Cell<usize>,
}

impl Rig {
    /// With the topic `T`.
    pub fn new(seed: u64, queues: u32) -> Self {
        let rig = Self::start(World::new(seed), config());
        rig.create("T", queues);
        rig
    }

    pub fn start(world: Rc<World>, config: Config) -> Self {
        Self::try_start(world, config, CORES, || false).unwrap_or_else(|| panic!("{}", failure().unwrap()))
    }

    /// None if the start fails, or `is_over` first.
    pub fn try_start(
        world: Rc<World>,
        config: Config,
        cores: usize,
        is_over: impl Fn() -> bool,
    ) -> Option<Self> {
        let seeks = world.storage.drive.borrow().as_ref().is_some_and(|drive| drive.is_known_to_seek);
        let (roots, is_over) = (roots(&world), || is_over() || failure().is_some());
        let layout =
            world.run_unless(Layout::open(&roots, &*world, cores, &[seeks]), is_over)?.map_err(fail).ok()?;
        let start = |address| {
            let (started, has_started) = oneshot::channel();
            let start =
                Broker::start(config.clone(), world.clone(), roots.clone(), layout.clone(), address, fail);
            world.spawn(Box::pin(async {
                drop(start.await.map(|broker| started.send(broker)).map_err(fail))
            }));
            has_started
        };
        let cores = world.run_unless(join_all(mailbox::network(cores).into_iter().map(start)), is_over)?;
        Some(Self { cores: cores.into_iter().map(Result::unwrap).collect(), world, turn: Cell::new(0) })
    }

    /// kill -9, and a start that now and then has lost its indexes and checkpoints.
    pub fn restart(&mut self) {
        if self.world.random().is_multiple_of(3) {
            self.world.storage.remove(is_derived);
        }
        self.restart_with_derived_files();
    }

    pub fn restart_with_derived_files(&mut self) {
        self.world.crash();
        *self = Self::start(self.world.clone(), self.cores[0].config.clone());
    }

    /// Each core in turn.
    pub fn core(&self) -> &Rc<Broker> {
        &self.cores[self.turn.replace(self.turn.get() + 1) % self.cores.len()]
    }

    /// Waits as an edge would, for the core whose turn is next.
    pub async fn room_to_send(&self) {
        while let core = &self.cores[self.turn.get() % self.cores.len()]
            && !core.has_room_to_send()
        {
            core.room_to_send(self.world.uptime() + MAX_SEND_WAIT).await;
            self.world.pause().await;
        }
    }

    pub fn run<T>(&self, work: impl Future<Output = T>) -> T {
        self.world
            .run_unless(work, || failure().is_some())
            .unwrap_or_else(|| panic!("{}", failure().unwrap()))
    }

    pub fn wait(&self, duration: Duration) {
        self.run(self.world.sleep(duration));
    }

    pub fn create(&self, topic: &str, queues: u32) {
        self.run(self.core().put_topic(topic, TopicSettings::with_queues(queues), Policy::default()))
            .unwrap();
    }

    pub fn set_group(&self, settings: GroupSettings) {
        self.run(self.core().put_group(GROUP, settings, Default::default())).unwrap();
    }

    /// The message's tag is the first letter of its body, and its key is the whole.
    pub async fn sending(&self, topic: &str, queue: u32, body: &str) -> Position {
        self.sending_with(topic, queue, body, &[]).await
    }

    pub async fn sending_with(&self, topic: &str, queue: u32, body: &str, more: &[(&str, &str)]) -> Position {
        self.offering(topic, queue, &[(body, more)]).await.unwrap().positions[0]
    }

    pub fn offering(
        &self,
        topic: &str,
        queue: u32,
        messages: &[(&str, &[(&str, &str)])],
    ) -> impl Future<Output = Result<Sent, Reason>> + use<> {
        offer(self.core(), topic, queue, messages)
    }

    pub fn send(&self, queue: u32, bodies: &[&str]) -> Vec<Position> {
        bodies.iter().map(|body| self.run(self.sending("T", queue, body))).collect()
    }

    /// A client that has sent no heartbeat.
    pub fn stranger(&self) -> Consumer {
        let core = self.core().clone();
        Consumer { world: self.world.clone(), link: core.new_link(false), core, inbox: Rc::default() }
    }

    pub fn join(&self, id: &str, subscriptions: &[(&str, &str)]) -> Consumer {
        self.join_as(id, subscriptions, |_| {})
    }

    /// Each subscription is a topic and its tags.
    pub fn join_as(
        &self,
        id: &str,
        subscriptions: &[(&str, &str)],
        adjust: impl FnOnce(&mut Member),
    ) -> Consumer {
        let consumer = self.stranger();
        let subscribe = |&(topic, tags): &(&str, &str)| {
            (
                topic.into(),
                Subscription { filter: consumer.core.filter(Language::Tags, tags).unwrap(), version: 1 },
            )
        };
        let subscriptions = subscriptions.iter().chain(&[(RETRIES, "*")]).map(subscribe).collect();
        let mut member = Member {
            is_pushed: true,
            client_id: id.into(),
            is_broadcast: false,
            only_pops: false,
            start_from: StartFrom::Last,
            subscriptions,
        };
        adjust(&mut member);
        let groups = [(GROUP.into(), member)].into_iter().collect();
        self.run(consumer.core.heartbeat((consumer.link, consumer.inbox.clone()), id.into(), groups))
            .unwrap();
        consumer
    }

    /// All that a topic's first queue holds.
    pub fn contents(&self, topic: &str) -> Vec<Got> {
        self.contents_of(topic, 0)
    }

    /// The bodies in all the queues of a topic, sorted.
    pub fn delivered(&self, topic: &str) -> Vec<String> {
        let queues = self.core().route(topic).unwrap().queues();
        let mut all: Vec<_> =
            (0..queues).flat_map(|queue| self.contents_of(topic, queue)).map(|got| got.body).collect();
        all.sort();
        all
    }

    /// As one who is no member sees it.
    pub fn contents_of(&self, topic: &str, queue: u32) -> Vec<Got> {
        let (stranger, mut all, mut offset) = (self.stranger(), Vec::new(), 0);
        loop {
            match self
                .run(stranger.core.pull(stranger.request_all("inspectors", topic, queue, offset), free_turn))
            {
                Ok(pulled) if pulled.next < pulled.bounds.end || pulled.status != Status::NothingNew => {
                    all.extend(Got::all(&pulled.records));
                    offset = pulled.next;
                }
                Err(refusal) if refusal.reason != Reason::NoTopic => panic!("{refusal}"),
                _ => return all,
            }
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        self.run(self.core().report(GROUP)).unwrap().warnings
    }
}

/// One send, of messages that are each a body and further properties.
pub fn offer(
    core: &Rc<Broker>,
    topic: &str,
    queue: u32,
    messages: &[(&str, &[(&str, &str)])],
) -> impl Future<Output = Result<Sent, Reason>> + use<> {
    struct Waiter(Cell<Option<oneshot::Sender<Result<Sent, Reason>>>>);
    impl Acknowledge for Waiter {
        fn acknowledge(&self, _: u64, outcome: Result<Receipt<'_>, Refusal>) {
            let sent = |Receipt { queue, first_offset, positions, recall, .. }: Receipt<'_>| Sent {
                queue,
                first_offset,
                positions: positions.into(),
                due: recall.map(|(_, due)| due),
            };
            let _ = self.0.take().unwrap().send(outcome.map(sent).map_err(|refusal| refusal.reason));
        }
    }
    let pack = |(body, more): &(&str, &[(&str, &str)])| {
        let (mut packed, keys) = (Vec::new(), format!("all {body:.40}"));
        for (name, value) in [("TAGS", &body[..1]), ("KEYS", &keys)].iter().chain(*more) {
            properties::push(&mut packed, name, value);
        }
        packed
    };
    let (packed, born_at): (Vec<_>, _) = (messages.iter().map(pack).collect(), core.host.now());
    let drafts = messages.iter().zip(&packed).map(|((body, _), packed)| Message {
        body: body.as_bytes(),
        properties: Properties(packed),
        born_at,
        ..Message::default()
    });
    let (stored, is_stored) = oneshot::channel();
    let waiter = Rc::new(Waiter(Cell::new(Some(stored))));
    let taken = core.send(&core.topic(topic).unwrap(), Some(queue), &drafts.collect::<Vec<_>>(), waiter, 0);
    async move {
        taken.map_err(|refusal| refusal.reason)?;
        is_stored.await.unwrap()
    }
}

pub async fn free_turn() -> Result<(), Refusal> {
    Ok(())
}

#[derive(Clone, Debug, PartialEq)]
pub struct Sent {
    pub queue: u32,
    pub first_offset: u64,
    pub positions: Vec<Position>,
    /// As the recall handle has it.
    pub due: Option<Millis>,
}

#[derive(Clone, Debug)]
pub struct Got {
    pub body: String,
    pub queue: u32,
    pub offset: u64,
    pub position: Position,
    pub stored_at: Millis,
    pub reconsumed: u32,
    pub retry_topic: String,
    /// Of a popped message.
    pub token: Millis,
}

impl Got {
    pub fn all(records: &[u8]) -> Vec<Self> {
        let text = |bytes: &[u8]| String::from_utf8(bytes.into()).unwrap();
        let got = |message: Message<'_>| Self {
            body: text(message.body),
            queue: message.queue,
            offset: message.offset,
            position: Position(message.position),
            stored_at: message.stored_at,
            reconsumed: message.reconsumed,
            retry_topic: text(message.properties.get("RETRY_TOPIC").unwrap_or_default()),
            token: 0,
        };
        Message::decode_all(records).map(got).collect()
    }

    pub fn receipts(&self) -> Receipts<'static> {
        Receipts { group: GROUP, topic: "T", queue: self.queue, token: self.token }
    }
}

pub fn bodies(got: &[Got]) -> Vec<&str> {
    got.iter().map(|got| &*got.body).collect()
}

/// What the broker has said to a client unasked.
#[derive(Default)]
pub struct Inbox(pub RefCell<Vec<String>>);

impl Client for Inbox {
    fn introduce(&self) -> pintle::broker::Introduction {
        unreachable!("no simulation lists its clients")
    }

    fn members_changed(&self, group: &str) {
        self.0.borrow_mut().push(format!("changed {group}"));
    }

    fn rewind(&self, _: &str, topic: &str, offsets: &[(u32, u64)]) {
        self.0.borrow_mut().push(format!("rewind {topic} {offsets:?}"));
    }

    fn deliver_reply(self: Rc<Self>, reply: &Message<'_>) -> LocalFuture<'static, bool> {
        self.0.borrow_mut().push(format!("reply {}", String::from_utf8_lossy(reply.body)));
        Box::pin(async { true })
    }

    fn check_transaction(&self, half: &Message<'_>) -> bool {
        let number = half.properties.get("TRANSACTION_CHECK_TIMES").unwrap();
        self.0.borrow_mut().push(format!(
            "check {} {}",
            half.unique_key().escape_ascii(),
            number.escape_ascii()
        ));
        true
    }

    fn lite_topic_lost(&self, name: &str) {
        self.0.borrow_mut().push(format!("lost {name}"));
    }

    fn disconnect(&self) {
        self.0.borrow_mut().push("disconnect".into());
    }
}

pub struct Consumer {
    world: Rc<World>,
    pub core: Rc<Broker>,
    pub link: Link,
    pub inbox: Rc<Inbox>,
}

impl Consumer {
    pub fn request<'a>(&self, topic: &'a str, queue: u32, offset: u64) -> Pull<'a> {
        let (selection, offset) = (Selection::Subscribed { version: 1 }, Some(offset));
        let (max_messages, max_bytes, wait) = (32, 1 << 20, Duration::ZERO);
        Pull {
            link: self.link,
            group: GROUP,
            topic,
            queue,
            offset,
            commit: None,
            max_messages,
            max_bytes,
            selection,
            wait,
        }
    }

    /// Needs no heartbeat.
    pub fn request_all<'a>(&self, group: &'a str, topic: &'a str, queue: u32, offset: u64) -> Pull<'a> {
        let selection = Selection::Given(self.core.filter(Language::Tags, "*").unwrap());
        Pull { group, selection, max_messages: 1024, ..self.request(topic, queue, offset) }
    }

    pub async fn pulling(&self, pull: Pull<'_>) -> (Status, u64, Vec<Got>) {
        let pulled = self.core.pull(pull, free_turn).await.unwrap();
        (pulled.status, pulled.next, Got::all(&pulled.records))
    }

    /// The status, the next offset, and the bodies joined by spaces.
    pub fn pull(&self, topic: &str, queue: u32, offset: u64) -> (Status, u64, String) {
        let (status, next, got) = self.world.run(self.pulling(self.request(topic, queue, offset)));
        (status, next, bodies(&got).join(" "))
    }

    /// Reads a queue from the group's offset to its end, as a push consumer does.
    pub fn drain(&self, topic: &str, queue: u32) -> Vec<String> {
        let (mut offset, mut all) = (self.resume_at(topic, queue).unwrap(), Vec::new());
        loop {
            let (status, next, got) = self.world.run(self.pulling(self.request(topic, queue, offset)));
            all.extend(got.into_iter().map(|got| got.body));
            // What a pull moves to the retry queue is there for the next one.
            if status == Status::NothingNew && self.pull(topic, queue, next).0 == Status::NothingNew {
                return all;
            }
            offset = next;
            self.commit(topic, queue, offset).unwrap();
        }
    }

    pub fn resume_at(&self, topic: &str, queue: u32) -> Option<u64> {
        self.world.run(self.core.resume_at(self.link, GROUP, topic, queue)).unwrap()
    }

    pub fn commit(&self, topic: &str, queue: u32, offset: u64) -> Result<(), Refusal> {
        self.world.run(self.core.commit_offset(self.link, (GROUP, topic, queue), offset, true))
    }

    pub fn peers(&self) -> Vec<String> {
        self.core.roster(GROUP).peers_of(self.link).into_iter().map(String::from).collect()
    }

    pub fn leave(self) {
        self.world.run(self.core.depart(self.link));
    }

    /// For ten seconds, from any queue of `T`, without waiting.
    pub fn claim(&self, tags: &str, max_messages: usize) -> Pop<'static> {
        let filter = self.core.filter(Language::Tags, tags).unwrap();
        let (invisible, wait, starts_at_first) = (10_000, Duration::ZERO, true);
        Pop {
            group: GROUP,
            topic: "T",
            queue: None,
            max_messages,
            invisible,
            filter,
            wait,
            starts_at_first,
            is_ordered: false,
            attempt_id: None,
            borrower: None,
            client_id: None,
        }
    }

    pub async fn popping(&self, pop: Pop<'_>) -> Vec<Got> {
        let popped = self.core.pop(pop, free_turn, std::future::pending()).await.unwrap();
        Got::all(&popped.records).into_iter().map(|got| Got { token: popped.token, ..got }).collect()
    }

    pub fn pop(&self, pop: Pop<'_>) -> Vec<Got> {
        self.world.run(self.popping(pop))
    }

    pub async fn acknowledging(&self, got: &Got) -> Result<(), Reason> {
        self.core.acknowledge_popped(got.receipts(), vec![got.offset]).await.map_err(|refusal| refusal.reason)
    }

    pub fn acknowledge(&self, got: &Got) -> Result<(), Reason> {
        self.world.run(self.acknowledging(got))
    }
}
