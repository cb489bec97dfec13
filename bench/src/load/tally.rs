//! What a run counted.

use std::collections::BTreeMap;
use std::time::Duration;

use hdrhistogram::Histogram;

use crate::http::response::Answer;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub enum Failure {
    Connect,
    Read,
    Write,
    Timeout,
}

pub struct Tally {
    /// In microseconds.
    pub latency: Histogram<u64>,
    pub statuses: BTreeMap<u16, u64>,
    /// How often each kind happened, and its first cause.
    pub failures: BTreeMap<Failure, (u64, String)>,
    pub connections_opened: u64,
    pub bytes_read: u64,
    /// The payload of whole answers.
    pub body_bytes: u64,
    /// Requests that were due at a constant rate, but never found a free connection.
    pub unsent: u64,
}

impl Default for Tally {
    fn default() -> Self {
        Self {
            // Four digits still show a fraction of a millisecond on top of a delay of seconds.
            latency: Histogram::new(4).expect("four digits are allowed"),
            statuses: BTreeMap::new(),
            failures: BTreeMap::new(),
            connections_opened: 0,
            bytes_read: 0,
            body_bytes: 0,
            unsent: 0,
        }
    }
}

impl Tally {
    pub fn answers(&self) -> u64 {
        self.statuses.values().sum()
    }

    pub fn percentile(&self, percent: f64) -> Duration {
        Duration::from_micros(self.latency.value_at_percentile(percent))
    }

    pub fn count_answer(&mut self, answer: Answer, latency: Option<Duration>) {
        *self.statuses.entry(answer.status).or_default() += 1;
        self.body_bytes += answer.body_bytes;
        if let Some(latency) = latency {
            // The histogram grows to fit any value.
            self.latency += latency.as_micros() as u64;
        }
    }

    pub fn count_failure(&mut self, kind: Failure, cause: &std::io::Error) {
        let first = || (0, cause.to_string());
        self.failures.entry(kind).or_insert_with(first).0 += 1;
    }

    pub fn merge(&mut self, other: Self) -> anyhow::Result<()> {
        self.latency.add(other.latency)?;
        for (status, count) in other.statuses {
            *self.statuses.entry(status).or_default() += count;
        }
        for (kind, (count, cause)) in other.failures {
            self.failures.entry(kind).or_insert((0, cause)).0 += count;
        }
        self.connections_opened += other.connections_opened;
        self.bytes_read += other.bytes_read;
        self.body_bytes += other.body_bytes;
        self.unsent += other.unsent;
        Ok(())
    }
}
