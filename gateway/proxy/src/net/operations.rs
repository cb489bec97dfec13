//! The operations that a socket has in flight.
//!
//! monoio queues a read when it is made, and dropping it loses bytes. Kept here, a read outlives
//! any one wait for it: callers poll it, race it against timers, and come back to it later.

use std::cell::UnsafeCell;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll};

use monoio::io::{AsyncReadRent, AsyncWriteRent};
use monoio::net::TcpStream;

/// Keeps a socket's descriptor open.
#[derive(Clone)]
pub struct SocketHandle(Rc<UnsafeCell<TcpStream>>);

pub type Completion = (io::Result<usize>, Vec<u8>);

impl SocketHandle {
    pub fn new(socket: socket2::Socket) -> io::Result<Self> {
        Ok(Self(Rc::new(UnsafeCell::new(TcpStream::from_std(
            socket.into(),
        )?))))
    }

    /// A vector with no capacity asks only to wait until there is something to read.
    async fn receive(self, bytes: Vec<u8>) -> Completion {
        if bytes.capacity() == 0 {
            return (self.stream().readable(false).await.map(|()| 0), bytes);
        }
        // SAFETY: `TcpStream` implements monoio's `Split`, which promises that a read may be in
        // flight beside a write through aliased references. The `Rc` keeps both on one thread.
        unsafe { &mut *self.0.get() }.read(bytes).await
    }

    /// A vector with no capacity asks only to wait until there is room to write.
    async fn send(self, bytes: Vec<u8>) -> Completion {
        if bytes.capacity() == 0 {
            return (self.stream().writable(false).await.map(|()| 0), bytes);
        }
        // SAFETY: as in `receive`.
        unsafe { &mut *self.0.get() }.write(bytes).await
    }

    fn stream(&self) -> &TcpStream {
        // SAFETY: reads and writes only clone the stream's descriptor; nothing mutates the stream.
        unsafe { &*self.0.get() }
    }
}

impl AsFd for SocketHandle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the stream, which `self` keeps alive, closes the descriptor only when dropped.
        unsafe { BorrowedFd::borrow_raw(self.stream().as_raw_fd()) }
    }
}

/// A place for one operation each way. It names monoio's unnameable futures, so that a connection
/// allocates once and not once per operation. `start` begins a new one in place of the last.
pub trait InFlight {
    fn poll_receive(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        start: Option<Start>,
    ) -> Poll<Completion>;

    fn poll_send(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        start: Option<Start>,
    ) -> Poll<Completion>;
}

type Start = (SocketHandle, Vec<u8>);

pub fn in_flight() -> Pin<Box<dyn InFlight>> {
    Box::pin(Operations {
        receiving: None,
        sending: None,
        receive: SocketHandle::receive,
        send: SocketHandle::send,
    })
}

pin_project_lite::pin_project! {
    struct Operations<R, S, MakeR, MakeS> {
        #[pin] receiving: Option<R>,
        #[pin] sending: Option<S>,
        receive: MakeR,
        send: MakeS,
    }
}

impl<R, S, MakeR, MakeS> InFlight for Operations<R, S, MakeR, MakeS>
where
    R: Future<Output = Completion>,
    S: Future<Output = Completion>,
    MakeR: Fn(SocketHandle, Vec<u8>) -> R,
    MakeS: Fn(SocketHandle, Vec<u8>) -> S,
{
    fn poll_receive(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        start: Option<Start>,
    ) -> Poll<Completion> {
        let this = self.project();
        drive(this.receiving, this.receive, start, cx)
    }

    fn poll_send(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        start: Option<Start>,
    ) -> Poll<Completion> {
        let this = self.project();
        drive(this.sending, this.send, start, cx)
    }
}

#[inline]
fn drive<F: Future<Output = Completion>>(
    mut place: Pin<&mut Option<F>>,
    make: &impl Fn(SocketHandle, Vec<u8>) -> F,
    start: Option<Start>,
    cx: &mut Context<'_>,
) -> Poll<Completion> {
    if let Some((handle, bytes)) = start {
        place.set(Some(make(handle, bytes)));
    }
    place
        .as_pin_mut()
        .expect("polled only once started")
        .poll(cx)
}
