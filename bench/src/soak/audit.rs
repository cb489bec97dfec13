//! The verdicts at the end of a soak.

use std::fmt;
use std::time::Duration;

use anyhow::Result;

use super::admin::{Admin, Metrics};
use super::clients::{self, Ledger};
use crate::interrupt;
use crate::process::Server;
use crate::statistics::median;
use crate::units::MIB;

/// Allocators take and return memory in steps.
const MEMORY_SLACK_MIB: f64 = 2.0;
/// Pooled upstream connections come and go, about one for each client.
const DESCRIPTOR_SLACK: f64 = clients::STAYERS as f64;

pub struct Finding {
    pub passed: bool,
    pub text: String,
}

#[derive(Clone, Copy)]
pub struct Footprint {
    mib: f64,
    descriptors: f64,
}

impl Footprint {
    pub fn of(server: &Server) -> Result<Self> {
        Ok(Self {
            mib: server.resident_bytes()? as f64 / MIB as f64,
            descriptors: server.descriptors()? as f64,
        })
    }

    fn typical(samples: &[Self]) -> Self {
        Self {
            mib: median(samples.iter().map(|sample| sample.mib)),
            descriptors: median(samples.iter().map(|sample| sample.descriptors)),
        }
    }
}

impl fmt::Display for Footprint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{:.1} MiB and {:.0} descriptors",
            self.mib, self.descriptors
        )
    }
}

/// Sets the last quarter of the samples against the second. The first is the warm-up.
pub fn flatness(stretch: &str, samples: &[Footprint]) -> Finding {
    let quarter = (samples.len() / 4).max(1);
    if samples.len() < 2 {
        let text = format!("too few samples {stretch}: run for longer");
        return Finding {
            passed: false,
            text,
        };
    }
    let early = Footprint::typical(&samples[samples.len() / 4..][..quarter]);
    let late = Footprint::typical(&samples[samples.len() - quarter..]);
    Finding {
        passed: late.mib <= early.mib + MEMORY_SLACK_MIB
            && late.descriptors <= early.descriptors + DESCRIPTOR_SLACK,
        text: format!("flat {stretch}: from {early} to {late}"),
    }
}

fn without_exceptions(claim: &str, exceptions: Vec<String>) -> Finding {
    let listed: String = exceptions
        .iter()
        .take(10)
        .map(|line| format!("\n          {line}"))
        .collect();
    Finding {
        passed: exceptions.is_empty(),
        text: format!("{claim}{listed}"),
    }
}

pub fn failures(ledger: &Ledger) -> Finding {
    let failures = ledger
        .failures
        .iter()
        .map(|(cause, count)| format!("{count} on {cause}"));
    without_exceptions("no request failed unexpectedly", failures.collect())
}

pub fn counters(ledger: &Ledger, admin: &Admin) -> Result<Finding> {
    // The gateway has a second to notice the last clients that left.
    interrupt::sleep(Duration::from_secs(1))?;
    let mismatches = mismatches(ledger, &admin.metrics()?);
    Ok(without_exceptions(
        "the counters equal what the clients saw",
        mismatches,
    ))
}

fn mismatches(ledger: &Ledger, metrics: &Metrics) -> Vec<String> {
    const REQUESTS: &str = "gateway_requests_total";
    const INJECTED: &str = "gateway_faults_injected_total";
    let mut mismatches = Vec::new();
    let mut compare = |name: &str, labels: &[(&str, &str)], seen: u64| {
        let counted = metrics.sum(name, labels);
        if counted != seen {
            mismatches.push(format!(
                "{name}{labels:?} is {counted}; the clients saw {seen}"
            ));
        }
    };
    for (&(route, status), &seen) in &ledger.requests {
        compare(
            REQUESTS,
            &[("route", route), ("status", &status.to_string())],
            seen,
        );
    }
    for (route, fault) in [
        ("delay", "delay"),
        ("leave", "delay"),
        ("abort", "abort"),
        ("proxy", "abort"),
    ] {
        let on_route = ledger.requests.iter().filter(|(key, _)| key.0 == route);
        let all = on_route.map(|(_, count)| count).sum();
        let aborted = ledger.requests.get(&(route, 503)).copied().unwrap_or(0);
        compare(REQUESTS, &[("route", route)], all);
        let injected = if fault == "abort" { aborted } else { all };
        compare(INJECTED, &[("route", route), ("fault", fault)], injected);
        compare("gateway_faults_active", &[("route", route)], 0);
    }
    mismatches
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_flat(footprint_at: impl Fn(f64) -> (f64, f64)) -> bool {
        let samples = (0..100).map(|time| footprint_at(time.into()));
        let samples: Vec<_> = samples
            .map(|(mib, descriptors)| Footprint { mib, descriptors })
            .collect();
        flatness("", &samples).passed
    }

    #[test]
    fn a_leak_is_told_from_a_warm_up_and_a_spike() {
        assert!(is_flat(|time| (time.min(20.0), 40.0)));
        assert!(is_flat(|time| if time == 99.0 {
            (90.0, 400.0)
        } else {
            (9.0, 40.0)
        }));
        assert!(!is_flat(|time| (9.0 + time / 20.0, 40.0)));
        assert!(!is_flat(|time| (9.0, 40.0 + time / 3.0)));
    }

    #[test]
    fn one_lost_or_invented_count_is_found() {
        let scrape = r#"# TYPE gateway_requests_total counter
gateway_requests_total{route="abort",method="GET",status="503"} 2
gateway_requests_total{route="abort",method="POST",status="503"} 1
gateway_requests_total{route="abort",method="GET",status="200"} 7
gateway_requests_total{route="generation",method="GET",status="200"} 5
gateway_faults_injected_total{route="abort",fault="abort"} 3
"#;
        let ledger = Ledger {
            requests: [(("abort", 503), 3), (("abort", 200), 7)].into(),
            ..Ledger::default()
        };
        let count = |scrape: String| mismatches(&ledger, &Metrics(scrape)).len();
        assert_eq!(count(scrape.into()), 0);
        assert_eq!(count(scrape.replace("} 3", "} 2")), 1);
        let invented = r#"gateway_requests_total{route="abort",method="GET",status="500"} 1"#;
        assert_eq!(count(format!("{scrape}{invented}")), 1);
    }
}
