//! A TCP socket with poll-style reads and writes.

use std::io::{self, ErrorKind};
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsFd, AsRawFd};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};
use socket2::{Domain, SockRef, TcpKeepalive, Type};

use super::operations::{Operation, SocketHandle};
use super::standing::{POSTED_BYTES, Posted, SMALL_BYTES, Standing, lull};
use super::{Pipe, bell, buffer};

/// Under epoll a read can succeed at once, without end. After this many the task steps aside.
const READS_PER_TURN: u8 = 64;
pub(super) const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(120))
    .with_interval(Duration::from_secs(10));
/// After a large message, so many small ones must come before a receive is left standing again.
const SMALL_AFTER_LARGE: u8 = 8;

enum Reading {
    No,
    IntoBuffer(Operation),
    AwaitingReadiness(Operation),
    Standing(Standing),
}

/// When a write is handed to the kernel. Under epoll there is no ring, and both are at once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Haste {
    /// Through a ring, which submits those of a whole batch of requests at once.
    WithOthers,
    /// By a system call of its own. What finds no room goes with the others.
    AtOnce,
}

pub struct Socket {
    handle: SocketHandle,
    reading: Reading,
    /// How many more small messages earn it a standing receive. One that is used only once gets
    /// none, unless it waits in a crowd.
    small_to_come: u8,
    sending: Option<Operation>,
    /// In place of `sending`, for a short write beside a standing receive.
    posted: Option<Posted>,
    /// The kernel reports a reset only once. If a write was told, a later read sees a clean end.
    was_reset: bool,
    reads_this_turn: u8,
    /// The last read filled its buffer, so the kernel may hold more.
    filled: bool,
}

impl Socket {
    pub fn new(socket: socket2::Socket) -> io::Result<Self> {
        Ok(Self {
            handle: SocketHandle::new(socket)?,
            reading: Reading::No,
            small_to_come: 1,
            sending: None,
            posted: None,
            was_reset: false,
            reads_this_turn: 0,
            filled: false,
        })
    }

    pub async fn connect(address: SocketAddr) -> io::Result<Self> {
        match Self::connect_unless_refused(address).await? {
            socket if socket.was_reset => Err(io::Error::from_raw_os_error(libc::ECONNRESET)),
            socket => Ok(socket),
        }
    }

    /// Also succeeds if the server has accepted and reset already, since it may have said why.
    pub async fn connect_unless_refused(address: SocketAddr) -> io::Result<Self> {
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
        Self::once_connected(socket).await
    }

    /// For a non-blocking socket that has begun to connect.
    pub async fn once_connected(socket: socket2::Socket) -> io::Result<Self> {
        let mut socket = Self::new(socket)?;
        let writable = std::future::poll_fn(|cx| socket.poll_writable(cx)).await;
        match socket.options().take_error()? {
            Some(error) if error.kind() == ErrorKind::ConnectionReset => socket.was_reset = true,
            error => error.map_or(writable, Err)?,
        }
        Ok(socket)
    }

    pub fn handle(&self) -> &SocketHandle {
        &self.handle
    }

    /// The next bytes; none at the end of the stream. `size` applies if a new read is started.
    #[inline]
    pub fn poll_receive(&mut self, cx: &mut Context<'_>, size: usize) -> Poll<io::Result<Vec<u8>>> {
        let bytes = loop {
            match &mut self.reading {
                Reading::Standing(standing) => match ready!(standing.poll(cx)) {
                    Some(received) => {
                        self.filled = false;
                        break received?;
                    }
                    None => {
                        self.reading = Reading::No;
                        if let Some(bytes) = self.receive_now(size)? {
                            break bytes;
                        }
                    }
                },
                Reading::AwaitingReadiness(_) => drop(ready!(self.poll_read_operation(cx, None))?),
                Reading::No
                    if self.small_to_come <= u8::from(Operation::receives_are_crowded())
                        && size <= SMALL_BYTES
                        && let Some(standing) = Standing::start(&self.handle) =>
                {
                    self.reading = Reading::Standing(standing)
                }
                Reading::No | Reading::IntoBuffer(_) => {
                    let bytes = ready!(self.poll_read_operation(cx, Some(size)))?;
                    self.filled = bytes.len() == bytes.capacity();
                    break bytes;
                }
            }
        };
        if bytes.is_empty() && self.was_reset {
            return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
        }
        self.small_to_come = match bytes.len() {
            SMALL_BYTES.. => SMALL_AFTER_LARGE,
            _ => self.small_to_come.saturating_sub(u8::from(!self.filled)),
        };
        Poll::Ready(Ok(bytes))
    }

