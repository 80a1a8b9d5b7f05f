//! What a client may ask of one broker although it concerns another.

use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::{Broker, Decision, MessageType, Outcome, Principal, Refusal};
use crate::runtime::Millis;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Errand {
    /// The verdict of a producer whose group is named as its topic.
    Decide {
        topic: String,
        id: Vec<u8>,
        outcome: Outcome,
    },
    Recall {
        topic: String,
        due: Millis,
        unique_key: Vec<u8>,
    },
    /// For messages of any type, if topics are created automatically.
    AutoCreate {
        topic: String,
    },
}

impl Broker {
    pub async fn run_errand(self: &Rc<Self>, errand: &Errand) -> Result<(), Refusal> {
        let _engagement = self.engage();
        match *errand {
            Errand::Decide { ref topic, ref id, outcome } => {
                let (topic, producer_group) = (Some(&**topic), Some(topic.as_bytes()));
                // The node that was asked has checked the right to the topic.
                let giver = &Principal::Unrestricted;
                self.decide(Decision { giver, outcome, id, position: None, topic, producer_group }).await
            }
            Errand::Recall { ref topic, due, ref unique_key } => self.recall(topic, due, unique_key).await,
            Errand::AutoCreate { ref topic } => {
                self.auto_create_topic(topic, Some(u32::MAX), MessageType::Mixed).await
            }
        }
    }
}
