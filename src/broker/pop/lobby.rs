//! Where the pops that a core has taken wait until a shard has something for them.

use std::cell::RefCell;
use std::rc::Rc;

use event_listener::{Event, EventListener};
use foldhash::HashMap;

use crate::broker::catalog::GroupId;
use crate::store::TopicId;

type Room = (TopicId, GroupId);
/// The queue asked for and the filter. Pops in one line can stand in for each other.
type Line = (Option<u32>, u64);

/// Only the first of each line is called, and it calls the next as it leaves. So a message costs one or
/// two attempts, however many pops are waiting.
#[derive(Default)]
pub struct Lobby(RefCell<HashMap<Room, HashMap<Line, Rc<Event>>>>);

pub(super) struct Place<'a> {
    lobby: &'a Lobby,
    room: Room,
    line: Line,
    call: Rc<Event>,
}

impl Lobby {
    pub(super) fn enter(&self, room: Room, line: Line) -> Place<'_> {
        let call = self.0.borrow_mut().entry(room).or_default().entry(line).or_default().clone();
        Place { lobby: self, room, line, call }
    }

    pub(super) fn call(&self, room: Room) {
        for line in self.0.borrow().get(&room).into_iter().flat_map(HashMap::values) {
            line.notify(1);
        }
    }
}

impl Place<'_> {
    pub fn listen(&self) -> EventListener {
        self.call.listen()
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        self.call.notify(1);
        let mut rooms = self.lobby.0.borrow_mut();
        // The lobby has one reference, and this is the other.
        if Rc::strong_count(&self.call) == 2
            && let Some(lines) = rooms.get_mut(&self.room)
        {
            lines.remove(&self.line);
            if lines.is_empty() {
                rooms.remove(&self.room);
            }
        }
    }
}