    /// A standing receive stops if there is no buffer for what has come. That is then read at once:
    /// a deadline that has passed meanwhile would not wait for another turn of a ring.
    #[cold]
    fn receive_now(&mut self, size: usize) -> io::Result<Option<Vec<u8>>> {
        let mut bytes = buffer::take(size);
        match recv(
            &self.handle,
            spare_capacity(&mut bytes),
            RecvFlags::DONTWAIT,
        ) {
            Err(Errno::AGAIN) => {
                buffer::recycle(bytes);
                return Ok(None);
            }
            received => received?,
        };
        self.filled = bytes.len() == bytes.capacity();
        Ok(Some(bytes))
    }

    /// Not while an ordinary read is in flight: it could take bytes from the middle of the body.
    /// A standing receive is stopped, so ask only when much is to come.
    pub fn can_splice(&self) -> bool {
        match &self.reading {
            Reading::IntoBuffer(_) => false,
            _ => self.stop_standing(),
        }
    }

    /// Leaves what comes from now on in the kernel. Returns `false` if something has come already.
    pub fn stop_standing(&self) -> bool {
        let Reading::Standing(standing) = &self.reading else {
            return true;
        };
        standing.stop();
        !standing.has_news()
    }

    /// Waits until there is something to read, and moves up to `limit` bytes of it into a pipe.
    /// Returns `None` if there is no spare pipe or the stream has ended: the caller then reads with
    /// `poll_receive`, which handles both.
    pub fn poll_splice_in(
        &mut self,
        cx: &mut Context<'_>,
        limit: u64,
    ) -> Poll<io::Result<Option<(Pipe, usize)>>> {
        self.small_to_come = SMALL_AFTER_LARGE;
        if !self.can_splice() {
            return Poll::Ready(Ok(None));
        }
        if matches!(self.reading, Reading::Standing(_)) {
            self.reading = Reading::No;
        }
        ready!(self.poll_read_operation(cx, None))?;
        self.filled = true;
        let Some(mut pipe) = Pipe::take() else {
            return Poll::Ready(Ok(None));
        };
        Poll::Ready(match pipe.fill_from(self.handle.as_fd(), limit) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            outcome => outcome.map(|count| (count > 0).then_some((pipe, count))),
        })
    }

    /// Unless one is in flight, starts a read of `size` bytes, or with none a wait for readiness.
    #[inline]
    fn poll_read_operation(
        &mut self,
        cx: &mut Context<'_>,
        size: Option<usize>,
    ) -> Poll<io::Result<Vec<u8>>> {
        if self.reads_this_turn == READS_PER_TURN {
            self.reads_this_turn = 0;
            ready!(bell::step_aside(cx));
        }
        let (mut operation, start) = match std::mem::replace(&mut self.reading, Reading::No) {
            Reading::IntoBuffer(operation) | Reading::AwaitingReadiness(operation) => {
                (operation, None)
            }
            Reading::No | Reading::Standing(_) => {
                let buffer = size.map(buffer::take).unwrap_or_default();
                (
                    Operation::for_receiving(),
                    Some((self.handle.clone(), buffer)),
                )
            }
        };
        let Poll::Ready((outcome, bytes)) = operation.poll(cx, start) else {
            self.reads_this_turn = 0;
            self.reading = match size {
                Some(_) => Reading::IntoBuffer(operation),
                None => Reading::AwaitingReadiness(operation),
            };
            return Poll::Pending;
        };
        operation.recycle_after_receiving();
        self.reads_this_turn += 1;
        Poll::Ready(outcome.map(|_| bytes))
    }

    /// Finishes the write in flight, then sends all that `next` yields until it yields nothing.
    ///
    /// A write at once spares the task a wake-up, yet costs a single request a fifth more CPU than
    /// a ring does. A posted write has both savings, which come to a twentieth.
    #[inline]
    pub fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        haste: Haste,
        mut next: impl FnMut() -> io::Result<Vec<u8>>,
    ) -> Poll<io::Result<()>> {
        let mut unsent = ready!(self.poll_posted(cx))?;
        loop {
            if self.sending.is_none() && unsent.is_empty() {
                buffer::recycle(std::mem::replace(&mut unsent, next()?));
                if unsent.is_empty() {
                    return Poll::Ready(Ok(()));
                }
                if haste == Haste::AtOnce {
                    let sent = self.send_now(&unsent)?;
                    unsent.drain(..sent);
                    continue;
                }
                lull::note_queued();
                if let (Reading::Standing(standing), ..=POSTED_BYTES) =
                    (&self.reading, unsent.len())
                {
                    self.posted = Some(standing.post(&self.handle, unsent, cx));
                    return Poll::Pending;
                }
            }
            let sent;
            (sent, unsent) = ready!(self.poll_write_operation(cx, unsent))?;
            lull::note_submitted();
            unsent.drain(..sent);
        }
    }

    /// Returns how much there was room for.
    fn send_now(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
        match self.options().send_with_flags(bytes, flags) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
            sent => self.note_reset(sent),
        }
    }

    /// What a posted write has left unsent.
    #[inline]
    fn poll_posted(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<Vec<u8>>> {
        let Some(posted) = self.posted else {
            return Poll::Ready(Ok(Vec::new()));
        };
        let shortfall = ready!(posted.poll(&self.handle, cx));
        self.posted = None;
        let Some((sent, mut bytes)) = shortfall else {
            return Poll::Ready(Ok(Vec::new()));
        };
        bytes.drain(..self.note_reset(sent)?);
        Poll::Ready(Ok(bytes))
    }

    /// Whether the write that `poll_send` last waited for was posted, and so never waits for room.
    #[inline]
    pub fn has_posted(&self) -> bool {
        self.posted.is_some()
    }

    /// Until the next `poll_send`, a posted write that goes whole does not wake the task.
    #[inline]
    pub fn wake_only_if_short(&self) {
        if let Some(posted) = self.posted {
            posted.wake_only_if_short(&self.handle);
        }
    }

    /// Call it only once `poll_send` has nothing left. It splices by system call, since the ring
    /// would hand that to a helper thread.
    pub fn poll_splice_out(
        &mut self,
        cx: &mut Context<'_>,
        pipe: &mut Pipe,
    ) -> Poll<io::Result<usize>> {
        if self.sending.is_some() {
            ready!(self.poll_writable(cx))?;
        }
        loop {
            match pipe.drain_into(self.handle.as_fd()) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    ready!(self.poll_writable(cx))?
                }
                outcome => return Poll::Ready(self.note_reset(outcome)),
            }
        }
    }

    fn poll_writable(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_write_operation(cx, Vec::new()).map_ok(drop)
    }

    /// Starts on `bytes`, unless an operation is in flight.
    #[inline]
    fn poll_write_operation(
        &mut self,
        cx: &mut Context<'_>,
        bytes: Vec<u8>,
    ) -> Poll<io::Result<(usize, Vec<u8>)>> {
        let start = self.sending.is_none().then(|| (self.handle.clone(), bytes));
        let sending = self.sending.get_or_insert_with(Operation::for_sending);
        let (outcome, bytes) = ready!(sending.poll(cx, start));
        if let Some(ended) = self.sending.take() {
            ended.recycle_after_sending();
        }
        Poll::Ready(self.note_reset(outcome).map(|sent| (sent, bytes)))
    }

    #[inline]
    fn note_reset(&mut self, written: io::Result<usize>) -> io::Result<usize> {
        written.inspect_err(|error| self.was_reset |= error.kind() == ErrorKind::ConnectionReset)
    }

    pub fn last_read_filled(&self) -> bool {
        self.filled
    }

    /// Whether a read would find neither bytes nor the end of the stream.
    #[inline]
    pub fn is_silent(&self) -> bool {
        match &self.reading {
            Reading::Standing(standing) if standing.is_waiting() => true,
            Reading::Standing(_) => self.stop_standing() && !self.is_ready_for(PollFlags::IN),
            Reading::No => !self.is_ready_for(PollFlags::IN),
            Reading::IntoBuffer(_) | Reading::AwaitingReadiness(_) => false,
        }
    }

    /// Whether a standing receive has just found the peer there, and silent.
    #[inline]
    pub fn peer_is_waiting(&self) -> bool {
        matches!(&self.reading, Reading::Standing(standing) if standing.was_waiting())
    }

    /// How much has arrived that no read has yet been given.
    pub fn unread_bytes(&self) -> u64 {
        let in_kernel = rustix::io::ioctl_fionread(&self.handle).unwrap_or(0);
        match &self.reading {
            Reading::Standing(standing) => in_kernel + standing.unread_bytes() as u64,
            _ => in_kernel,
        }
    }

    /// Whether the peer has closed, even behind bytes that are still unread.
    pub fn has_hung_up(&self) -> bool {
        self.is_ready_for(PollFlags::RDHUP)
    }

    /// Whether the connection is gone in both directions. `poll` reports that unasked.
    pub fn has_failed(&self) -> bool {
        self.is_ready_for(PollFlags::empty())
    }

    /// So that a peer which vanishes is noticed, on a connection that no timeout ends.
    pub fn keep_alive(&self) {
        let _ = self.options().set_tcp_keepalive(&KEEPALIVE);
    }

    fn is_ready_for(&self, event: PollFlags) -> bool {
        let mut watched = [PollFd::new(&self.handle, event)];
        rustix::event::poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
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

    /// Has the socket count as readable only with so many bytes, or at its end. A wait that has
    /// begun follows the change.
    pub fn set_low_water(&self, bytes: u32) {
        // SAFETY: the kernel reads one `int`, and `bytes` has the size of one.
        unsafe {
            libc::setsockopt(
                self.handle.as_fd().as_raw_fd(),
                libc::SOL_SOCKET,
                libc::SO_RCVLOWAT,
                (&raw const bytes).cast(),
                size_of_val(&bytes) as libc::socklen_t,
            )
        };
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

impl Drop for Socket {
    fn drop(&mut self) {
        if let Some(posted) = self.posted {
            posted.abandon(&self.handle);
        }
    }
}
