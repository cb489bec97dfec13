//! The buffers from which the kernel picks one as bytes arrive.

use std::io;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU16, Ordering};

use io_uring::types::BufRingEntry;
use io_uring::{IoUring, cqueue};

use crate::net::buffer;

/// As many as fill one page with their entries. Each is handed back at once, so few are needed.
const COUNT: u16 = 256;
/// The kernel is lent no more than small messages need, and at least this many. A large body that
/// meets a standing receive takes them all before it can be stopped, and its socket then holds that much.
const FEWEST_LENT: usize = 8;
/// Under load, many small batches come between two large ones.
const BATCHES_PER_RECALL: u8 = 64;
/// Each further buffer that a message takes costs a twentieth of a request's CPU.
const BYTES: usize = 4096;
/// With a power of two between them, the first lines of all buffers would share a few cache sets.
const FIRST_CAPACITY: usize = BYTES + 64;
/// A longer message keeps its buffer, and the kernel is given another. That spares a copy.
const COPIED_BYTES: usize = 512;

/// The kernel wants them at the start of a page, whose size can be 64 KiB.
#[repr(C, align(65536))]
struct Entries([BufRingEntry; COUNT as usize]);

/// Nothing here is freed, since the kernel may use it for as long as the ring lives.
pub struct ProvidedBuffers {
    entries: NonNull<Entries>,
    /// By id. Each has room for `BYTES`, and is empty while the kernel has it.
    buffers: &'static mut [Vec<u8>],
    tail: u16,
    /// The ids of those that the kernel does not have.
    withheld: Vec<u16>,
    /// How many it is to have.
    lent: usize,
    /// Counts batches, and wraps.
    batches: u8,
}

impl ProvidedBuffers {
    pub const GROUP: u16 = 0;

    pub fn register(ring: &IoUring) -> io::Result<Self> {
        let entries = NonNull::from(Box::leak(Box::<Entries>::new_zeroed())).cast();
        // SAFETY: the memory holds `COUNT` entries, and is never freed.
        unsafe {
            (ring.submitter()).register_buf_ring_with_flags(
                entries.as_ptr() as u64,
                COUNT,
                Self::GROUP,
                0,
            )?;
        }
        let buffers = Vec::from_iter((0..COUNT).map(|_| Vec::with_capacity(FIRST_CAPACITY)));
        let mut provided = Self {
            entries,
            buffers: buffers.leak(),
            tail: 0,
            withheld: (0..COUNT).collect(),
            lent: FEWEST_LENT,
            batches: 0,
        };
        provided.top_up();
        Ok(provided)
    }

    /// One batch of small messages has asked for so many buffers. The next may take twice that, and
    /// what was lent for larger batches is slowly taken back.
    #[inline]
    pub fn note_demand(&mut self, buffers: usize) {
        self.batches = self.batches.wrapping_add(1);
        let taken_back = self.batches.is_multiple_of(BATCHES_PER_RECALL);
        self.lent = (2 * buffers)
            .max(self.lent.saturating_sub(taken_back.into()))
            .max(FEWEST_LENT)
            .min(COUNT.into());
        self.top_up();
    }

    /// For a ring that receives only small messages, and so need not note its demand.
    pub fn lend_all(&mut self) {
        self.lent = COUNT.into();
        self.top_up();
    }

    #[inline]
    fn top_up(&mut self) {
        while self.with_kernel() < self.lent
            && let Some(id) = self.withheld.pop()
        {
            self.provide(id);
        }
    }

    #[inline]
    fn with_kernel(&self) -> usize {
        self.buffers.len() - self.withheld.len()
    }

    /// Shows `read` the bytes of a completed receive, and hands their buffer back.
    ///
    /// # Safety
    ///
    /// The completion must be of the ring that these buffers are registered with, and be given here once.
    #[inline]
    pub unsafe fn consume(&mut self, completion: &cqueue::Entry, read: impl FnOnce(&[u8])) {
        // SAFETY: the caller vouches for the completion, and `read` cannot change the buffer.
        unsafe { self.with_received(completion, |received| read(received)) }
    }

    /// Adds the bytes of a completed receive to `bytes`.
    ///
    /// # Safety
    ///
    /// As for [`Self::consume`].
    #[inline]
    pub unsafe fn append_to(&mut self, completion: &cqueue::Entry, bytes: &mut Vec<u8>) {
        let append = |received: &mut Vec<u8>| {
            if received.len() > COPIED_BYTES && bytes.capacity() == 0 {
                *bytes = std::mem::replace(received, buffer::take(BYTES));
            } else {
                buffer::append(bytes, received);
            }
        };
        // SAFETY: the caller vouches for the completion, and the new buffer has room for `BYTES`.
        unsafe { self.with_received(completion, append) }
    }

    /// # Safety
    ///
    /// As for [`Self::consume`], and `work` must leave a buffer with room for `BYTES`.
    #[inline]
    unsafe fn with_received(
        &mut self,
        completion: &cqueue::Entry,
        work: impl FnOnce(&mut Vec<u8>),
    ) {
        let Some(id) = cqueue::buffer_select(completion.flags()) else {
            return;
        };
        let buffer = &mut self.buffers[usize::from(id)];
        // SAFETY: the kernel has written so many bytes, and writes no more until it is provided again.
        unsafe { buffer.set_len(completion.result().max(0) as usize) };
        work(buffer);
        buffer.clear();
        match self.with_kernel() > self.lent {
            true => self.withheld.push(id),
            false => self.provide(id),
        }
    }

    #[inline]
    fn provide(&mut self, id: u16) {
        let entries = self.entries.as_ptr();
        // SAFETY: zeroes are valid entries. The kernel reads only those before the tail, and does so
        // only while this thread is inside a system call. The tail is an aligned field of the first.
        unsafe {
            let entry = &mut (*entries).0[usize::from(self.tail % COUNT)];
            entry.set_addr(self.buffers[usize::from(id)].as_mut_ptr() as u64);
            entry.set_len(BYTES as u32);
            entry.set_bid(id);
            self.tail = self.tail.wrapping_add(1);
            let tail = BufRingEntry::tail(entries.cast());
            AtomicU16::from_ptr(tail.cast_mut()).store(self.tail, Ordering::Release);
        }
    }
}
