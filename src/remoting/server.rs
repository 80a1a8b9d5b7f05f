//! One core's end of the remoting protocol.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;

use super::codec::codes::response;
use super::codec::{Command, FrameWriter, Framer};
use super::connection::Connection;
use super::lookout::Lookout;
use super::registrar::NameServers;
use crate::edge::{Line, Protocol};
use crate::runtime::LocalFuture;

const READ_BUFFER: usize = 256 << 10;

pub struct Server {
    /// All connections of a core share it.
    read_buffer: RefCell<Box<[u8]>>,
    lookout: Rc<Lookout>,
}

impl Server {
    pub fn new(joined: NameServers) -> Self {
        Self {
            read_buffer: RefCell::new(vec![0; READ_BUFFER].into()),
            lookout: Rc::new(Lookout::new(joined)),
        }
    }
}

impl Protocol for Server {
    fn serve(&self, line: Rc<Line>) -> LocalFuture<'_, ()> {
        Box::pin(Connection::new(line, self.lookout.clone()).serve(&self.read_buffer))
    }

    fn turn_away<'a>(&'a self, line: Rc<Line>, remark: &'a str) -> LocalFuture<'a, ()> {
        Box::pin(async move {
            let (mut framer, mut buffer) = (Framer::default(), [0; 4096]);
            let refuse = |request: Command<'_>| {
                let head = request.head.reply(response::UNAVAILABLE);
                line.write(|output| FrameWriter::with_remark(output.buffer(), head, remark).finish(&[]));
            };
            while line.unread() == 0
                && framer.buffered() < READ_BUFFER
                && let Ok(len @ 1..) = poll_fn(|context| line.stream.poll_read(context, &mut buffer)).await
                && framer.feed(&mut buffer[..len], refuse).is_ok()
            {}
        })
    }
}
