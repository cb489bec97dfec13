//! The experiments of this process and its halt switch, and what the workers must know of them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gateway_policy::load_experiment;
use gateway_proxy::{Experiment, Overlay};
use serde::{Deserialize, Serialize};

use super::record::{Facts, Record, State};
use crate::control::ChangeError;
use crate::files::Rejection;

const KEPT_REPORTS: usize = 100;
/// Each costs every request on its route some time.
const MAX_RUNNING: usize = 100;

pub struct Board {
    /// Why every fault is switched off, if it is.
    pub halt: Option<String>,
    /// Another process has taken over, so a change made here would be lost.
    pub replaced: bool,
    /// Oldest first.
    records: Vec<Record>,
    workers: usize,
}

/// A board on its way to the process that replaces this one.
#[derive(Default, Serialize, Deserialize)]
pub struct Bequest {
    halt: Option<String>,
    experiments: Vec<Handed>,
}

#[derive(Serialize, Deserialize)]
struct Handed {
    facts: Facts,
    remaining: Duration,
    budget: u64,
}

impl Board {
    pub fn new(halt: Option<String>, workers: usize) -> Self {
        Self {
            halt,
            replaced: false,
            records: Vec::new(),
            workers,
        }
    }

    pub fn overlay(&self) -> Arc<Overlay> {
        Arc::new(Overlay {
            halted: self.halt.is_some(),
            experiments: self.running().cloned().collect(),
        })
    }

    pub fn running(&self) -> impl Iterator<Item = &Arc<Experiment>> {
        self.records.iter().filter_map(Record::running)
    }

    pub fn newest_first(&self) -> impl Iterator<Item = &Record> {
        self.records.iter().rev()
    }

    /// The latest run under that name.
    pub fn find(&mut self, name: &str) -> Result<&mut Record, ChangeError> {
        self.records
            .iter_mut()
            .rfind(|record| record.facts.name == name)
            .ok_or(ChangeError::NotFound)
    }

    pub fn start(
        &mut self,
        plan: gateway_policy::ExperimentPlan,
        facts: Facts,
    ) -> Result<(), ChangeError> {
        let conflict = |cause: String| Err(ChangeError::Conflict(cause));
        if let Some(reason) = &self.halt {
            return conflict(format!("the gateway is halted ({reason}); resume it first"));
        }
        if self.running().any(|running| running.plan.name == plan.name) {
            return conflict(format!("the experiment {:?} is already running", plan.name));
        }
        if self.running().count() >= MAX_RUNNING {
            return conflict(format!(
                "{MAX_RUNNING} experiments are running, which is the limit"
            ));
        }
        tracing::info!(
            experiment = plan.name,
            route = plan.route,
            ttl_seconds = plan.ttl.as_secs_f64(),
            "an experiment has started"
        );
        let (deadline, budget) = (
            Instant::now() + plan.ttl,
            plan.stop.max_injected.unwrap_or(0),
        );
        self.records.push(Record::new(
            facts,
            Some(Experiment::new(plan, deadline, budget, self.workers)),
        ));
        Ok(())
    }

    pub fn halt(&mut self, reason: String) {
        self.records
            .iter_mut()
            .for_each(|record| record.end(State::Halted, reason.clone()));
        self.halt = Some(reason);
    }

    /// Applies the stop rules, and returns whether any experiment has just ended.
    pub fn check(&mut self) -> bool {
        let now = Instant::now();
        let ended = self
            .records
            .iter_mut()
            .map(|record| record.check(now))
            .filter(|&ended| ended)
            .count();
        let mut surplus =
            (self.records.len() - self.running().count()).saturating_sub(KEPT_REPORTS);
        self.records.retain(|record| {
            let goes = surplus > 0 && record.running().is_none();
            surplus -= usize::from(goes);
            !goes
        });
        ended > 0
    }

    /// Every experiment, with all that has been seen of it so far.
    pub fn facts(&self) -> Vec<Facts> {
        self.records
            .iter()
            .map(|record| Facts {
                seen: record.observations(),
                ..record.facts.clone()
            })
            .collect()
    }

    /// The budgets go with it, so that two processes never spend the same one.
    pub fn bequeath(&self) -> Bequest {
        let budgets: Vec<u64> = self
            .records
            .iter()
            .map(|record| record.running().map_or(0, |live| live.withdraw_budget()))
            .collect();
        let handed = self.records.iter().zip(self.facts()).zip(budgets);
        let experiments = handed
            .map(|((record, facts), budget)| Handed {
                facts,
                remaining: record.remaining(),
                budget,
            })
            .collect();
        Bequest {
            halt: self.halt.clone(),
            experiments,
        }
    }

    /// Undoes [`bequeath`](Self::bequeath), after an upgrade has failed.
    pub fn take_back(&self, bequest: &Bequest) {
        for (record, handed) in self.records.iter().zip(&bequest.experiments) {
            record
                .running()
                .inspect(|live| live.restore_budget(handed.budget));
        }
    }

    /// Another process runs the experiments from now on.
    pub fn retire(&mut self) {
        self.replaced = true;
        self.running().for_each(|live| live.end());
    }

    pub fn inherit(&mut self, bequest: Bequest, has_ebpf: bool) {
        for Handed {
            mut facts,
            remaining,
            budget,
        } in bequest.experiments
        {
            let mut rejection = Rejection::default();
            let plan = (facts.state == State::Running)
                .then(|| rejection.take(load_experiment(&facts.written, None, has_ebpf)))
                .flatten();
            if rejection.has_errors() {
                (facts.state, facts.reason) = (
                    State::Stopped,
                    Some(format!("the upgraded process cannot run it: {rejection}")),
                );
            }
            let live = plan.map(|plan| {
                Experiment::new(plan, Instant::now() + remaining, budget, self.workers)
            });
            self.records.push(Record::new(facts, live));
        }
        if let Some(reason) = bequest.halt.or(self.halt.take()) {
            self.halt(reason);
        }
    }

    /// Takes what the predecessor has seen by now, in place of what it reported before.
    pub fn catch_up(&mut self, reported: Vec<Facts>) {
        for facts in reported {
            if let Some(record) = self
                .records
                .iter_mut()
                .find(|record| record.facts.is_same_run(&facts))
            {
                record.facts.seen = facts.seen;
            }
        }
    }
}
