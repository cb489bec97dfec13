//! The transport as the `h2` crate wants it.

use std::cell::{Cell, RefCell, RefMut};
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::h2_frames::{Counts, FrameCounter};
use super::standing::POSTED_BYTES;
use super::{Haste, Transport, bell};

/// What a client sends before its first frame.
const CLIENT_PREFACE_BYTES: usize = 24;
/// `h2` reads all that there is, and spends some 300 bytes on each frame that it keeps. After this
/// many, reading pauses so that the streams can take theirs.
const FRAMES_PER_TURN: u64 = 256;
/// A write with this many frames of messages is a batch already: some sixteen answers.
const FRAMES_IN_A_BATCH: u64 = 32;

/// `h2` flushes after every data frame. Here that does nothing, and the connection's task flushes
/// once after each poll, so that the frames of many streams share a write.
#[derive(Clone)]
pub struct SharedTransport(Rc<State>);

struct State {
    transport: RefCell<Transport>,
    inbound: RefCell<FrameCounter>,
    outbound: RefCell<FrameCounter>,
    /// The count of outbound frames of messages at the last flush.
    flushed_at: Cell<u64>,
    /// The count of streamed frames at which reading pauses next.
    pause_at: Cell<u64>,
    /// The bell's round in which reading paused.
    paused_in: Cell<Option<u64>>,
    congested: Cell<bool>,
    wrote: Cell<bool>,
}

impl SharedTransport {
    pub fn to_client(transport: Transport) -> Self {
        Self::new(transport, CLIENT_PREFACE_BYTES, 0)
    }

    pub fn to_origin(transport: Transport) -> Self {
        Self::new(transport, 0, CLIENT_PREFACE_BYTES)
    }

    fn new(transport: Transport, their_preface: usize, our_preface: usize) -> Self {
        Self(Rc::new(State {
            transport: RefCell::new(transport),
            inbound: RefCell::new(FrameCounter::new(their_preface)),
            outbound: RefCell::new(FrameCounter::new(our_preface)),
            flushed_at: Cell::new(0),
            pause_at: Cell::new(FRAMES_PER_TURN),
            paused_in: Cell::new(None),
            congested: Cell::new(false),
            wrote: Cell::new(false),
        }))
    }

    pub fn received(&self) -> Counts {
        self.0.inbound.borrow().counts
    }

    /// Ends a pause in reading if the other tasks have had their turn, and returns whether it did.
    pub fn resume(&self) -> bool {
        let is_due = self
            .0
            .paused_in
            .get()
            .is_some_and(|round| round != bell::rounds());
        if is_due {
            self.0.paused_in.set(None);
            self.0
                .pause_at
                .set(self.received().streamed_frames + FRAMES_PER_TURN);
        }
        is_due
    }

    /// Whether the last `drive` found no room for any of `h2`'s frames.
    pub fn is_stuck(&self) -> bool {
        self.is_congested() && !self.0.wrote.get()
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
    ///
    /// A failed write is passed over. The peer is gone, which reading finds too, but only after the
    /// last answers and the GOAWAY that says which requests may be sent again.
    pub fn drive<T>(
        &self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        self.0.congested.set(false);
        self.0.wrote.set(false);
        let outcome = poll(cx);
        self.flush(cx);
        outcome
    }

    /// A batch does not wait for the ring, which takes it only after the other tasks' turns. All
    /// connections would then be answered together, and the worker and its clients work by turns:
    /// that costs a sixth of the throughput. A few frames are cheaper to send with those of others.
    fn flush(&self, cx: &mut Context<'_>) {
        let (mut transport, frames) = (self.get(), self.0.outbound.borrow().counts.message_frames);
        let is_batch = frames - self.0.flushed_at.replace(frames) >= FRAMES_IN_A_BATCH
            || transport.queued_bytes() > POSTED_BYTES;
        let haste = match is_batch {
            true => Haste::AtOnce,
            false => Haste::WithOthers,
        };
        let _ = transport.poll_flush_with(cx, haste);
    }
}

impl AsyncRead for SharedTransport {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.received().streamed_frames >= self.0.pause_at.get()
            && (self.0.paused_in.get().is_some() || bell::step_aside(cx).is_pending())
        {
            self.0
                .paused_in
                .update(|round| round.or(Some(bell::rounds())));
            return Poll::Pending;
        }
        let mut transport = self.get();
        if transport.input().is_empty() {
            let size = transport.streaming_size();
            ready!(transport.poll_fill(cx, size))?;
        }
        let count = transport.input().len().min(into.remaining());
        self.0
            .inbound
            .borrow_mut()
            .count(&transport.input()[..count]);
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
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    /// Without this, `h2` first copies a frame's first KiB behind its header.
    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let (mut transport, length) = (self.get(), parts.iter().map(|part| part.len()).sum());
        let room = transport.poll_room(cx, Haste::AtOnce);
        self.0.congested.set(room.is_pending());
        let Ok(room) = ready!(room) else {
            // The write failed, and is passed over as `drive` explains.
            transport.output(0).clear();
            return Poll::Ready(Ok(length));
        };
        let count = room.min(length);
        self.0.wrote.set(true);
        let (output, mut left) = (transport.output(count), count);
        for part in parts {
            let taken = &part[..left.min(part.len())];
            output.extend_from_slice(taken);
            self.0.outbound.borrow_mut().count(taken);
            left -= taken.len();
        }
        Poll::Ready(Ok(count))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.get().poll_finish(cx)
    }
}
