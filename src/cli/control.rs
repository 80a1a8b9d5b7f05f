//! The socket in a data directory, through which a backup asks the running broker to hold its files still.
//! Whoever may write there may use it, and nobody else.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::rc::Rc;

use anyhow::Context;
use futures_channel::mpsc::{UnboundedReceiver, unbounded};
use futures_channel::oneshot;
use futures_lite::StreamExt;
use futures_lite::future::block_on;

use crate::broker::Broker;
use crate::store::{Cut, ShardId};

const NAME: &str = "control";

pub type Cuts = BTreeMap<ShardId, Cut>;
/// Where the cuts go, and what ends when they are no longer needed.
pub struct Backups(UnboundedReceiver<(oneshot::Sender<Option<Cuts>>, oneshot::Receiver<()>)>);

/// A socket's path may be only about a hundred bytes long, which the directory's own could exceed.
fn with_short_path<T>(directory: &Path, call: impl FnOnce(&str) -> io::Result<T>) -> io::Result<T> {
    let directory = File::open(directory)?;
    call(&format!("/proc/self/fd/{}/{NAME}", directory.as_raw_fd()))
}

/// Takes one backup at a time, on a thread of its own. The directory must be locked.
pub fn listen(directory: &Path) -> io::Result<Backups> {
    let _ = std::fs::remove_file(directory.join(NAME));
    let (listener, (requests, backups)) =
        (with_short_path(directory, |path| UnixListener::bind(path))?, unbounded());
    let serve = move |mut stream: UnixStream| -> anyhow::Result<u64> {
        let ((answer, answered), (_holding, released)) = (oneshot::channel(), oneshot::channel());
        requests.unbounded_send((answer, released))?;
        stream.write_all(&postcard::to_stdvec(&block_on(answered)?)?)?;
        stream.shutdown(Shutdown::Write)?;
        Ok(io::copy(&mut stream, &mut io::sink())?)
    };
    // A backup that fails says so itself.
    let accept = move || listener.incoming().flatten().for_each(|stream| drop(serve(stream)));
    std::thread::Builder::new().name("control".into()).spawn(accept)?;
    Ok(Backups(backups))
}

impl Backups {
    pub async fn serve(mut self, broker: Rc<Broker>) {
        while let Some((answer, released)) = self.0.next().await {
            let _ = answer.send(if broker.is_in_office() { Some(broker.pin().await) } else { None });
            let _ = released.await;
            broker.unpin().await;
        }
    }
}

/// The files of the cuts stay as they are for as long as the stream is open.
pub fn pin(directory: &Path) -> anyhow::Result<(Cuts, UnixStream)> {
    let (mut stream, mut bytes) = (with_short_path(directory, |path| UnixStream::connect(path))?, Vec::new());
    stream.read_to_end(&mut bytes)?;
    let cuts: Option<Cuts> = postcard::from_bytes(&bytes)?;
    Ok((cuts.context("this node is not its broker's master; back up the one that is")?, stream))
}
