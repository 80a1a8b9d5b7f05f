//! One core's part in one stage of a run.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, TryStreamExt};

use super::books::Books;
use super::consumer::Consumer;
use super::grpc::{Calls, Receiver, Sender, message_groups};
use super::member::{self, Member, consumer_heartbeat, producer_heartbeat};
use super::plan::{Extent, Plan, Reading, Sending};
use super::popper::Popper;
use super::producer::Producer;
use super::progress::Gauge;
use super::querier::Querier;
use super::role::{clock, play};
use super::schedule::Nanos;
use super::setup;
use super::watcher::Watcher;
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
            Extent::Drain(_) | Extent::Query(..) => {
                vec![Self { consumers: 0, ..both }, Self { producers: 0, ..both }]
            }
            Extent::Timed(_) | Extent::Count(_) => vec![both],
            Extent::Idle(_) => vec![Self { producers: 0, ..both }],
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
    pub async fn perform(self, stage: Stage, books: Books) -> Result<Books, Error> {
        match self.plan.grpc {
            Some(endpoint) => self.over_grpc(endpoint, stage, books).await,
            None => self.over_remoting(stage, books).await,
        }
    }

    async fn over_grpc(self, endpoint: SocketAddr, stage: Stage, mut books: Books) -> Result<Books, Error> {
        let (plan, gauge, group) = (&*self.plan, &*self.gauge, self.plan.consumer_group(books.run));
        self.prepare(&mut self.connect(stage.consumers.min(1)).await?, &group, &books).await?;
        let (groups, mut senders, mut receivers) = (message_groups(plan.queues), Vec::new(), Vec::new());
        let connect = async |name: &str, number| {
            Calls::connect(endpoint, &plan.passport, &format!("{group}@{name}-{number}"), plan.timeout).await
        };
        for number in self.share_of(stage.producers) {
            senders.push((number, connect("producer", number).await?));
        }
        for number in self.share_of(stage.consumers) {
            let (receiver, mut calls) =
                (Receiver::new(plan, &self.broker.name, &group), connect("consumer", number).await?);
            calls.introduce(receiver.settings()).await?;
            receivers.push((receiver, calls));
        }

        let (start, books) = (self.start(&mut books, senders.len()), RefCell::new(books));
        let sending = senders.into_iter().map(|(number, calls)| {
            play(Sender::new(plan, &groups, number, start), calls, &books, gauge).boxed_local()
        });
        let receiving =
            receivers.into_iter().map(|(receiver, calls)| play(receiver, calls, &books, gauge).boxed_local());
        receiving.chain(sending).collect::<FuturesUnordered<_>>().try_collect::<()>().await?;
        Ok(books.into_inner())
    }

    async fn over_remoting(self, stage: Stage, mut books: Books) -> Result<Books, Error> {
        let (plan, name, gauge) = (&*self.plan, &*self.broker.name, &*self.gauge);
        let run = books.run;
        let (group, producer_group) = (plan.consumer_group(run), plan.producer_group(run));
        let (mut producers, mut consumers) =
            (self.connect(stage.producers).await?, self.connect(stage.consumers).await?);
        self.prepare(&mut consumers, &group, &books).await?;
        if plan.sending == Sending::Transactions {
            for (number, client) in &mut producers {
                member::join(&producer_heartbeat(&producer_group, *number), client).await?;
            }
        }
        books.is_watched = plan.watches_queues() && !producers.is_empty();
        let watchers =
            self.connect(if books.is_watched { plan.usable_cpus().len() as u32 } else { 0 }).await?;

        let start = self.start(&mut books, producers.len());
        let (queues, sharers, books) = (books.queues.len(), consumers.len(), RefCell::new(books));
        let roles = FuturesUnordered::new();
        for (place, (number, client)) in consumers.into_iter().enumerate() {
            let puller =
                || Consumer::new(plan, name, &group, &books.borrow(), (place..queues).step_by(sharers));
            let heartbeat = || consumer_heartbeat(plan, &group, number);
            roles.push(match (plan.extent, plan.reading) {
                (Extent::Query(..), _) => {
                    play(Querier::new(plan, &books.borrow()), client, &books, gauge).boxed_local()
                }
                (_, Reading::Pull) => play(puller(), client, &books, gauge).boxed_local(),
                (_, Reading::Filtered(_)) => {
                    play(Member::new(puller(), heartbeat(), start), client, &books, gauge).boxed_local()
                }
                (_, Reading::Pop) => {
                    let popper = Popper::new(plan, name, &group);
                    play(Member::new(popper, heartbeat(), start), client, &books, gauge).boxed_local()
                }
            });
        }
        for (number, client) in producers {
            let producer = Producer::new(plan, name, run, number, start);
            roles.push(if plan.sending == Sending::Transactions {
                let heartbeat = producer_heartbeat(&producer_group, number);
                play(Member::new(producer, heartbeat, start), client, &books, gauge).boxed_local()
            } else {
                play(producer, client, &books, gauge).boxed_local()
            });
        }
        for (_, client) in watchers {
            roles.push(play(Watcher::new(plan), client, &books, gauge).boxed_local());
        }
        roles.try_collect::<()>().await?;
        Ok(books.into_inner())
    }

    /// Starts the clock of the stage.
    fn start(&self, books: &mut Books, producers: usize) -> Nanos {
        let start = clock();
        let period = match self.plan.extent {
            Extent::Timed(timing) | Extent::Idle(timing) => timing.period(start),
            Extent::Query(_, timing) if producers == 0 => timing.period(start),
            Extent::Count(_) | Extent::Drain(_) | Extent::Query(..) => start..start,
        };
        if producers == 0 {
            (books.deliveries.period, books.answers.period) = (period.clone(), period);
        } else {
            books.measure_sends(period);
        }
        books.producers_at_work = producers;
        books.last_advance = start;
        start
    }

    /// Does what consumers need before they start, and what should not be timed.
    async fn prepare(
        &self,
        consumers: &mut [(u32, Client)],
        group: &str,
        books: &Books,
    ) -> Result<(), Error> {
        let plan = &*self.plan;
        if plan.reading != Reading::Pull {
            for (number, client) in &mut *consumers {
                member::join(&consumer_heartbeat(plan, group, *number), client).await?;
            }
        }
        let Some((_, client)) = consumers.first_mut() else { return Ok(()) };
        if plan.reading == Reading::Pop {
            setup::skip_older_messages(plan, group, client, books).await?;
        }
        setup::await_backlog(plan, client, books).await
    }

    /// This core's numbers among `total` connections.
    fn share_of(&self, total: u32) -> impl Iterator<Item = u32> {
        (self.core as u32..total).step_by(self.plan.usable_cpus().len())
    }

    async fn connect(&self, total: u32) -> Result<Vec<(u32, Client)>, Error> {
        let mut clients = Vec::new();
        for number in self.share_of(total) {
            clients.push((
                number,
                Client::connect(self.broker.address, &self.plan.passport, self.plan.wait_and_timeout().1)
                    .await?,
            ));
        }
        Ok(clients)
    }
}
