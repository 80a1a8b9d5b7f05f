//! Dividing a topic's queues for clients that leave it to the broker.

use std::collections::BTreeSet;

use crate::broker::Broker;

#[derive(Clone, Copy, Debug)]
pub enum Strategy {
    /// Each member gets a run of neighbouring queues.
    Runs,
    /// Queues are dealt out one by one.
    Dealt,
}

#[derive(Debug, PartialEq)]
pub enum Assignment {
    /// Every member pops from all the queues, so that there can be more members than queues.
    PopAll,
    Pull(Vec<u32>),
}

impl Broker {
    /// The topic's `queues` are those of all its brokers, counted through.
    pub fn assignment(
        &self,
        group: &str,
        (topic, queues): (&str, u32),
        client_id: &str,
        strategy: Strategy,
    ) -> Assignment {
        if queues > 0 && self.group(group).is_ok_and(|group| group.popped_topics.contains(topic)) {
            return Assignment::PopAll;
        }
        let roster = self.roster(group);
        if roster.members.iter().any(|(_, member)| member.is_broadcast && member.client_id == client_id) {
            return Assignment::Pull((0..queues).collect());
        }
        let readers = roster.dividers().filter(|member| member.subscriptions.contains_key(topic));
        let readers: BTreeSet<_> = readers.map(|member| &*member.client_id).collect();
        let place = readers.iter().position(|reader| *reader == client_id);
        Assignment::Pull(
            place.map_or(Vec::new(), |place| share(queues, place as u32, readers.len() as u32, strategy)),
        )
    }
}

fn share(queues: u32, place: u32, readers: u32, strategy: Strategy) -> Vec<u32> {
    let start_of = |place: u32| place * (queues / readers) + place.min(queues % readers);
    match strategy {
        Strategy::Runs => (start_of(place)..start_of(place + 1)).collect(),
        Strategy::Dealt => (place..queues).step_by(readers as usize).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_are_those_that_clients_would_work_out() {
        let shares = |queues, strategy| [0, 1, 2].map(|place| share(queues, place, 3, strategy));
        assert_eq!(shares(8, Strategy::Runs), [vec![0, 1, 2], vec![3, 4, 5], vec![6, 7]]);
        assert_eq!(shares(8, Strategy::Dealt), [vec![0, 3, 6], vec![1, 4, 7], vec![2, 5]]);
        assert_eq!(shares(2, Strategy::Runs), [vec![0], vec![1], vec![]]);
    }
}
