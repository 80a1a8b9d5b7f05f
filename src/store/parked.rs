//! Messages that are in no queue, and that only the ledger can find again.

use serde::{Deserialize, Serialize};

use super::log::record::{self, Kind};
use super::message::Message;
use super::payload::{self, Stored};
use super::{Entry, Ledger, Position, Result, Store, TopicId, stored_size};

/// The most that the change after a parked message may take.
const ROOM_FOR_CHANGE: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parked {
    pub position: Position,
    size: u32,
}

impl<L: Ledger> Store<L> {
    /// Appends `message` and, in the same atomic step, what `change` makes of its place.
    pub fn park(
        &self,
        topic: TopicId,
        message: &Message<'_>,
        change: impl FnOnce(Parked) -> L::Change,
    ) -> Parked {
        let size = stored_size(message);
        self.make_room(size + ROOM_FOR_CHANGE);
        let position = self.log.append(Kind::Parked, true, size - record::HEADER, |position, out| {
            payload::put_message(
                out,
                topic,
                &Message { position: message.first_position(position), ..*message },
            );
        });
        self.state.apply_parked(topic, position, size, message);
        let parked = Parked { position, size: size as u32 };
        let (change, mut room) = (change(parked), [0; ROOM_FOR_CHANGE]);
        let encoded = postcard::to_slice(&change, &mut room).expect("such a change is small");
        self.log.append(Kind::Change, false, encoded.len(), |_, out| out.copy_from_slice(encoded));
        self.state.apply_change(change);
        parked
    }

    /// A parked message in RocketMQ's layout.
    pub async fn load_parked(&self, Parked { position, size }: Parked) -> Result<Vec<u8>> {
        let (entry, mut record) = (Entry { position, size, ..Entry::default() }, Vec::new());
        self.load(&[entry], |stored| record = stored.bytes.to_vec()).await.map(|()| record)
    }

    /// The parked message that seems to start at `position`, which may be anything that a client sent.
    pub async fn parked_at(&self, position: Position) -> Result<Option<(TopicId, Vec<u8>)>> {
        let payload = self.payload_at(position, Kind::Parked).await?;
        Ok(payload.as_deref().map(Stored::of).map(|stored| (stored.topic, stored.bytes.to_vec())))
    }
}
