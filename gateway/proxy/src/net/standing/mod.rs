//! Standing receives: one operation that stays armed on a socket for all of its small messages.
//!
//! That spares the kernel a new operation for each message, frees a waiting socket of its buffer,
//! and tells of a pooled connection's close with no system call. monoio allows an operation only
//! one completion, so these run on a second ring, for whose signal monoio waits. The short writes of
//! such a socket are posted to that ring too.

mod buffers;
pub(super) mod lull;
mod outbox;
mod ring;

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::mem::ManuallyDrop;
use std::num::NonZeroU32;
use std::os::fd::AsFd;
use std::pin::pin;
use std::task::{Context, Poll};

use rustix::event::{EventfdFlags, eventfd};

pub use buffers::ProvidedBuffers;
use ring::Ring;

use super::SocketHandle;
use super::operations::Completion;

/// A socket that has this much waiting for its task receives no more by itself. Larger messages
/// are cheaper to read into a buffer of their own size, or to splice.
pub const SMALL_BYTES: usize = 8 * 1024;
/// The longest write that is posted.
pub const POSTED_BYTES: usize = 16 * 1024;

thread_local! {
    /// None under epoll, and before Linux 6.0. Never dropped: it holds wakers and sockets, which
    /// expect their runtime when they are.
    static RING: RefCell<Option<ManuallyDrop<Ring>>> = const { RefCell::new(None) };
}

#[inline]
fn with_ring<T>(work: impl FnOnce(&mut Ring) -> T) -> Option<T> {
    RING.with_borrow_mut(|ring| ring.as_deref_mut().map(work))
}

/// Gives this thread its ring, and returns the task that serves it.
pub fn install() -> io::Result<impl Future<Output = ()>> {
    // The kernel raises this for each batch of completions.
    let signal = eventfd(0, EventfdFlags::CLOEXEC)?;
    let ring = Ring::new(signal.as_fd())?;
    let signal = monoio::fs::File::from_std(signal.into())?;
    RING.set(Some(ManuallyDrop::new(ring)));
    Ok(async move {
        let mut raised = pin!(signal.read_at(Vec::with_capacity(size_of::<u64>()), 0));
        loop {
            let count = poll_fn(|cx| match raised.as_mut().poll(cx) {
                Poll::Ready((_, count)) => Poll::Ready(Some(count)),
                Poll::Pending => with_ring(|ring| ring.poll_has_submissions(cx))
                    .unwrap_or(Poll::Pending)
                    .map(|()| None),
            });
            if let Some(count) = count.await {
                raised.set(signal.read_at(count, 0));
            }
            hear();
        }
    })
}

/// Wakes the tasks whose sockets have received anything.
pub fn hear() {
    with_ring(Ring::collect);
}

/// One socket's standing receive. Dropping it discards what has not been taken.
pub struct Standing(u32);

impl Standing {
    /// `None` in a lull, and where there is no ring.
    pub fn start(socket: &SocketHandle) -> Option<Self> {
        if lull::is_on() {
            return None;
        }
        with_ring(|ring| Self(ring.open(socket.clone())))
    }

    /// What has been received, which is empty at the end of the stream. `None` once the receive
    /// has stopped and all is taken: the socket must then be read in some other way.
    #[inline]
    pub fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Vec<u8>>>> {
        // The waker that is replaced is dropped once the ring is free: it may be the last hold on a task.
        let (received, _replaced) =
            with_ring(|ring| ring.take(self.0, cx.waker())).unwrap_or((Poll::Ready(None), None));
        received
    }

    /// Sends `bytes` on this receive's socket, together with the other short writes of this turn.
    #[inline]
    pub fn post(&self, socket: &SocketHandle, bytes: Vec<u8>, cx: &Context<'_>) -> Posted {
        let key = with_ring(|ring| ring.post(self.0, socket, bytes, cx.waker()));
        Posted(NonZeroU32::MIN.saturating_add(key.expect("a receive stands on the ring") as u32))
    }

    /// Whether it still stands, and has seen neither bytes nor the end of the stream. That is
    /// exact, and takes no system call unless something has arrived.
    #[inline]
    pub fn is_waiting(&self) -> bool {
        with_ring(Ring::catch_up);
        self.was_waiting()
    }

    /// The same, as of the last time that the ring was heard.
    #[inline]
    pub fn was_waiting(&self) -> bool {
        with_ring(|ring| ring.inbox(self.0).is_waiting()) == Some(true)
    }

    /// Whether it holds bytes, or the end of the stream, that `poll` has yet to give.
    pub fn has_news(&self) -> bool {
        with_ring(|ring| ring.inbox(self.0).has_news()) == Some(true)
    }

    pub fn unread_bytes(&self) -> usize {
        with_ring(|ring| ring.inbox(self.0).unread_bytes()).unwrap_or(0)
    }

    /// Returns once the kernel takes no more from the socket for this receive.
    pub fn stop(&self) {
        with_ring(|ring| ring.stop(self.0));
    }
}

impl Drop for Standing {
    fn drop(&mut self) {
        let _task = with_ring(|ring| ring.close(self.0));
    }
}

/// A posted write. Each method takes the socket that it was posted for.
#[derive(Clone, Copy)]
pub struct Posted(NonZeroU32);

impl Posted {
    /// `None` once all is sent. A write that fell short comes back, with how much of it was sent.
    #[inline]
    pub fn poll(self, socket: &SocketHandle, cx: &Context<'_>) -> Poll<Option<Completion>> {
        with_ring(|ring| ring.outbox.poll(self.key(), socket, cx.waker()))
            .unwrap_or(Poll::Ready(None))
    }

    #[inline]
    pub fn wake_only_if_short(self, socket: &SocketHandle) {
        with_ring(|ring| ring.outbox.wake_only_if_short(self.key(), socket));
    }

    /// Call it before the socket is closed. The write still goes out, as far as there is room.
    pub fn abandon(self, socket: &SocketHandle) {
        let _task = with_ring(|ring| ring.outbox.abandon(self.key(), socket));
    }

    #[inline]
    fn key(self) -> usize {
        self.0.get() as usize - 1
    }
}
