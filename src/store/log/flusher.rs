//! What follows a commit at leisure: the flush of asynchronous mode, and the mark of an idle log.

use std::convert::Infallible;
use std::time::Duration;

use futures_lite::FutureExt;

use super::Log;
use crate::store::Result;

/// Leaves the device 300 ms of the 500 that asynchronous mode promises.
const INTERVAL: Duration = Duration::from_millis(200);

impl Log {
    /// Ends at the first failed flush. It is never retried: the kernel may have dropped the data.
    pub async fn flush_forever(&self) -> Result<Infallible> {
        loop {
            self.flusher.rung().await;
            self.flush_now.rung().or(self.host.sleep(INTERVAL)).await;
            let written = self.written.get();
            if self.durable.get() < written {
                let files: Vec<_> = (self.state.borrow().segments.iter())
                    .filter(|segment| segment.header.id <= written.segment())
                    .filter_map(|segment| segment.file.clone())
                    .collect();
                let begun = self.host.uptime();
                for file in files {
                    file.sync().await?;
                }
                self.flush_times.borrow_mut().record(self.host.uptime() - begun, 1);
                self.advance_durable(written);
                self.advance_committed();
            }
            self.mark(&mut self.state.borrow_mut());
        }
    }
}
