//! The second ring, and what it has received for each socket. Its writes are kept in `outbox`.
//!
//! Registered files, and sends that post no completion, gained nothing: each was within 2% of this.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::task::{Context, Poll, Waker};

use io_uring::types::Fd;
use io_uring::{IoUring, cqueue, opcode, squeue};
use slab::Slab;

use super::outbox::Outbox;
use super::{ProvidedBuffers, SMALL_BYTES, lull};
use crate::net::{SocketHandle, TABLE_ROOM, buffer};

/// Each entry with writes can cost a wake-up of their readers: in batches of 8 a request took a fifth
/// more CPU. Batches larger than this gained nothing.
const SUBMISSIONS: u32 = 128;
/// More than there are buffers. A crowd of closes past that waits in the kernel's overflow list.
const COMPLETIONS: u32 = 1024;
/// Under a flood there is always more to hear. After this many entries, other work has its turn.
const ENTRIES_PER_TURN: usize = 1024;
const ENTER_GETEVENTS: u32 = 1;
/// The `user_data` of a cancellation. That of a receive is the key of its inbox.
const CANCELLATION: u64 = u64::MAX;
/// Added to the key of a write in the outbox.
const WRITE: u64 = 1 << 32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Armed,
    Cancelling,
    /// Cancelling, for a socket that is gone.
    Abandoned,
    Stopped,
    Ended,
    Failed(i32),
}

pub struct Inbox {
    bytes: Vec<u8>,
    task: Option<Waker>,
    stage: Stage,
    /// Held until the last completion, so that the descriptor's number cannot pass to another socket.
    socket: Option<SocketHandle>,
    /// For writes. Asking the socket would cost each of them two cache misses.
    descriptor: Fd,
}

impl Inbox {
    #[inline]
    pub fn is_waiting(&self) -> bool {
        self.stage == Stage::Armed && self.bytes.is_empty()
    }

    pub fn has_news(&self) -> bool {
        !self.bytes.is_empty() || matches!(self.stage, Stage::Ended | Stage::Failed(_))
    }

    pub fn unread_bytes(&self) -> usize {
        self.bytes.len()
    }
}

type Taken = Poll<Option<io::Result<Vec<u8>>>>;

pub struct Ring {
    ring: IoUring,
    buffers: ProvidedBuffers,
    inboxes: Slab<Inbox>,
    pub outbox: Outbox,
    /// How many of the queued operations are writes.
    queued_writes: usize,
    /// The task to wake when there is something to submit.
    submitter: Option<Waker>,
}

impl Ring {
    pub fn new(signal: BorrowedFd<'_>) -> io::Result<Self> {
        // Not `setup_defer_taskrun`: with it, a recent kernel raises the signal some milliseconds
        // late. A single issuer came in Linux 6.0, as did the receive that stays armed.
        let ring = IoUring::builder()
            .setup_single_issuer()
            .setup_coop_taskrun()
            .setup_taskrun_flag()
            .setup_submit_all()
            .setup_cqsize(COMPLETIONS)
            .build(SUBMISSIONS)?;
        ring.submitter().register_eventfd(signal.as_raw_fd())?;
        Ok(Self {
            buffers: ProvidedBuffers::register(&ring)?,
            ring,
            inboxes: Slab::with_capacity(TABLE_ROOM),
            outbox: Outbox::default(),
            queued_writes: 0,
            submitter: None,
        })
    }

    pub fn open(&mut self, socket: SocketHandle) -> u32 {
        let descriptor = Fd(socket.as_fd().as_raw_fd());
        let receive = opcode::RecvMulti::new(descriptor, ProvidedBuffers::GROUP);
        let key = self.inboxes.insert(Inbox {
            bytes: Vec::new(),
            task: None,
            stage: Stage::Armed,
            socket: Some(socket),
            descriptor,
        });
        self.push(&receive.build().user_data(key as u64));
        key as u32
    }

    /// Returns the write's key in the outbox.
    #[inline]
    pub fn post(
        &mut self,
        inbox: u32,
        socket: &SocketHandle,
        bytes: Vec<u8>,
        task: &Waker,
    ) -> usize {
        if self.ring.submission().is_full() {
            self.submit_and_deliver();
        }
        let (key, send) =
            self.outbox
                .add(socket, self.inboxes[inbox as usize].descriptor, bytes, task);
        self.push(&send.user_data(WRITE + key as u64));
        self.queued_writes += 1;
        key
    }

    #[inline]
    pub fn inbox(&self, key: u32) -> &Inbox {
        &self.inboxes[key as usize]
    }

    /// Also returns the waker that `task` replaces.
    #[inline]
    pub fn take(&mut self, key: u32, task: &Waker) -> (Taken, Option<Waker>) {
        let inbox = &mut self.inboxes[key as usize];
        let taken = match inbox.stage {
            _ if !inbox.bytes.is_empty() => Some(Ok(std::mem::take(&mut inbox.bytes))),
            Stage::Ended => Some(Ok(Vec::new())),
            Stage::Failed(code) => Some(Err(io::Error::from_raw_os_error(code))),
            Stage::Stopped => None,
            _ if inbox.task.as_ref().is_some_and(|held| held.will_wake(task)) => {
                return (Poll::Pending, None);
            }
            _ => return (Poll::Pending, inbox.task.replace(task.clone())),
        };
        (Poll::Ready(taken), None)
    }

