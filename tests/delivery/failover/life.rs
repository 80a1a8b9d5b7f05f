//! One run of a process, whose tasks can be paused or killed while the rest of the world goes on.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Duration;

use pintle::runtime::{Host, LocalFuture, Millis};
use slab::Slab;

use crate::world::World;

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Running,
    Paused,
    Dead,
}

pub struct Process {
    state: Cell<State>,
    tasks: RefCell<Slab<Option<Waker>>>,
}

#[derive(Clone)]
pub struct Life(pub Rc<World>, Rc<Process>);

impl Life {
    pub fn new(world: &Rc<World>, state: State) -> Self {
        Self(world.clone(), Rc::new(Process { state: Cell::new(state), tasks: RefCell::default() }))
    }

    pub fn state(&self) -> State {
        self.1.state.get()
    }

    pub fn set(&self, state: State) {
        if self.1.state.replace(state) == State::Dead {
            return self.1.state.set(State::Dead);
        }
        self.1.tasks.borrow().iter().filter_map(|(_, waker)| waker.as_ref()).for_each(Waker::wake_by_ref);
    }
}

impl Host for Life {
    fn now(&self) -> Millis {
        self.0.now()
    }

    fn uptime(&self) -> Duration {
        self.0.uptime()
    }

    fn sleep(&self, duration: Duration) -> LocalFuture<'static, ()> {
        self.0.sleep(duration)
    }

    fn pause(&self) -> LocalFuture<'static, ()> {
        self.0.pause()
    }

    fn random(&self) -> u64 {
        self.0.random()
    }

    fn touched_page(&self) -> Option<memmap2::MmapMut> {
        None
    }

    fn spawn(&self, mut task: LocalFuture<'static, ()>) {
        let (process, slot) = (self.1.clone(), self.1.tasks.borrow_mut().insert(None));
        self.0.spawn(Box::pin(poll_fn(move |context| {
            process.tasks.borrow_mut()[slot].get_or_insert_with(|| context.waker().clone());
            let poll = match process.state.get() {
                State::Running => task.as_mut().poll(context),
                State::Paused => Poll::Pending,
                State::Dead => Poll::Ready(()),
            };
            poll.map(|()| drop(process.tasks.borrow_mut().remove(slot)))
        })));
    }
}
