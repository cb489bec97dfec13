//! Tests poll for what they expect, since a busy machine makes any fixed sleep too short.

use std::fmt::Debug;
use std::thread::sleep;
use std::time::{Duration, Instant};

/// How long anything may take before a test fails. Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let start = Instant::now();
    (work(), start.elapsed())
}

pub(crate) fn poll<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        if let Some(found) = probe() {
            return Some(found);
        }
        sleep((start.elapsed() / 8).clamp(ms(2), ms(100)));
    }
    None
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let held = poll(|| holds().then_some(()));
    assert!(held.is_some(), "gave up waiting until {what}");
}

#[track_caller]
pub fn eventually_eq<T: PartialEq + Debug>(expected: T, mut probe: impl FnMut() -> T) {
    if poll(|| (probe() == expected).then_some(())).is_none() {
        assert_eq!(probe(), expected, "gave up waiting");
    }
}