    pub fn stop(&mut self, key: u32) {
        self.cancel(key as usize);
        while self.inbox(key).stage == Stage::Cancelling {
            self.collect();
        }
    }

    /// Returns the waker that the inbox held.
    pub fn close(&mut self, key: u32) -> Option<Waker> {
        self.cancel(key as usize);
        let inbox = &mut self.inboxes[key as usize];
        buffer::recycle(std::mem::take(&mut inbox.bytes));
        if inbox.stage == Stage::Cancelling {
            inbox.stage = Stage::Abandoned;
            return inbox.task.take();
        }
        self.inboxes.remove(key as usize).task
    }

    pub fn poll_has_submissions(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if !self.ring.submission().is_empty() {
            return Poll::Ready(());
        }
        self.submitter.get_or_insert_with(|| cx.waker().clone());
        Poll::Pending
    }

    /// Takes in all that has arrived, without waiting.
    pub fn collect(&mut self) {
        for _ in 0..ENTRIES_PER_TURN {
            let queue = self.ring.submission();
            if queue.is_empty() && !queue.taskrun() && !queue.cq_overflow() {
                break;
            }
            drop(queue);
            self.submit_and_deliver();
        }
        // An entry that was made only to empty the submission queue may have left completions.
        self.deliver();
    }

    /// Like `collect`, but writes stay queued for their batch.
    #[inline]
    pub fn catch_up(&mut self) {
        let queue = self.ring.submission();
        let must_submit = queue.len() > self.queued_writes || queue.cq_overflow();
        let has_work = queue.taskrun();
        drop(queue);
        if must_submit {
            return self.collect();
        }
        if has_work {
            self.enter(0);
        }
        self.deliver();
    }

    /// What this entry completes is delivered here, so it need not raise the signal.
    fn submit_and_deliver(&mut self) {
        self.ring.completion().disable_eventfd();
        self.submit();
        self.ring.completion().enable_eventfd();
        self.deliver();
    }

    fn submit(&mut self) {
        let queued = self.ring.submission().len() as u32;
        self.queued_writes = 0;
        lull::note_submitted();
        self.enter(queued);
    }

    fn enter(&mut self, queued: u32) {
        // SAFETY: no argument is passed, and what is queued is valid, as `push` explains. After
        // an error, such as a signal, the work is still there for the next entry.
        let _ = unsafe {
            (self.ring.submitter()).enter::<libc::sigset_t>(queued, 0, ENTER_GETEVENTS, None)
        };
    }

    fn push(&mut self, operation: &squeue::Entry) {
        // SAFETY: a receive's descriptor is held by its inbox. The outbox holds a write's bytes,
        // and its socket too once the owner is gone.
        while unsafe { self.ring.submission().push(operation) }.is_err() {
            self.submit();
        }
        if let Some(submitter) = self.submitter.take() {
            submitter.wake();
        }
    }

    /// A key is used again only after its last completion, and so by a receive that is submitted
    /// after this cancellation, which therefore cannot find it.
    fn cancel(&mut self, key: usize) {
        if self.inboxes[key].stage == Stage::Armed {
            self.inboxes[key].stage = Stage::Cancelling;
            let cancel = opcode::AsyncCancel::new(key as u64).build();
            self.push(&(cancel.user_data(CANCELLATION)).flags(squeue::Flags::SKIP_SUCCESS));
        }
    }

    fn deliver(&mut self) {
        let mut demand = 0;
        loop {
            let Some(completion) = self.ring.completion().next() else {
                break;
            };
            match completion.user_data() {
                CANCELLATION => {}
                key @ WRITE.. => {
                    (self.outbox).complete((key - WRITE) as usize, completion.result())
                }
                key => {
                    let has_message = matches!(-completion.result(), ..0 | libc::ENOBUFS);
                    let is_small = self.inboxes[key as usize].bytes.len() < SMALL_BYTES;
                    demand += usize::from(has_message && is_small);
                    self.deliver_one(key as usize, &completion);
                }
            }
        }
        if demand > 0 {
            self.buffers.note_demand(demand);
        }
    }

    #[inline]
    fn deliver_one(&mut self, key: usize, completion: &cqueue::Entry) {
        let inbox = &mut self.inboxes[key];
        // SAFETY: the completion has just been taken from this ring.
        unsafe { self.buffers.append_to(completion, &mut inbox.bytes) };
        if let Some(task) = inbox.task.take() {
            task.wake();
        }
        if cqueue::more(completion.flags()) {
            if inbox.bytes.len() > SMALL_BYTES || lull::is_on() {
                self.cancel(key);
            }
        } else if inbox.stage == Stage::Abandoned {
            buffer::recycle(self.inboxes.remove(key).bytes);
        } else {
            inbox.socket = None;
            inbox.stage = match -completion.result() {
                0 => Stage::Ended,
                // The kernel may also end it after any message, as it does when its queue overflows.
                ..0 | libc::ECANCELED | libc::ENOBUFS => Stage::Stopped,
                code => Stage::Failed(code),
            };
        }
    }
}
