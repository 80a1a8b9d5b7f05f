//! Where the pops that a core has taken wait until a shard has something for them.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use foldhash::HashMap;

use super::Party;
use crate::broker::catalog::GroupId;
use crate::runtime::Bell;
use crate::store::TopicId;

type Room = (TopicId, Party);
/// The queue asked for and the filter. Pops that have these in common can stand in for each other.
type Kind = (Option<u32>, u64);
/// By the order of arrival.
type Line = BTreeMap<u64, Rc<Bell>>;

/// Only the first of each line is called, and it calls the next as it leaves. So a message costs one or
/// two attempts however many pops are waiting, and goes to the one that has waited longest.
#[derive(Default)]
pub struct Lobby {
    rooms: RefCell<HashMap<Room, HashMap<Kind, Line>>>,
    arrivals: Cell<u64>,
}

pub(super) struct Place<'a> {
    lobby: &'a Lobby,
    key: (Room, Kind, u64),
    pub called: Rc<Bell>,
}

fn call_first(line: &Line) {
    if let Some(first) = line.values().next() {
        first.ring();
    }
}

impl Lobby {
    pub(super) fn enter(&self, room: Room, kind: Kind) -> Place<'_> {
        let (number, called) = (self.arrivals.replace(self.arrivals.get() + 1), Rc::<Bell>::default());
        self.rooms
            .borrow_mut()
            .entry(room)
            .or_default()
            .entry(kind)
            .or_default()
            .insert(number, called.clone());
        Place { lobby: self, key: (room, kind, number), called }
    }

    pub fn call_group(&self, group: GroupId) {
        self.rooms
            .borrow()
            .keys()
            .filter(|(_, party)| party.group == group)
            .for_each(|&room| self.call(room));
    }

    pub fn call_all(&self) {
        self.rooms.borrow().keys().for_each(|&room| self.call(room));
    }

    pub(super) fn call(&self, room: Room) {
        self.rooms.borrow().get(&room).into_iter().flat_map(HashMap::values).for_each(call_first);
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let ((room, kind, number), mut rooms) = (self.key, self.lobby.rooms.borrow_mut());
        let lines = rooms.entry(room).or_default();
        let line = lines.entry(kind).or_default();
        line.remove(&number);
        call_first(line);
        lines.retain(|_, line| !line.is_empty());
        if lines.is_empty() {
            rooms.remove(&room);
        }
    }
}
