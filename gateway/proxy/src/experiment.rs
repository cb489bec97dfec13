//! A running experiment, as the workers share it: its fault, its budget and what it has seen.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use gateway_policy::ExperimentPlan;
use serde::{Deserialize, Serialize};

use crate::stats::{PerWorker, add};

/// Latencies are kept to 5 bits, so a percentile is within 1.6% of the true one.
const PRECISION_BITS: u32 = 5;
/// 2^37 µs is past the longest delay.
const LATENCY_BUCKETS: usize = (37 - PRECISION_BITS as usize + 1) << PRECISION_BITS;

pub struct Experiment {
    pub plan: ExperimentPlan,
    /// Workers hold to it themselves, so that the experiment ends even if the control plane hangs.
    pub deadline: Instant,
    /// The faults that it may still inject, if it has a budget.
    budget: AtomicU64,
    ended: AtomicBool,
    cells: PerWorker<Cells>,
}

#[derive(Default)]
#[repr(align(64))]
pub(crate) struct Cells {
    injected: AtomicU64,
    real_answers: AtomicU64,
    real_errors: AtomicU64,
    /// Control, then faulted.
    groups: [GroupCells; 2],
}

struct GroupCells {
    requests: AtomicU64,
    errors: AtomicU64,
    latencies: Box<[AtomicU64]>,
}

impl Default for GroupCells {
    fn default() -> Self {
        let latencies = (0..LATENCY_BUCKETS).map(|_| AtomicU64::new(0)).collect();
        Self {
            requests: AtomicU64::new(0),
            errors: AtomicU64::new(0),
            latencies,
        }
    }
}

/// What an experiment has seen. Those of several processes can be merged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Observations {
    pub injected: u64,
    /// The route's answers that no fault aborted, and the 5xx among them.
    pub real_answers: u64,
    pub real_errors: u64,
    pub faulted: Cohort,
    pub control: Cohort,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cohort {
    pub requests: u64,
    pub errors: u64,
    /// Requests by their duration in microseconds, rounded.
    latencies: BTreeMap<u64, u64>,
}

impl Experiment {
    /// `budget` is what is left of `stop.max_injected`, if there is one.
    pub fn new(plan: ExperimentPlan, deadline: Instant, budget: u64, workers: usize) -> Self {
        let budget = AtomicU64::new(budget);
        Self {
            plan,
            deadline,
            budget,
            ended: AtomicBool::new(false),
            cells: PerWorker::new(workers),
        }
    }

    pub fn end(&self) {
        self.ended.store(true, Relaxed);
    }

    pub fn has_ended(&self, now: Instant) -> bool {
        self.ended.load(Relaxed) || now >= self.deadline
    }

    /// Takes away what is left of the budget, so that another process can spend it.
    pub fn withdraw_budget(&self) -> u64 {
        self.budget.swap(0, Relaxed)
    }

    pub fn restore_budget(&self, budget: u64) {
        self.budget.store(budget, Relaxed);
    }

    pub(crate) fn spend(&self) -> bool {
        self.plan.stop.max_injected.is_none()
            || self
                .budget
                .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1))
                .is_ok()
    }

    pub(crate) fn cells(&self, worker: usize) -> &Cells {
        self.cells.of(worker)
    }

    pub fn observations(&self) -> Observations {
        let mut seen = Observations::default();
        for cells in self.cells.used() {
            let [control, faulted] = cells.groups.each_ref().map(GroupCells::read);
            let [injected, real_answers, real_errors] =
                [&cells.injected, &cells.real_answers, &cells.real_errors]
                    .map(|cell| cell.load(Relaxed));
            seen.merge(&Observations {
                injected,
                real_answers,
                real_errors,
                faulted,
                control,
            });
        }
        seen
    }
}

fn is_error(status: u16) -> u64 {
    (500..600).contains(&status).into()
}

impl Cells {
    pub fn count_injected(&self) {
        add(&self.injected, 1);
    }

    pub fn count_real_answer(&self, status: u16) {
        add(&self.real_answers, 1);
        add(&self.real_errors, is_error(status));
    }

    pub fn count_request(&self, faulted: bool, status: u16) {
        let group = &self.groups[usize::from(faulted)];
        add(&group.requests, 1);
        add(&group.errors, is_error(status));
    }

    pub fn count_duration(&self, faulted: bool, duration: Duration) {
        add(
            &self.groups[usize::from(faulted)].latencies[bucket_of(duration.as_micros() as u64)],
            1,
        );
    }
}

fn bucket_of(micros: u64) -> usize {
    let shift = (micros | 1).ilog2().saturating_sub(PRECISION_BITS);
    (((shift as usize) << PRECISION_BITS) + (micros >> shift) as usize).min(LATENCY_BUCKETS - 1)
}

fn middle_of(bucket: usize) -> u64 {
    let shift = (bucket >> PRECISION_BITS).saturating_sub(1);
    (((bucket - (shift << PRECISION_BITS)) as u64) << shift) + (1 << shift) / 2
}

impl GroupCells {
    fn read(&self) -> Cohort {
        let counts = self
            .latencies
            .iter()
            .map(|count| count.load(Relaxed))
            .enumerate();
        Cohort {
            requests: self.requests.load(Relaxed),
            errors: self.errors.load(Relaxed),
            latencies: counts
                .filter(|&(_, count)| count > 0)
                .map(|(bucket, count)| (middle_of(bucket), count))
                .collect(),
        }
    }
}

impl Observations {
    pub fn merge(&mut self, other: &Self) {
        self.injected += other.injected;
        self.real_answers += other.real_answers;
        self.real_errors += other.real_errors;
        for (ours, theirs) in [
            (&mut self.faulted, &other.faulted),
            (&mut self.control, &other.control),
        ] {
            ours.requests += theirs.requests;
            ours.errors += theirs.errors;
            theirs
                .latencies
                .iter()
                .for_each(|(&micros, count)| *ours.latencies.entry(micros).or_default() += count);
        }
    }
}

impl Cohort {
    /// The duration that `percent` of the finished requests did not exceed.
    pub fn percentile(&self, percent: u64) -> Option<Duration> {
        let rank = (self.latencies.values().sum::<u64>() * percent).div_ceil(100);
        let mut below = 0;
        self.latencies.iter().find_map(|(&micros, count)| {
            below += count;
            (below >= rank).then(|| Duration::from_micros(micros))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_close_to_the_true_one_at_any_scale() {
        for step in [1, 7, 1000, 864_000_000] {
            let cells = Cells::default();
            (1..=100).for_each(|n| cells.count_duration(true, Duration::from_micros(n * step)));
            for percent in [1, 50, 99, 100] {
                let seen = cells.groups[1]
                    .read()
                    .percentile(percent)
                    .unwrap()
                    .as_micros() as u64;
                assert!(
                    seen.abs_diff(percent * step) * 64 <= percent * step,
                    "p{percent} of steps of {step} µs is {seen} µs"
                );
            }
            assert_eq!(cells.groups[0].read().percentile(50), None);
        }
    }
}
