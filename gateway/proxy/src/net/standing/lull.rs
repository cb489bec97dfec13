//! Tells when a worker's messages come one at a time.
//!
//! The second ring's signal is paid for once in each batch. For a single message it costs an
//! eighth more CPU than an ordinary receive, so in a lull no receive stays standing.

use std::cell::Cell;

use crate::net::operations::Operation;

/// So many writes queued together end a lull.
const BATCH: u16 = 4;
/// So many writes with no such batch begin one.
const LONE_WRITES: u16 = 256;

thread_local! {
    static QUEUED: Cell<u16> = const { Cell::new(0) };
    static SINCE_BATCH: Cell<u16> = const { Cell::new(0) };
}

/// For a write to either ring.
#[inline]
pub fn note_queued() {
    QUEUED.set(QUEUED.get().saturating_add(1));
    SINCE_BATCH.set(match QUEUED.get() {
        BATCH.. => 0,
        _ => SINCE_BATCH.get().saturating_add(1),
    });
}

#[inline]
pub fn note_submitted() {
    QUEUED.set(0);
}

/// Never in a crowd of waiting sockets, each of which would then hold a buffer.
#[inline]
pub fn is_on() -> bool {
    SINCE_BATCH.get() >= LONE_WRITES && !Operation::receives_are_crowded()
}

#[test]
fn a_lull_begins_after_many_small_batches_and_ends_with_one_large() {
    let submit = |writes| {
        (0..writes).for_each(|_| note_queued());
        note_submitted();
        is_on()
    };
    for _ in 0..2 {
        assert_eq!((1..1000).find(|_| submit(2)), Some(128));
        assert!(submit(3));
        assert!(!submit(4));
    }
}
