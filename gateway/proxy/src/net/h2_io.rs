//! The transport as the `h2` crate wants it.

use std::cell::{Cell, RefCell, RefMut};
use std::io;
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::Transport;

/// `h2` flushes after every data frame. Here that does nothing, and the connection's task flushes
/// once after each poll, so that the frames of many streams share a write.
#[derive(Clone)]
pub struct SharedTransport(Rc<Shared>);

struct Shared {
    transport: RefCell<Transport>,
    congested: Cell<bool>,
}

impl SharedTransport {
    pub fn new(transport: Transport) -> Self {
        Self(Rc::new(Shared {
            transport: RefCell::new(transport),
            congested: Cell::new(false),
        }))
    }

    pub fn get(&self) -> RefMut<'_, Transport> {
        self.0.transport.borrow_mut()
    }

    /// The transport, once `h2` has let go of it.
    pub fn into_inner(self) -> Option<Transport> {
        Rc::into_inner(self.0).map(|shared| shared.transport.into_inner())
    }

    /// Whether `h2` still holds frames that there was no room for.
    pub fn is_congested(&self) -> bool {
        self.0.congested.get()
    }

    /// Polls the `h2` connection with `poll`, then sends what it wrote.
    pub fn drive<T>(
        &self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<io::Result<T>> {
        self.0.congested.set(false);
        let outcome = poll(cx);
        let _ = self.get().poll_flush(cx)?;
        outcome.map(Ok)
    }
}

impl AsyncRead for SharedTransport {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let mut transport = self.get();
        if transport.input().is_empty() {
            let size = transport.streaming_size();
            ready!(transport.poll_fill(cx, size))?;
        }
        let count = transport.input().len().min(into.remaining());
        into.put_slice(&transport.input()[..count]);
        transport.consume(count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for SharedTransport {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let mut transport = self.get();
        let room = transport.poll_room(cx);
        self.0.congested.set(room.is_pending());
        let count = ready!(room)?.min(bytes.len());
        transport.output(count).extend_from_slice(&bytes[..count]);
        Poll::Ready(Ok(count))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get().poll_finish(cx)
    }
}
