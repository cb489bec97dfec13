//! A TCP socket that owns its operations in flight.
//!
//! monoio queues a read when it is made, and dropping it loses bytes. Kept here, a read outlives
//! any one wait for it: callers poll it, race it against timers, and come back to it later.

use std::cell::UnsafeCell;
use std::io;
use std::mem::MaybeUninit;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use monoio::io::{AsyncReadRent, AsyncWriteRentExt};
use monoio::net::TcpStream;
use socket2::{Domain, SockRef, Type};

use super::{buffer, turn};

/// Keeps a socket's descriptor open.
#[derive(Clone)]
pub struct SocketHandle(Rc<UnsafeCell<TcpStream>>);

impl SocketHandle {
    async fn receive(self, bytes: Vec<u8>) -> Completion {
        // SAFETY: `TcpStream` implements monoio's `Split`, which promises that a read and a write
        // may be in flight at once through aliased references. The `Rc` keeps both on one thread.
        unsafe { &mut *self.0.get() }.read(bytes).await
    }

    async fn send(self, bytes: Vec<u8>) -> Completion {
        // SAFETY: as in `receive`.
        unsafe { &mut *self.0.get() }.write_all(bytes).await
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

type Completion = (io::Result<usize>, Vec<u8>);

/// A place for one read and one write. It names monoio's unnameable futures, so that a
/// connection allocates once and not once per operation.
trait InFlight {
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

/// Under epoll a read can succeed at once, without end. After this many the task steps aside.
const READS_PER_TURN: u8 = 64;

pub struct Socket {
    handle: SocketHandle,
    operations: Pin<Box<dyn InFlight>>,
    receiving: bool,
    sending: bool,
    reads_this_turn: u8,
    /// The last read filled its buffer, so the kernel may hold more.
    filled: bool,
}

impl Socket {
    pub fn new(socket: socket2::Socket) -> io::Result<Self> {
        let stream = TcpStream::from_std(socket.into())?;
        Ok(Self {
            handle: SocketHandle(Rc::new(UnsafeCell::new(stream))),
            operations: Box::pin(Operations {
                receiving: None,
                sending: None,
                receive: SocketHandle::receive,
                send: SocketHandle::send,
            }),
            receiving: false,
            sending: false,
            reads_this_turn: 0,
            filled: false,
        })
    }

    pub async fn connect(address: SocketAddr) -> io::Result<Self> {
        let socket = socket2::Socket::new(
            Domain::for_address(address),
            Type::STREAM.nonblocking(),
            None,
        )?;
        socket.set_nodelay(true)?;
        match socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => return Err(error),
            _ => {}
        }
        let socket = Self::new(socket)?;
        let writable = socket.handle.stream().writable(true).await;
        socket.options().take_error()?.map_or(writable, Err)?;
        Ok(socket)
    }

    pub fn handle(&self) -> &SocketHandle {
        &self.handle
    }

    /// The next bytes; none at the end of the stream. `size` applies if a new read is started.
    #[inline]
    pub fn poll_receive(&mut self, cx: &mut Context<'_>, size: usize) -> Poll<io::Result<Vec<u8>>> {
        if self.reads_this_turn == READS_PER_TURN {
            self.reads_this_turn = 0;
            ready!(turn::step_aside(cx));
        }
        let start = (!self.receiving).then(|| (self.handle.clone(), buffer::take(size)));
        let Poll::Ready((outcome, bytes)) = self.operations.as_mut().poll_receive(cx, start) else {
            (self.receiving, self.reads_this_turn) = (true, 0);
            return Poll::Pending;
        };
        self.receiving = false;
        self.reads_this_turn += 1;
        self.filled = bytes.len() == bytes.capacity();
        Poll::Ready(outcome.map(|_| bytes))
    }

    /// Finishes the write in flight, then sends all that `next` yields until it yields nothing.
    #[inline]
    pub fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        mut next: impl FnMut() -> io::Result<Vec<u8>>,
    ) -> Poll<io::Result<()>> {
        loop {
            let start = match self.sending {
                true => None,
                false => match next()? {
                    bytes if bytes.is_empty() => return Poll::Ready(Ok(())),
                    bytes => Some((self.handle.clone(), bytes)),
                },
            };
            self.sending = true;
            let (outcome, bytes) = ready!(self.operations.as_mut().poll_send(cx, start));
            self.sending = false;
            buffer::recycle(bytes);
            outcome?;
        }
    }

    pub fn last_read_filled(&self) -> bool {
        self.filled
    }

    /// Whether the last read left bytes behind in the kernel.
    pub fn has_leftovers(&self) -> bool {
        self.filled && self.options().peek(&mut [MaybeUninit::uninit()]).is_ok()
    }

    /// Whether the peer has closed, even behind bytes that are still unread.
    pub fn has_hung_up(&self) -> bool {
        let mut watched = libc::pollfd {
            fd: self.handle.as_fd().as_raw_fd(),
            events: libc::POLLRDHUP,
            revents: 0,
        };
        // SAFETY: `watched` is one valid `pollfd`, and the count says one.
        unsafe { libc::poll(&raw mut watched, 1, 0) > 0 }
    }

    /// Whether the peer has acknowledged every byte sent.
    pub fn is_delivered(&self) -> bool {
        let mut queued: libc::c_int = 0;
        // SAFETY: on a socket this request writes one `int`, and `queued` is one.
        unsafe {
            libc::ioctl(
                self.handle.as_fd().as_raw_fd(),
                libc::TIOCOUTQ,
                &raw mut queued,
            )
        };
        queued == 0
    }

    pub fn close_write(&self) {
        // It fails only if the peer is gone already.
        let _ = self.options().shutdown(Shutdown::Write);
    }

    /// Whether the socket's close, by any cause, is a TCP reset.
    pub fn reset_on_close(&self, reset: bool) {
        let _ = self.options().set_linger(reset.then_some(Duration::ZERO));
    }

    fn options(&self) -> SockRef<'_> {
        SockRef::from(&self.handle)
    }
}
