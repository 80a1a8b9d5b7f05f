//! One core's part in one stage of a run.

use std::cell::RefCell;
use std::sync::Arc;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, TryStreamExt};

use super::books::Books;
use super::consumer::Consumer;
use super::plan::{Extent, Plan};
use super::producer::Producer;
use super::progress::Gauge;
use super::role::{clock, play};
use super::schedule::nanos;
use crate::remoting::client::{Client, Error, Master};

/// Who is at work.
#[derive(Clone, Copy)]
pub struct Stage {
    pub producers: u32,
    pub consumers: u32,
}

impl Stage {
    pub fn all_of(plan: &Plan) -> Vec<Self> {
        let both = Self { producers: plan.connections, consumers: plan.consumers };
        match plan.extent {
            Extent::Drain(_) => vec![Self { consumers: 0, ..both }, Self { producers: 0, ..both }],
            Extent::Timed { .. } | Extent::Count(_) => vec![both],
        }
    }
}

#[derive(Clone)]
pub struct Part {
    pub plan: Arc<Plan>,
    pub broker: Master,
    /// Its place among the plan's usable CPUs.
    pub core: usize,
    pub gauge: Arc<Gauge>,
}

impl Part {
    pub async fn perform(self, stage: Stage, mut books: Books) -> Result<Books, Error> {
        let (plan, name, gauge) = (&*self.plan, &*self.broker.name, &*self.gauge);
        let (producers, consumers) =
            (self.connect(stage.producers).await?, self.connect(stage.consumers).await?);

        let start = clock();
        let period = match plan.extent {
            Extent::Timed { warm_up, duration } => start + nanos(warm_up)..start + nanos(warm_up + duration),
            Extent::Count(_) | Extent::Drain(_) => start..start,
        };
        if !producers.is_empty() {
            books.sends.period = period.clone();
        }
        books.deliveries.period = period;
        books.producers_at_work = producers.len();
        books.last_advance = start;

        let (queues, sharers, books) = (books.queues.len(), consumers.len(), RefCell::new(books));
        let roles = FuturesUnordered::new();
        for (place, (_, client)) in consumers.into_iter().enumerate() {
            let consumer = Consumer::new(plan, name, &books.borrow(), (place..queues).step_by(sharers));
            roles.push(play(consumer, client, &books, gauge).boxed_local());
        }
        for (number, client) in producers {
            roles.push(play(Producer::new(plan, name, number, start), client, &books, gauge).boxed_local());
        }
        roles.try_collect::<()>().await?;
        Ok(books.into_inner())
    }

    /// Opens this core's share of `total` connections, each with its number in the run.
    async fn connect(&self, total: u32) -> Result<Vec<(u32, Client)>, Error> {
        let mut clients = Vec::new();
        for number in (self.core as u32..total).step_by(self.plan.usable_cpus().len()) {
            clients.push((number, Client::connect(self.broker.address, self.plan.timeout).await?));
        }
        Ok(clients)
    }
}
