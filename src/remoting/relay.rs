//! Passing a client's requests on to the master, for a node that is not it, and the master's words back.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use foldhash::HashMap;
use futures_lite::FutureExt;

use super::codec::codes::{request, response};
use super::codec::{Command, Framer, Head};
use super::connection::Connection;
use super::fault::Fault;
use super::handlers::{self, Handled};
use crate::cluster::{Onward, Way};
use crate::edge::Hold;
use crate::runtime::Bell;

const READ_BUFFER: usize = 32 << 10;
const WRITTEN_AT_ONCE: usize = 256 << 10;
/// How long a master that has been succeeded may take to answer, before later sends overtake those that it has.
const LAST_ANSWERS: Duration = Duration::from_millis(1000);
/// Of the heartbeat that is said again. Clients count up from zero.
const REPEATED: i32 = i32::MIN;

#[derive(Default)]
pub struct Relay {
    /// No request may be served here without a look at the rest.
    is_engaged: Cell<bool>,
    is_running: Cell<bool>,
    /// The client takes this node for the master.
    is_relied_on: Cell<bool>,
    /// The client's last. Each new master is given it before anything else.
    heartbeat: RefCell<Option<Command<'static>>>,
    heartbeat_size: Cell<usize>,
    waiting: RefCell<VecDeque<(Command<'static>, Hold)>>,
    /// By their numbers.
    unanswered: RefCell<HashMap<i32, Head>>,
    arrived: Bell,
    answered: Bell,
}

impl Connection {
    #[inline]
    pub(super) fn must_relay(&self) -> bool {
        self.relay.is_engaged.get() || !self.broker.is_in_office()
    }

    /// If there is no room for it, the next master waits for the client's next.
    pub(super) fn remember_heartbeat(&self, heartbeat: &Command<'_>) {
        if !self.broker.config.is_replica {
            return;
        }
        self.forget_heartbeat();
        let (relay, ration) = (&self.relay, &self.line.rations.remembered);
        if ration.used() + heartbeat.size() <= ration.limit && self.line.is_open() {
            ration.charge(&relay.heartbeat_size, heartbeat.size());
            relay.heartbeat.replace(Some(heartbeat.clone().into_owned()));
        }
        relay.is_relied_on.update(|is_relied_on| is_relied_on || self.broker.is_in_office());
    }

    pub(super) fn forget_heartbeat(&self) {
        self.relay.heartbeat.take();
        self.line.rations.remembered.charge(&self.relay.heartbeat_size, 0);
    }

    pub(super) fn relay(self: &Rc<Self>, command: Command<'_>) -> Handled {
        let (relay, head) = (&self.relay, command.head);
        relay.is_engaged.set(true);
        let is_in_use = relay.is_relied_on.get() || self.broker.is_in_office();
        match head.code {
            _ if head.is_reply() && !relay.is_running.get() => return Ok(()),
            _ if head.is_reply() => {}
            // Consumers tell every replica of themselves, and the master need not hear it from each.
            request::HEARTBEAT if !is_in_use && handlers::names_consumers(&command) => {
                self.guard(&command)?;
                self.remember_heartbeat(&command);
                self.succeed(head, Vec::new());
                return Ok(());
            }
            request::UNREGISTER_CLIENT if !is_in_use => {
                self.guard(&command)?;
                self.forget_heartbeat();
                self.succeed(head, Vec::new());
                return Ok(());
            }
            request::UNREGISTER_CLIENT => self.forget_heartbeat(),
            request::HEARTBEAT if self.guard(&command).is_ok() => self.remember_heartbeat(&command),
            _ => {}
        }
        let hold = self.line.hold(command.size(), true)?;
        relay.waiting.borrow_mut().push_back((command.into_owned(), hold));
        relay.is_relied_on.set(true);
        relay.arrived.ring();
        if !relay.is_running.replace(true) {
            self.broker.spawn(self.clone().run_relay());
        }
        Ok(())
    }

