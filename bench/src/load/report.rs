//! A run's results, as text in wrk's layout or as JSON.

use std::io::{self, Write};
use std::time::Duration;

use indicatif::HumanBytes;
use serde_json::{Map, Value, json};

use super::tally::{Failure, Tally};

const PERCENTILES: [f64; 7] = [50.0, 75.0, 90.0, 99.0, 99.9, 99.99, 100.0];
const FAILURES: [(Failure, &str); 4] = [
    (Failure::Connect, "connect"),
    (Failure::Read, "read"),
    (Failure::Write, "write"),
    (Failure::Timeout, "timeout"),
];

pub struct Report {
    pub tally: Tally,
    pub elapsed: Duration,
}

impl Report {
    fn per_second(&self, count: u64) -> f64 {
        count as f64 / self.elapsed.as_secs_f64()
    }

    pub fn write_text(&self, out: &mut impl Write, distribution: bool) -> io::Result<()> {
        let Self { tally, elapsed } = self;
        let time = |micros: f64| Duration::from_secs_f64(micros / 1e6);
        writeln!(
            out,
            "  Latency  mean {:.2?}, stdev {:.2?}, p99 {:.2?}, max {:.2?}",
            time(tally.latency.mean()),
            time(tally.latency.stdev()),
            tally.percentile(99.0),
            tally.percentile(100.0),
        )?;
        if distribution {
            writeln!(out, "  Latency Distribution")?;
            for percent in PERCENTILES {
                writeln!(out, "  {percent:>7}% {:>10.2?}", tally.percentile(percent))?;
            }
        }
        let (answers, read) = (tally.answers(), HumanBytes(tally.bytes_read));
        writeln!(out, "  {answers} requests in {elapsed:.2?}, {read} read")?;
        for (status, count) in &tally.statuses {
            let share = 100.0 * *count as f64 / answers as f64;
            writeln!(out, "  Status {status}: {count} ({share:.2}%)")?;
        }
        for (kind, name) in FAILURES {
            if let Some((count, cause)) = tally.failures.get(&kind) {
                writeln!(out, "  Socket errors, {name}: {count} (first: {cause})")?;
            }
        }
        if tally.unsent > 0 {
            writeln!(
                out,
                "  Behind the rate: {} requests were never sent",
                tally.unsent
            )?;
        }
        writeln!(out, "Requests/sec: {:.2}", self.per_second(answers))?;
        let transfer = HumanBytes(self.per_second(tally.bytes_read) as u64);
        writeln!(out, "Transfer/sec: {transfer}")
    }

    pub fn json(&self) -> Value {
        let tally = &self.tally;
        let mut latency = Map::new();
        latency.insert("min".into(), tally.latency.min().into());
        latency.insert("mean".into(), tally.latency.mean().into());
        latency.insert("stdev".into(), tally.latency.stdev().into());
        for percent in PERCENTILES {
            let micros = tally.latency.value_at_percentile(percent);
            latency.insert(format!("p{percent}"), micros.into());
        }
        let count = |kind| tally.failures.get(&kind).map_or(0, |(count, _)| *count);
        let errors = FAILURES.map(|(kind, name)| (name.to_owned(), count(kind).into()));
        json!({
            "seconds": self.elapsed.as_secs_f64(),
            "requests": tally.answers(),
            "requests_per_second": self.per_second(tally.answers()),
            "bytes_read": tally.bytes_read,
            "body_bytes": tally.body_bytes,
            "connections_opened": tally.connections_opened,
            "unsent": tally.unsent,
            "statuses": tally.statuses,
            "errors": Map::from_iter(errors),
            "latency_us": latency,
        })
    }
}
