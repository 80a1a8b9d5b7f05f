//! A line as the byte stream that `h2` and `hyper` expect.

use std::cell::RefCell;
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_channel::oneshot;
use futures_util::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Line;
use crate::runtime::LocalFuture;

/// All connections of a core share one. `h2` alone would ask the socket for a few kilobytes at a time.
pub type ReadBuffer = Rc<RefCell<Box<[u8]>>>;

pub struct Pipe {
    line: Rc<Line>,
    read_buffer: ReadBuffer,
    /// Read from the socket, and not yet asked for.
    ahead: Bytes,
    /// What must end before the socket is read again.
    delay: Option<LocalFuture<'static, ()>>,
}

impl Pipe {
    pub fn read_buffer(len: usize) -> ReadBuffer {
        Rc::new(RefCell::new(vec![0; len].into()))
    }

    pub fn new(line: Rc<Line>, read_buffer: ReadBuffer) -> Self {
        Self { line, read_buffer, ahead: Bytes::new(), delay: None }
    }
}

impl AsyncRead for Pipe {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        out: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { line, read_buffer, ahead, delay } = self.get_mut();
        if !ahead.is_empty() {
            let len = ahead.len().min(out.remaining());
            out.put_slice(&ahead[..len]);
            ahead.advance(len);
            if ahead.is_empty() {
                *ahead = Bytes::new();
            }
            return Poll::Ready(Ok(()));
        }
        loop {
            if let Some(waiting) = delay.as_mut() {
                ready!(waiting.as_mut().poll(context));
            }
            *delay = obstacle(line);
            if delay.is_none() {
                break;
            }
        }
        let buffer = &mut read_buffer.borrow_mut()[..];
        let len = ready!(line.stream.poll_read(context, buffer))?;
        let (now, later) = buffer[..len].split_at(len.min(out.remaining()));
        out.put_slice(now);
        *ahead = Bytes::copy_from_slice(later);
        *delay = (len > 0).then(|| interlude(line.clone(), len, len < buffer.len()));
        Poll::Ready(Ok(()))
    }
}

fn obstacle(line: &Rc<Line>) -> Option<LocalFuture<'static, ()>> {
    if let Some(drained) = line.congestion() {
        return Some(Box::pin(drained));
    }
    let line = line.must_await_disk(false).then(|| line.clone())?;
    Some(Box::pin(async move { line.await_disk().await }))
}

/// Gives the calls that were read, and other clients, their turn. It takes a task of its own, since `h2`
/// polls again for each call, and reads for as long as it can.
fn interlude(line: Rc<Line>, len: usize, is_drained: bool) -> LocalFuture<'static, ()> {
    let ((end, ended), host) = (oneshot::channel::<()>(), line.broker.host.clone());
    host.spawn(Box::pin(async move {
        if !is_drained {
            line.broker.host.pause().await;
        }
        line.note_read(len, is_drained);
        drop(end);
    }));
    Box::pin(ended.map(drop))
}

/// The line takes all that it is given, and no more is read while the client is behind.
impl AsyncWrite for Pipe {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.line.write(|output| output.buffer().extend_from_slice(bytes));
        Poll::Ready(if self.line.is_open() { Ok(bytes.len()) } else { Err(io::ErrorKind::BrokenPipe.into()) })
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(context)
    }
}