    async fn run_relay(self: Rc<Self>) {
        let relay = &self.relay;
        while self.line.is_open() {
            let way = self.line.way().await;
            let heartbeat = relay.heartbeat.borrow().clone();
            match way {
                Ok(Way::Onward(onward)) => self.converse(&onward, heartbeat).await,
                Ok(Way::Here) => {
                    let repeated = heartbeat.map(|mut heartbeat| {
                        heartbeat.head = heartbeat.head.one_way();
                        heartbeat
                    });
                    relay.is_engaged.set(false);
                    for command in
                        repeated.into_iter().chain(relay.waiting.take().into_iter().map(|(it, _)| it))
                    {
                        handlers::dispatch(&self, command);
                    }
                    break;
                }
                Err(refusal) => {
                    let requests =
                        relay.waiting.take().into_iter().filter(|(command, _)| !command.head.is_reply());
                    requests.for_each(|(request, _)| self.refuse(request.head, refusal.clone().into()));
                    break;
                }
            }
        }
        relay.waiting.take();
        relay.is_running.set(false);
    }

    /// Returns when the connection to the master has ended, or there is another master.
    async fn converse(&self, onward: &Onward, heartbeat: Option<Command<'static>>) {
        let (relay, host) = (&self.relay, &self.broker.host);
        let succeeded = async {
            onward.outdated().await;
            let lingers = |head: &Head| request::may_linger(head.code);
            relay
                .answered
                .until(|| relay.unanswered.borrow().values().all(lingers))
                .or(host.sleep(LAST_ANSWERS))
                .await;
        };
        let broken = async {
            let _ = self.pass_on(onward, heartbeat).or(self.pass_back(onward)).await;
            host.sleep(crate::edge::RETRY).await;
        };
        self.line.closed().or(succeeded).or(broken).await;
        for (_, head) in relay.unanswered.take().into_iter().filter(|&(opaque, _)| opaque != REPEATED) {
            self.refuse(
                head,
                Fault::new(response::SYSTEM_ERROR, "the master changed or failed before it had answered"),
            );
        }
    }

    async fn pass_on(&self, onward: &Onward, heartbeat: Option<Command<'static>>) -> io::Result<()> {
        let (relay, mut output) = (&self.relay, Vec::new());
        let put = |command: &Command<'_>, output: &mut Vec<u8>| {
            if !command.head.is_reply() && !command.head.is_one_way() {
                relay.unanswered.borrow_mut().insert(command.head.opaque, command.head);
            }
            command.write(output);
        };
        if let Some(mut heartbeat) = heartbeat {
            heartbeat.head = Head { opaque: REPEATED, flag: 0, ..heartbeat.head };
            put(&heartbeat, &mut output);
            onward.socket.write_all(&std::mem::take(&mut output)).await?;
            relay.answered.until(|| relay.unanswered.borrow().is_empty()).await;
        }
        loop {
            relay.arrived.until(|| !relay.waiting.borrow().is_empty() && onward.is_current()).await;
            let mut holds = Vec::new();
            while output.len() < WRITTEN_AT_ONCE
                && let Some((command, hold)) = relay.waiting.borrow_mut().pop_front()
            {
                put(&command, &mut output);
                holds.push(hold);
            }
            onward.socket.write_all(&std::mem::take(&mut output)).await?;
        }
    }

    async fn pass_back(&self, onward: &Onward) -> io::Result<()> {
        let (relay, mut framer, mut buffer) = (&self.relay, Framer::default(), vec![0; READ_BUFFER]);
        while self.line.room_to_reply().await
            && let len @ 1.. = poll_fn(|context| onward.socket.poll_read(context, &mut buffer)).await?
        {
            let pass = |command: Command<'_>| {
                if command.head.is_reply() {
                    relay.unanswered.borrow_mut().remove(&command.head.opaque);
                    relay.answered.ring();
                }
                if command.head.opaque != REPEATED {
                    self.line.write(|output| command.write(output.buffer()));
                }
            };
            framer.feed(&mut buffer[..len], pass).map_err(io::Error::other)?;
            if len == READ_BUFFER {
                self.broker.host.pause().await;
            }
        }
        Ok(())
    }
}
