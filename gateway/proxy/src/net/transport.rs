//! A buffered byte stream, in the clear or under TLS, with poll-style fill and flush.

use std::future::poll_fn;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use super::buffer::{self, Input};
use super::tls::Session;
use super::{Haste, Socket, Timer, after, now, sleep, timeout_at};

/// The most that is read at once, and queued behind a write in flight.
const BATCH_BYTES: usize = 64 * 1024;
/// Takes a ClientHello with a post-quantum key share.
const HANDSHAKE_READ_BYTES: usize = 2048;
/// How long a closing connection waits for a peer that has gone quiet.
const LINGER_SILENCE: Duration = Duration::from_secs(2);
const DELIVERY_CHECK: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Inbound {
    Open,
    Ended,
    Failed(io::ErrorKind),
}

pub struct Transport {
    socket: Socket,
    tls: Option<Box<Session>>,
    input: Input,
    output: Vec<u8>,
    last_read: u32,
    inbound: Inbound,
    awaits_batch: bool,
}

/// A quiet transport that belongs to no thread, on its way from one worker to another.
pub struct Detached {
    socket: OwnedFd,
    tls: Option<Box<Session>>,
}

impl Detached {
    pub fn attach(self) -> io::Result<Transport> {
        Ok(Transport {
            tls: self.tls,
            ..Transport::new(Socket::new(self.socket.into())?)
        })
    }
}

impl Transport {
    pub fn new(socket: Socket) -> Self {
        Self {
            socket,
            tls: None,
            input: Input::default(),
            output: Vec::new(),
            last_read: 0,
            inbound: Inbound::Open,
            awaits_batch: false,
        }
    }

    pub async fn handshake(&mut self, connection: rustls::Connection) -> io::Result<()> {
        self.tls = Some(Box::new(Session::new(connection)));
        while self
            .tls
            .as_ref()
            .is_some_and(|tls| tls.connection.is_handshaking())
        {
            self.flush().await?;
            if let Err(error) = poll_fn(|cx| self.poll_read_once(cx, HANDSHAKE_READ_BYTES)).await {
                // The alert tells the peer why.
                let _ = self.flush().await;
                return Err(error);
            }
            if self.inbound != Inbound::Open && self.input().is_empty() {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        // With a request already here, the session tickets can go out with its answer.
        if self.input().is_empty() {
            self.flush().await?;
        }
        Ok(())
    }

    /// Like `handshake`, for a session whose first bytes may be in the input already.
    pub async fn accept_tls(&mut self, mut session: rustls::ServerConnection) -> io::Result<()> {
        while !self.input().is_empty() {
            let taken = session.read_tls(&mut self.input())?;
            if taken == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.consume(taken);
            session.process_new_packets().map_err(io::Error::other)?;
        }
        self.handshake(session.into()).await
    }

    pub fn tls(&self) -> Option<&rustls::Connection> {
        self.tls.as_ref().map(|tls| &tls.connection)
    }

    /// Whether a read has found the end of the stream, or failed.
    pub fn has_ended(&self) -> bool {
        self.inbound != Inbound::Open
    }

    /// To pass on that another stream ended with none.
    pub fn omit_close_notify(&mut self) {
        self.tls.iter_mut().for_each(|tls| tls.says_goodbye = false);
    }

    /// Nothing may be unread, unsent or in flight.
    pub fn detach(self) -> io::Result<Detached> {
        if !self.socket.stop_standing() {
            return Err(io::Error::other("the peer has spoken meanwhile"));
        }
        Ok(Detached {
            socket: self.socket.handle().as_fd().try_clone_to_owned()?,
            tls: self.tls,
        })
    }

    pub fn socket(&self) -> &Socket {
        &self.socket
    }

    pub fn negotiated_h2(&self) -> bool {
        self.tls
            .as_ref()
            .is_some_and(|tls| tls.connection.alpn_protocol() == Some(b"h2"))
    }

    /// The peer's own certificate, in DER.
    pub fn peer_certificate(&self) -> Option<&[u8]> {
        Some(self.tls.as_ref()?.connection.peer_certificates()?.first()?)
    }

    /// Whether the stream ended under TLS with no close_notify, as it does when it is cut off.
    pub fn may_be_truncated(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| !tls.peer_closed)
    }

    #[inline]
    pub fn input(&self) -> &[u8] {
        self.input.unread()
    }

    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.input.consume(count);
    }

    /// Whether the peer has neither closed nor sent anything that is still unread.
    #[inline]
    pub fn is_quiet(&self) -> bool {
        self.inbound == Inbound::Open && self.input().is_empty() && self.socket.is_silent()
    }

    /// Adds to the input, and returns `false` at the end of the stream. `size` is how much the
    /// caller expects: a read that waits pins a buffer that large.
    #[inline]
    pub fn poll_fill(&mut self, cx: &mut Context<'_>, size: usize) -> Poll<io::Result<bool>> {
        let mut size = size;
        loop {
            match self.inbound {
                Inbound::Open => {}
                Inbound::Ended => return Poll::Ready(Ok(false)),
                Inbound::Failed(kind) => return Poll::Ready(Err(kind.into())),
            }
            if ready!(self.poll_read_once(cx, size))? > 0 {
                return Poll::Ready(Ok(true));
            }
            size = size.max(self.streaming_size());
        }
    }

    /// Whether the last read or splice took at least `size` bytes.
    #[inline]
    pub fn last_took(&self, size: u64) -> bool {
        u64::from(self.last_read) >= size
    }

    pub fn note_spliced(&mut self, count: usize) {
        self.last_read = count.min(BATCH_BYTES) as u32;
    }

