//! Topics, groups, and the rules of sending and delivery. Nothing here knows of wire formats or sockets.

mod access;
mod admission;
mod backup;
mod catalog;
mod cursor;
mod dedup;
mod errand;
mod filter;
mod kind;
mod ledger;
mod lite;
mod locks;
mod members;
mod meters;
mod office;
mod offsets;
mod pop;
mod pull;
mod query;
mod refusal;
pub mod repair;
mod replica;
mod reply;
mod retention;
mod retry;
mod routing;
mod scan;
mod send;
mod shard;
mod survey;
mod timers;
mod transactions;
mod unique_key;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

pub use access::{
    ADMIN, Admittance, Limited, Need, Principal, Right, Rules, Secret, User, UserEdit, UserSummary,
    check_user_name,
};
pub use admission::MAX_SEND_WAIT;
use anyhow::ensure;
use bytesize::ByteSize;
use catalog::GroupId;
pub use catalog::{
    Backoff, Group, GroupSettings, Listing, LiteSettings, Permission, Policy, Topic, TopicSettings, names,
};
pub use errand::Errand;
pub use filter::{Filter, Language};
use futures_util::future::join_all;
pub use kind::{DUE, MessageType, PRODUCER_GROUP};
pub use lite::{LITE_TOPIC, LiteEdit, LiteStart, LiteSubscription};
pub use members::{
    Assignment, Client, GroupReport, Inquiry, Introduction, Link, Member, StartFrom, Strategy, Subscription,
    check_client_id,
};
pub use meters::{Flow, Meter, Readings, Traffic, Window};
pub use office::Engagement;
pub use offsets::Target;
pub use pop::{Extension, Pop, Popped, Receipts};
pub use pull::{Pull, Pulled, Selection, Status};
pub use query::KeyQuery;
pub use refusal::{Reason, Refusal};
pub use replica::Replica;
pub use retention::{Retention, WhenFull};
pub use retry::{Failure, original_topic};
pub use routing::{Mail, core_of};
pub use send::{Acknowledge, REGION, Receipt};
use shard::{Limits, Shard};
pub use survey::{
    Body, Doubt, Effect, Fate, Found, GroupSummary, Latencies, Overview, PendingTimer, PendingTimers,
    Progress, QueueState, ReaderTally, Shown, Tallies, TopicProgress, TopicReport, TopicSummary,
};
pub use transactions::{Decision, OpenTransaction, Outcome};
pub use unique_key::UniqueKeys;

use crate::runtime::Host;
use crate::runtime::mailbox::{Address, Outbox};
use crate::store::{self, ARCHIVE, Cache, Flush, Folder, Layout, ShardId, Store};

/// Below this a core could not hold a largest message on its way through.
const MIN_MEMORY_PER_CORE: ByteSize = ByteSize::mib(16);

/// Two segments, so that one can be written again while the next is allocated.
const RESERVE_PER_SHARD: u64 = 256 << 20;
const ARCHIVE_MEMORY: usize = 4 << 20;

/// The same on every core.
#[derive(Clone, Debug)]
pub struct Config {
    pub cluster_name: String,
    pub broker_name: String,
    pub auto_create_topics: bool,
    pub flush: Flush,
    /// For all cores together.
    pub memory: usize,
    /// How many files each core may keep open for reading.
    pub open_files: usize,
    pub retention: Retention,
    /// For each disk. By default it follows from the disk's size.
    pub disk_reserve: Option<u64>,
    /// It starts as a follower, and takes office only when it is told to.
    pub is_replica: bool,
    pub admittance: Admittance,
}

impl Config {
    pub fn check(&self, cores: usize) -> anyhow::Result<()> {
        names::check_broker("--cluster-name", &self.cluster_name)?;
        names::check_broker("--broker-name", &self.broker_name)?;
        ensure!(
            (self.memory / cores) as u64 >= MIN_MEMORY_PER_CORE.0,
            "{} of memory is too little for {cores} cores, which need {MIN_MEMORY_PER_CORE} each; \
             raise --memory or list fewer --cpus",
            ByteSize(self.memory as u64),
        );
        Ok(())
    }

    /// For a shard with `memory`.
    fn store_settings(
        &self,
        (roots, layout): (&[Folder], &Layout),
        shard: ShardId,
        memory: usize,
    ) -> store::Settings {
        let (disk, neighbours) = (layout.folder(roots, shard).space().total, layout.neighbours(shard) as u64);
        let reserve = self.disk_reserve.unwrap_or((disk / 10).min(neighbours * RESERVE_PER_SHARD));
        let room =
            (disk / neighbours).min(self.retention.size.unwrap_or(u64::MAX) / layout.active.len() as u64);
        store::Settings {
            reserve,
            is_replica: self.is_replica,
            ..store::Settings::new(self.flush, memory).within(room)
        }
    }
}

