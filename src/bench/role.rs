//! The loop that runs one connection. What it says is up to a [`Role`], which has no socket and no clock.

use std::cell::RefCell;
use std::time::Duration;

use futures_lite::FutureExt;

use super::books::Books;
use super::progress::Gauge;
use super::schedule::{Nanos, nanos};
use crate::remoting::client::{Client, Error, Problem};
use crate::remoting::codec::Frame;
use crate::runtime::{Host, Machine};

/// How often a waiting connection checks whether the run is over, or the broker silent.
const TICK: Nanos = 50_000_000;

pub enum Next {
    /// Wait for a reply.
    Listen,
    /// Wait for a reply or for this time.
    WriteAt(Nanos),
    Finish,
}

/// A connection in some protocol.
pub trait Wire {
    /// Where requests go.
    type Output;
    type Input<'a>;

    fn timeout(&self) -> Duration;
    fn error(&self, problem: Problem) -> Error;
    fn output(&mut self) -> &mut Self::Output;
    /// Waits until something has happened. It may be dropped at any point without loss.
    async fn exchange(
        &mut self,
        handle: impl FnMut(Self::Input<'_>) -> Result<(), Problem>,
    ) -> Result<(), Error>;
}

impl Wire for Client {
    type Output = Vec<u8>;
    type Input<'a> = Frame<'a>;

    fn timeout(&self) -> Duration {
        self.timeout()
    }

    fn error(&self, problem: Problem) -> Error {
        self.error(problem)
    }

    fn output(&mut self) -> &mut Vec<u8> {
        self.output()
    }

    async fn exchange(&mut self, handle: impl FnMut(Frame<'_>) -> Result<(), Problem>) -> Result<(), Error> {
        self.exchange(handle).await
    }
}

pub trait Role<W: Wire = Client> {
    /// Makes the requests that may go out now.
    fn write(&mut self, now: Nanos, books: &mut Books, out: &mut W::Output) -> Next;
    fn read(&mut self, now: Nanos, books: &mut Books, input: W::Input<'_>) -> Result<(), Problem>;
    fn awaits_reply(&self) -> bool;
}

pub fn clock() -> Nanos {
    nanos(Machine.uptime())
}

/// Plays `role` to its end. The clock is read once for each write and each read, not for each message.
pub async fn play<W: Wire>(
    mut role: impl Role<W>,
    mut client: W,
    books: &RefCell<Books>,
    gauge: &Gauge,
) -> Result<(), Error> {
    let mut silent_since = clock();
    let (mut alarm_at, mut alarm) = (0, Machine.sleep(Duration::ZERO));
    while !gauge.is_abandoned() {
        let now = clock();
        if !role.awaits_reply() {
            silent_since = now;
        } else if now - silent_since > nanos(client.timeout()) {
            return Err(client.error(Problem::Silent(client.timeout())));
        }
        if gauge.is_interrupted() && books.borrow().cut_short_at.is_none() {
            books.borrow_mut().cut_short(now);
        }
        let wake_at = match role.write(now, &mut books.borrow_mut(), client.output()) {
            Next::Listen => now + TICK,
            Next::WriteAt(time) => time.min(now + TICK),
            Next::Finish => break,
        };
        if alarm_at <= now || wake_at < alarm_at {
            (alarm_at, alarm) =
                (wake_at, Machine.sleep(Duration::from_nanos(wake_at.saturating_sub(clock()))));
        }

        let mut heard_at = None;
        let exchange = client
            .exchange(|frame| role.read(*heard_at.get_or_insert_with(clock), &mut books.borrow_mut(), frame));
        let ring = async {
            alarm.as_mut().await;
            alarm_at = 0;
            Ok(())
        };
        exchange.or(ring).await?;
        silent_since = heard_at.unwrap_or(silent_since);
        gauge.show(&books.borrow());
    }
    Ok(())
}
