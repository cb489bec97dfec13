//! Byte buffers that a worker recycles, so that an idle connection holds none but its read's.

use std::cell::RefCell;

/// Holds the head of a small API request. An idle connection pins one as large as its last head.
const SMALLEST: usize = 256;
/// Sizes double up to 128 KiB, which takes a full read and its framing.
const SIZES: usize = 10;
/// Enough for some thousand small exchanges at once; a burst past that goes to the allocator.
const KEPT_BYTES_PER_SIZE: usize = 2 << 20;

thread_local! {
    static SPARE: RefCell<[Vec<Vec<u8>>; SIZES]> = const { RefCell::new([const { Vec::new() }; SIZES]) };
}

/// An empty vector with room for `size` bytes.
#[inline]
pub fn take(size: usize) -> Vec<u8> {
    let size = size.max(SMALLEST).next_power_of_two();
    let class = (size / SMALLEST).ilog2() as usize;
    SPARE
        .with_borrow_mut(|spare| spare.get_mut(class)?.pop())
        .unwrap_or_else(|| Vec::with_capacity(size))
}

#[inline]
pub fn recycle(mut bytes: Vec<u8>) {
    let Some(class) = (bytes.capacity() / SMALLEST).checked_ilog2() else {
        return;
    };
    bytes.clear();
    SPARE.with_borrow_mut(|spare| match spare.get_mut(class as usize) {
        Some(kept) if kept.len() * (SMALLEST << class) < KEPT_BYTES_PER_SIZE => kept.push(bytes),
        _ => {}
    });
}

/// Makes room for `more` bytes by moving to a larger recycled vector.
#[inline]
pub fn reserve(bytes: &mut Vec<u8>, more: usize) {
    if bytes.capacity() - bytes.len() < more {
        let mut larger = take(bytes.len() + more);
        larger.extend_from_slice(bytes);
        recycle(std::mem::replace(bytes, larger));
    }
}

#[inline]
pub fn append(bytes: &mut Vec<u8>, more: &[u8]) {
    reserve(bytes, more.len());
    bytes.extend_from_slice(more);
}

/// Bytes received and not yet used. Once empty, it holds no memory.
#[derive(Default)]
pub struct Input {
    bytes: Vec<u8>,
    start: usize,
}

impl Input {
    #[inline]
    pub fn unread(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    #[inline]
    pub fn consume(&mut self, count: usize) {
        self.start += count;
        if self.start == self.bytes.len() {
            recycle(std::mem::take(self).bytes);
        }
    }

    /// Takes over `received`, with no copy unless earlier bytes are still unread.
    #[inline]
    pub fn adopt(&mut self, received: Vec<u8>) {
        if self.bytes.is_empty() {
            self.bytes = received;
        } else {
            self.extend(&received);
            recycle(received);
        }
    }

    pub fn extend(&mut self, received: &[u8]) {
        self.bytes.drain(..std::mem::take(&mut self.start));
        append(&mut self.bytes, received);
    }
}
