//! Connections that are slow, take little at a time, stall in either direction, and break.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use pintle::runtime::Host;
use pintle::runtime::net::Socket;

use crate::world::World;

pub const MAX_MACHINES: usize = 4;

/// One direction of a connection.
#[derive(Default)]
struct Pipe {
    on_the_way: RefCell<VecDeque<u8>>,
    arrived: RefCell<VecDeque<u8>>,
    is_carrying: Cell<bool>,
    /// By the writer, and as the reader sees it.
    is_closed: [Cell<bool>; 2],
    reader: Cell<Option<Waker>>,
    writer: Cell<Option<Waker>>,
}

impl Pipe {
    fn wake(&self) {
        [self.reader.take(), self.writer.take()].into_iter().flatten().for_each(Waker::wake);
    }
}

pub struct End {
    network: Rc<Network>,
    /// Its own machine, and the other's.
    machines: (usize, usize),
    output: Rc<Pipe>,
    input: Rc<Pipe>,
    /// Its machine has lost power, and tells nobody.
    is_mute: Cell<bool>,
}

pub struct Network {
    world: Rc<World>,
    /// From one machine to another.
    pub is_cut: [[Cell<bool>; MAX_MACHINES]; MAX_MACHINES],
    window: usize,
    ends: RefCell<Vec<Weak<End>>>,
}

impl Network {
    pub fn new(world: &Rc<World>) -> Rc<Self> {
        let (window, is_cut, ends) = (1000 << (world.random() % 8), Default::default(), RefCell::default());
        Rc::new(Self { world: world.clone(), is_cut, window, ends })
    }

    pub fn connects(&self, one: usize, other: usize) -> bool {
        !self.is_cut[one][other].get() && !self.is_cut[other][one].get()
    }

    pub async fn delay(&self) {
        let longest = if self.world.random().is_multiple_of(60) { 40_000 } else { 800 };
        self.world.sleep(Duration::from_micros(30 + self.world.random() % longest)).await;
    }

    pub fn connect(self: &Rc<Self>, from: usize, to: usize) -> [Rc<dyn Socket>; 2] {
        let (there, back): (Rc<Pipe>, Rc<Pipe>) = Default::default();
        self.ends.borrow_mut().retain(|end| end.strong_count() > 0);
        [((from, to), there.clone(), back.clone()), ((to, from), back, there)].map(
            |(machines, output, input)| {
                let end =
                    Rc::new(End { network: self.clone(), machines, output, input, is_mute: false.into() });
                self.ends.borrow_mut().push(Rc::downgrade(&end));
                end as Rc<dyn Socket>
            },
        )
    }

    fn ends_at(&self, machine: usize) -> Vec<Rc<End>> {
        self.ends.borrow().iter().filter_map(Weak::upgrade).filter(|end| end.machines.0 == machine).collect()
    }

    pub fn lose_power(&self, machine: usize) {
        for end in self.ends_at(machine) {
            end.is_mute.set(true);
            end.output.on_the_way.take();
        }
    }

    /// Breaks about half of a machine's connections, and loses what they were carrying.
    pub fn reset_some(&self, machine: usize) {
        for end in self.ends_at(machine).into_iter().filter(|_| self.world.random().is_multiple_of(2)) {
            for pipe in [&end.output, &end.input] {
                pipe.on_the_way.take();
                pipe.is_closed.iter().for_each(|is_closed| is_closed.set(true));
                pipe.wake();
            }
        }
    }
}

impl End {
    fn carry(&self) {
        let (network, pipe, (from, to)) = (self.network.clone(), self.output.clone(), self.machines);
        if pipe.is_carrying.replace(true) {
            return;
        }
        self.network.world.spawn(Box::pin(async move {
            network.delay().await;
            while network.is_cut[from][to].get() {
                network.world.sleep(Duration::from_millis(200)).await;
            }
            pipe.arrived.borrow_mut().append(&mut pipe.on_the_way.borrow_mut());
            pipe.is_closed[1].set(pipe.is_closed[0].get());
            pipe.is_carrying.set(false);
            pipe.wake();
        }));
    }
}

impl Drop for End {
    fn drop(&mut self) {
        if !self.is_mute.get() {
            self.output.is_closed[0].set(true);
            self.carry();
        }
    }
}

impl Socket for End {
    fn poll_read(&self, context: &mut Context<'_>, buffer: &mut [u8]) -> Poll<io::Result<usize>> {
        let mut arrived = self.input.arrived.borrow_mut();
        if arrived.is_empty() && !self.input.is_closed[1].get() {
            self.input.reader.set(Some(context.waker().clone()));
            return Poll::Pending;
        }
        self.input.wake();
        Poll::Ready(io::Read::read(&mut *arrived, buffer))
    }

    fn poll_write_vectored(
        &self,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut on_the_way = self.output.on_the_way.borrow_mut();
        let (before, room) = (on_the_way.len(), self.network.window - self.output.arrived.borrow().len());
        if self.input.is_closed[1].get() {
            return Poll::Ready(Err(io::ErrorKind::BrokenPipe.into()));
        } else if before == room {
            self.output.writer.set(Some(context.waker().clone()));
            return Poll::Pending;
        }
        for slice in slices {
            let len = slice.len().min(room - on_the_way.len());
            on_the_way.extend(&slice[..len]);
        }
        self.carry();
        Poll::Ready(Ok(on_the_way.len() - before))
    }
}
