//! Topics and the rules of sending and delivery. Nothing here knows of wire formats or sockets.

mod catalog;
mod filter;
mod ledger;
mod names;
mod pull;
mod refusal;
mod routing;
mod send;
mod shard;
mod topic;
mod unique_key;

use std::cell::RefCell;
use std::rc::Rc;

use anyhow::ensure;
use bytesize::ByteSize;
pub use filter::Filter;
pub use names::AUTO_CREATE_TEMPLATE;
pub use pull::{Pull, Pulled, Status};
pub use refusal::{Reason, Refusal};
pub use routing::Mail;
pub use send::{Acknowledge, Receipt};
use shard::Shard;
pub use topic::{Permission, Topic, TopicSettings};

use crate::runtime::Host;
use crate::runtime::mailbox::{Address, Outbox};
use crate::store::{self, Cache, Flush, Folder, Manifest, ShardId};

/// Below this a core could not hold a largest message on its way through.
const MIN_MEMORY_PER_CORE: ByteSize = ByteSize::mib(16);

/// The same on every core.
#[derive(Clone, Debug)]
pub struct Config {
    pub cluster_name: String,
    pub broker_name: String,
    pub auto_create_topics: bool,
    pub flush: Flush,
    /// For all cores together.
    pub memory: usize,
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
}

/// One core's part of the broker. Any of them takes any request, and routes it to the shard concerned.
pub struct Broker {
    pub config: Config,
    pub host: Rc<dyn Host>,
    outbox: Outbox<Mail>,
    /// By id. Only the shards of this core are there.
    shards: Vec<Option<Rc<Shard>>>,
    topics: RefCell<catalog::Topics>,
    sends: send::Sends,
}

impl Broker {
    /// Recovers this core's shards and starts their work. On the first core it returns only when every
    /// core is ready for requests. `fail` must stop the process.
    pub async fn start(
        config: Config,
        host: Rc<dyn Host>,
        root: Folder,
        manifest: Manifest,
        address: Address<Mail>,
        fail: fn(store::Error),
    ) -> store::Result<Rc<Self>> {
        let (outbox, inbox) = address.open();
        let owned = (outbox.core()..manifest.shards).step_by(outbox.cores());

        // In sixteenths: nine for tails and open indexes, four for cold pages, one for sends in flight,
        // and two left for connections and tables.
        let sixteenth = config.memory / outbox.cores() / 16;
        let cache = Rc::new(Cache::new(4 * sixteenth));
        let settings = store::Settings::new(config.flush, 9 * sixteenth / owned.len().max(1));

        let mut shards = vec![None; manifest.shards];
        for id in owned {
            let store =
                store::Store::open(host.clone(), &root, &manifest, id as ShardId, cache.clone(), settings);
            shards[id] = Some(Rc::new(Shard::new(host.clone(), store.await?)));
        }
        let sends = send::Sends::new(sixteenth, &*host);
        let broker = Rc::new(Self { config, host, outbox, shards, topics: RefCell::default(), sends });
        for shard in broker.own_shards() {
            shard.store.start(fail);
            broker.spawn(shard.clone().acknowledge_forever(broker.clone()));
        }
        broker.start_mail(inbox);
        if broker.outbox.core() == broker.core_of(catalog::SHARD) {
            broker.publish_catalog().await;
        }
        Ok(broker)
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + 'static) {
        self.host.spawn(Box::pin(task));
    }

    /// Refuses further sends on every core, and returns when all that was taken is durable.
    pub async fn stop(self: &Rc<Self>) {
        self.on_every_core(async |broker| {
            broker.own_shards().for_each(|shard| shard.refuse_sends());
            futures_util::future::join_all(broker.own_shards().map(|shard| shard.store.settle())).await;
        })
        .await;
    }

    fn own_shards(&self) -> impl Iterator<Item = &Rc<Shard>> {
        self.shards.iter().flatten()
    }
}
