//! When each request of a constant-rate run is due.

use std::time::{Duration, Instant};

/// One thread's turns in an evenly spaced sequence that all threads share.
pub struct Schedule {
    start: Instant,
    rate: u64,
    threads: u64,
    /// The place of this thread's next request in the whole sequence.
    turn: u64,
}

impl Schedule {
    pub fn new(start: Instant, rate: u32, thread: u32, threads: u32) -> Self {
        Self {
            start,
            rate: rate.into(),
            threads: threads.into(),
            turn: thread.into(),
        }
    }

    pub fn next_due(&self) -> Instant {
        let nanos = self.turn % self.rate * 1_000_000_000 / self.rate;
        self.start + Duration::new(self.turn / self.rate, nanos as u32)
    }

    pub fn advance(&mut self) {
        self.turn += self.threads;
    }

    /// How many requests were due by `time` and have not been sent.
    pub fn backlog(&self, time: Instant) -> u64 {
        let turns = (time - self.start).as_nanos() * u128::from(self.rate) / 1_000_000_000;
        (turns as u64)
            .saturating_sub(self.turn)
            .div_ceil(self.threads)
    }
}

#[test]
fn threads_take_turns_without_drift() {
    let start = Instant::now();
    let mut second_of_two = Schedule::new(start, 3, 1, 2);
    assert_eq!(second_of_two.backlog(start + Duration::from_secs(10)), 15);
    assert_eq!((second_of_two.next_due() - start).as_millis(), 333);
    (0..1501).for_each(|_| second_of_two.advance());
    assert_eq!(second_of_two.next_due() - start, Duration::from_secs(1001));
}