/// One core's part of the broker. Any of them takes any request, and routes it to the shard concerned.
pub struct Broker {
    pub config: Config,
    pub host: Rc<dyn Host>,
    outbox: Outbox<Mail>,
    layout: Layout,
    /// By id. Only the shards of this core are there.
    shards: Vec<Option<Rc<Shard>>>,
    office: office::Office,
    /// When it last took office.
    started_at: Cell<Duration>,
    access: access::Access,
    catalog: RefCell<catalog::Catalog>,
    journal: catalog::Journal,
    unpublished: catalog::Unpublished,
    /// Groups below this are from before the start.
    first_new_group: Cell<GroupId>,
    members: members::Members,
    meters: meters::Meters,
    filters: RefCell<filter::Compiled>,
    lobby: pop::Lobby,
    sends: send::Sends,
    admission: admission::Admission,
    dedup: dedup::Dedup,
    deciding: transactions::Deciding,
}

impl Broker {
    /// Recovers this core's shards and starts their work. On the first core it returns only when every
    /// core is ready for requests. `fail` must stop the process.
    pub async fn start(
        config: Config,
        host: Rc<dyn Host>,
        roots: Vec<Folder>,
        layout: Layout,
        address: Address<Mail>,
        fail: fn(store::Error),
    ) -> store::Result<Rc<Self>> {
        let (outbox, inbox) = address.open();
        let owned: Vec<_> =
            layout.homes.keys().copied().filter(|&id| core_of(id, outbox.cores()) == outbox.core()).collect();

        // In sixteenths: seven for tails and open indexes, four for cold pages, one for sends in flight,
        // one for claimed keys, and three left for connections and tables.
        let sixteenth = config.memory / outbox.cores() / 16;
        let cache = Rc::new(Cache::new(4 * sixteenth, config.open_files));
        let sharers = owned.iter().filter(|&&id| id != ARCHIVE).count().max(1);

        let mut shards = vec![None; usize::from(ShardId::MAX) + 1];
        for id in owned {
            let memory = if id == ARCHIVE { ARCHIVE_MEMORY } else { 7 * sixteenth / sharers };
            let settings = config.store_settings((&roots, &layout), id, memory);
            let store = Store::open(host.clone(), (&roots, &layout), id, cache.clone(), settings).await?;
            shards[usize::from(id)] =
                Some(Rc::new(Shard::new(id, host.clone(), store, Limits::new(sixteenth))));
        }
        let (sends, admission) = (send::Sends::new(&*host), admission::Admission::new(sixteenth));
        let (office, started_at) = Default::default();
        let (catalog, journal, unpublished, first_new_group, members, filters, lobby, deciding) =
            Default::default();
        let (dedup, meters) = (dedup::Dedup::new(sixteenth, layout.homes.len()), meters::Meters::new(&*host));
        let broker = Rc::new(Self {
            access: access::Access::new(&config.admittance),
            config,
            host,
            outbox,
            layout,
            shards,
            office,
            started_at,
            catalog,
            journal,
            unpublished,
            first_new_group,
            members,
            meters,
            filters,
            lobby,
            sends,
            admission,
            dedup,
            deciding,
        });
        for shard in broker.own_shards() {
            shard.store.start(fail);
            broker.spawn(shard.clone().acknowledge_forever(broker.clone()));
            broker.spawn(shard.clone().write_gathered_forever());
        }
        broker.start_mail(inbox);
        broker.spawn(broker.clone().admit_forever());
        broker.spawn(broker.clone().file_counts_forever());
        broker.spawn(broker.clone().expire_silent_forever());
        if broker.outbox.core() == broker.core_of(catalog::SHARD) {
            if broker.config.is_replica {
                broker.publish_catalog().await;
                broker.spawn(broker.clone().publish_received_forever());
            } else {
                broker.take_office().await;
            }
        }
        Ok(broker)
    }

    /// Compiles a filter, unless this core has done so lately.
    pub fn filter(&self, language: Language, expression: &str) -> Result<Arc<Filter>, Refusal> {
        self.filters.borrow_mut().get(language, expression)
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.host.spawn(Box::pin(task));
    }

    /// Refuses further sends on every core, and returns when all that was taken is durable.
    pub async fn stop(self: &Rc<Self>) {
        self.on_every_core(async |broker| join_all(broker.own_shards().map(|shard| shard.stop())).await)
            .await;
    }

    fn own_shards(&self) -> impl Iterator<Item = &Rc<Shard>> {
        self.shards.iter().flatten()
    }
}
