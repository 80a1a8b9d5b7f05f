//! The papers as `openraft`'s log and state machine.

use std::fmt::Debug;
use std::io;
use std::ops::RangeBounds;
use std::sync::Arc;

use futures_lite::{Stream, StreamExt};
use openraft::storage::{EntryResponder, IOFlushed, RaftLogStorage, RaftStateMachine};
use openraft::type_config::alias::{
    EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf, VoteOf,
};
use openraft::{
    EntryPayload, LogState, OptionalSend, RaftLogReader, RaftSnapshotBuilder, SnapshotMeta, StoredMembership,
};

use super::Types;
use super::papers::{Applied, Papers};
use crate::cluster::charter::Charter;

pub type Snapshot = SnapshotOf<Types, Arc<Charter>>;

impl From<Applied> for Snapshot {
    fn from(Applied { last, membership, charter }: Applied) -> Self {
        Self { meta: SnapshotMeta { last_log_id: last, last_membership: membership }, snapshot: charter }
    }
}

impl Applied {
    pub fn of(meta: SnapshotMetaOf<Types>, charter: Arc<Charter>) -> Self {
        Self { last: meta.last_log_id, membership: meta.last_membership, charter }
    }
}

impl RaftLogReader<Types> for Papers {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + OptionalSend,
    {
        Ok(self
            .contents()
            .log
            .iter()
            .filter(|(index, _)| range.contains(index))
            .map(|(_, entry)| entry.clone())
            .collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.contents().vote)
    }
}

impl RaftLogStorage<Types> for Papers {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let contents = self.contents();
        let last_log_id = contents.log.values().next_back().map(|entry| entry.log_id).or(contents.purged);
        Ok(LogState { last_purged_log_id: contents.purged, last_log_id })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.contents().vote = Some(*vote);
        self.save().await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>, IntoIter: OptionalSend> + OptionalSend,
    {
        self.contents().log.extend(entries.into_iter().map(|entry| (entry.log_id.index, entry)));
        let papers = self.clone();
        tokio::spawn(async move { flushed.io_completed(papers.save().await) });
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.contents().log.retain(|&index, _| Some(index) <= last.map(|last| last.index));
        self.save().await
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        self.contents().log.retain(|&index, _| index > last.index);
        self.contents().purged = Some(last);
        self.save().await
    }
}

impl RaftSnapshotBuilder<Types> for Papers {
    type SnapshotData = Arc<Charter>;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        let applied = self.contents().applied.clone();
        self.contents().snapshot = Some(applied.clone());
        self.save().await.map(|()| applied.into())
    }
}

impl RaftStateMachine<Types> for Papers {
    type SnapshotBuilder = Self;
    type SnapshotData = Arc<Charter>;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let applied = &self.contents().applied;
        Ok((applied.last, applied.membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + OptionalSend,
    {
        let mut answers = Vec::new();
        while let Some((entry, responder)) = entries.try_next().await? {
            let (applied, mut outcome) = (&mut self.contents().applied, Ok(()));
            applied.last = Some(entry.log_id);
            match entry.payload {
                EntryPayload::Blank => {}
                // The last charter that was saved is still shared, so this makes a new one.
                EntryPayload::Normal(motion) => outcome = Arc::make_mut(&mut applied.charter).apply(motion),
                EntryPayload::Membership(membership) => {
                    applied.membership = StoredMembership::new(applied.last, membership)
                }
            }
            answers.extend(responder.map(|responder| (responder, outcome)));
        }
        self.save().await?;
        answers.into_iter().for_each(|(responder, outcome)| responder.send(outcome));
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        charter: Arc<Charter>,
    ) -> io::Result<()> {
        self.contents().applied = Applied::of(meta.clone(), charter);
        self.build_snapshot().await.map(drop)
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.contents().snapshot.clone().map(Into::into))
    }
}

#[cfg(test)]
mod tests {
    use openraft::StorageError;
    use openraft::testing::log::{StoreBuilder, Suite};
    use tempfile::TempDir;

    use super::*;

    struct Builder;

    impl StoreBuilder<Types, Papers, Papers, TempDir> for Builder {
        async fn build(&self) -> Result<(TempDir, Papers, Papers), StorageError<Types>> {
            let directory = tempfile::tempdir().unwrap();
            let papers = Papers::open(&[directory.path().into()]).unwrap();
            Ok((directory, papers.clone(), papers))
        }
    }

    #[test]
    fn it_passes_the_storage_suite_of_openraft() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(Suite::test_all(Builder)).unwrap();
    }
}