    /// Until the next read or `await_any`, fewer than `bytes` wake no one.
    pub fn await_batch(&mut self, bytes: u32) {
        self.socket.set_low_water(bytes);
        self.awaits_batch = true;
    }

    #[inline]
    pub fn await_any(&mut self) {
        if self.awaits_batch {
            self.socket.set_low_water(1);
            self.awaits_batch = false;
        }
    }

    /// A read size for a stream of unknown length: it grows while reads come back full.
    pub fn streaming_size(&self) -> usize {
        self.last_read as usize * if self.socket.last_read_filled() { 8 } else { 2 }
    }

    #[inline]
    fn poll_read_once(&mut self, cx: &mut Context<'_>, size: usize) -> Poll<io::Result<usize>> {
        self.await_any();
        let outcome = ready!(self.socket.poll_receive(cx, size.min(BATCH_BYTES)))
            .and_then(|bytes| self.take_in(bytes));
        if let Err(error) = &outcome {
            self.inbound = Inbound::Failed(error.kind());
        }
        Poll::Ready(outcome)
    }

    #[inline]
    fn take_in(&mut self, bytes: Vec<u8>) -> io::Result<usize> {
        let mut length = bytes.len();
        self.last_read = length as u32;
        match &mut self.tls {
            _ if length == 0 => self.inbound = Inbound::Ended,
            None => {
                self.input.adopt(bytes);
                return Ok(length);
            }
            Some(tls) => {
                length = tls.decrypt(&bytes, &mut self.input)?;
                if tls.peer_closed {
                    self.inbound = Inbound::Ended;
                }
            }
        }
        buffer::recycle(bytes);
        Ok(length)
    }

    /// The bytes to send at the next flush, with room for `more`.
    #[inline]
    pub fn output(&mut self, more: usize) -> &mut Vec<u8> {
        buffer::reserve(&mut self.output, more);
        &mut self.output
    }

    #[inline]
    pub fn queued_bytes(&self) -> usize {
        self.output.len()
    }

    /// How many more bytes may be queued. Waits while the peer is behind.
    #[inline]
    pub fn poll_room(&mut self, cx: &mut Context<'_>, haste: Haste) -> Poll<io::Result<usize>> {
        if self.output.len() >= BATCH_BYTES
            && self.poll_flush_with(cx, haste)?.is_pending()
            && !self.output.is_empty()
        {
            return Poll::Pending;
        }
        Poll::Ready(Ok(BATCH_BYTES - self.output.len()))
    }

    #[inline]
    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush_with(cx, Haste::WithOthers)
    }

    #[inline]
    pub fn poll_flush_with(&mut self, cx: &mut Context<'_>, haste: Haste) -> Poll<io::Result<()>> {
        self.socket.poll_send(cx, haste, || {
            let plain = std::mem::take(&mut self.output);
            match &mut self.tls {
                None => Ok(plain),
                Some(tls) => tls.encrypt(plain),
            }
        })
    }

    /// Whether all that was queued is in the one write in flight, to a peer that is waiting.
    #[inline]
    pub fn is_on_its_last_write(&self) -> bool {
        self.output.is_empty()
            && self.input().is_empty()
            && self.inbound == Inbound::Open
            && self.socket.peer_is_waiting()
    }

    /// For a task that has just polled the flush, and has nothing to do when that succeeds.
    #[inline]
    pub fn wake_only_if_flush_falls_short(&self) {
        if self.output.is_empty() {
            self.socket.wake_only_if_short();
        }
    }

    /// The socket, if there is no TLS, so that bytes may be spliced to and from it directly.
    pub fn plain_socket(&mut self) -> Option<&mut Socket> {
        self.tls.is_none().then_some(&mut self.socket)
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        poll_fn(|cx| self.poll_flush(cx)).await
    }

    /// Sends what is queued, and under TLS the notice that nothing follows.
    pub fn poll_finish(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Some(tls) = &mut self.tls {
            tls.finish(std::mem::take(&mut self.output))?;
        }
        self.poll_flush(cx)
    }

    /// Makes the close a reset, and waits until the peer has all that was sent: a reset discards
    /// what the kernel has not delivered.
    pub async fn prepare_reset(&mut self, deadline: Instant) {
        self.socket.reset_on_close(true);
        timeout_at(deadline, self.flush()).await;
        while !self.socket.is_delivered() && !self.socket.has_hung_up() && now() < deadline {
            sleep(DELIVERY_CHECK).await;
        }
    }

    /// Ends the stream, then discards input until the peer closes or `deadline` passes. Closing
    /// with bytes unread would send a reset, which can destroy the answer on its way.
    pub async fn linger(&mut self, timer: &mut Timer, deadline: Instant) {
        let mut finished = false;
        let mut quiet_until = deadline;
        poll_fn(|cx| {
            if !finished && self.poll_finish(cx).is_ready() {
                self.socket.close_write();
                (finished, quiet_until) = (true, after(LINGER_SILENCE));
            }
            loop {
                self.consume(self.input().len());
                match self.poll_fill(cx, self.streaming_size()) {
                    Poll::Ready(Ok(true)) if now() >= deadline => return Poll::Ready(()),
                    Poll::Ready(Ok(true)) if finished => quiet_until = after(LINGER_SILENCE),
                    Poll::Ready(Ok(true)) => {}
                    Poll::Ready(_) if finished => return Poll::Ready(()),
                    _ => {
                        ready!(timer.poll_until(cx, quiet_until.min(deadline)));
                        // A slow reader is quiet too, with the end of its answer still on this side.
                        if self.socket.is_delivered() || now() >= deadline {
                            return Poll::Ready(());
                        }
                        quiet_until = after(LINGER_SILENCE);
                    }
                }
            }
        })
        .await;
    }
}
