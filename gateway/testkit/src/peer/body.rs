use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use hyper::body::{Body, Bytes, Frame};
use tokio::sync::mpsc;

use super::{block_on, described, fields, header_map};
use crate::Message;

/// A request or response whose head has arrived. Dropping it abandons the body.
pub struct Incoming {
    /// It gains the trailers once the body has been read.
    pub head: Message,
    pub(super) body: hyper::body::Incoming,
}

impl Incoming {
    /// The next piece of the body, or none at its end.
    pub fn next_piece(&mut self) -> io::Result<Option<Bytes>> {
        while let Some(frame) = block_on(std::future::poll_fn(|cx| {
            Pin::new(&mut self.body).poll_frame(cx)
        })) {
            match frame.map_err(described)?.into_data() {
                Ok(data) if data.is_empty() => {}
                Ok(data) => return Ok(Some(data)),
                Err(frame) => self.head.trailers = fields(frame.trailers_ref().unwrap()),
            }
        }
        Ok(None)
    }

    /// What arrived of the body, and whether it was whole.
    pub fn read_rest(&mut self) -> (Vec<u8>, io::Result<()>) {
        let mut body = Vec::new();
        loop {
            match self.next_piece() {
                Ok(Some(piece)) => body.extend_from_slice(&piece),
                end => return (body, end.map(drop)),
            }
        }
    }

    pub fn into_message(mut self) -> io::Result<Message> {
        let (body, end) = self.read_rest();
        end.map(|()| Message { body, ..self.head })
    }
}

/// A body being sent. Dropping it before `finish` cuts it short.
pub struct Outgoing(mpsc::Sender<Option<Frame<Bytes>>>);

impl Outgoing {
    pub(super) fn new() -> (Self, Feed) {
        let (sender, receiver) = mpsc::channel(2);
        (Self(sender), Feed(Some(receiver)))
    }

    /// Blocks while the peer has no room, and fails once it has left.
    pub fn send(&self, data: impl Into<Bytes>) -> io::Result<()> {
        self.push(Some(Frame::data(data.into())))
    }

    pub fn finish(self, trailers: &[&str]) -> io::Result<()> {
        self.push((!trailers.is_empty()).then(|| Frame::trailers(header_map(trailers))))
    }

    fn push(&self, frame: Option<Frame<Bytes>>) -> io::Result<()> {
        block_on(self.0.send(frame)).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }
}

/// hyper's end of an `Outgoing`. The default is an empty body.
#[derive(Default)]
pub(super) struct Feed(Option<mpsc::Receiver<Option<Frame<Bytes>>>>);

impl Body for Feed {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let Some(receiver) = &mut self.0 else {
            return Poll::Ready(None);
        };
        let Some(frame) = ready!(receiver.poll_recv(cx)) else {
            return Poll::Ready(Some(Err(io::ErrorKind::UnexpectedEof.into())));
        };
        if !frame.as_ref().is_some_and(Frame::is_data) {
            self.0 = None;
        }
        Poll::Ready(frame.map(Ok))
    }

    fn is_end_stream(&self) -> bool {
        self.0.is_none()
    }
}
