//! The experiments of this process and its halt switch, and what the workers must know of them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use gateway_policy::{ExperimentPlan, load_experiment};
use gateway_proxy::{Experiment, Overlay};
use serde::{Deserialize, Serialize};

use super::record::{Facts, Record, State};
use crate::control::ChangeError;
use crate::files::Rejection;

pub const KEPT_REPORTS: usize = 100;
/// Each costs every request on its route some time.
const MAX_RUNNING: usize = 100;

pub struct Board {
    /// Why every fault is switched off, if it is.
    pub halt: Option<String>,
    /// In a fleet, the halts asked of this node that etcd has not taken yet.
    pub unshared_halts: u32,
    /// Another process has taken over, so a change made here would be lost.
    pub replaced: bool,
    /// Oldest first.
    pub records: Vec<Record>,
    workers: usize,
    /// In a fleet, what this node's share of each report is filed under.
    node: Option<String>,
}

/// A board on its way to the process that replaces this one.
#[derive(Default, Serialize, Deserialize)]
pub struct Bequest {
    halt: Option<String>,
    unshared_halts: u32,
    node: Option<String>,
    experiments: Vec<Handed>,
}

#[derive(Serialize, Deserialize)]
struct Handed {
    facts: Facts,
    remaining: Duration,
    budget: u64,
}

impl Board {
    pub fn new(node: Option<String>, workers: usize) -> Self {
        Self {
            halt: None,
            unshared_halts: 0,
            replaced: false,
            records: Vec::new(),
            workers,
            node,
        }
    }

    pub fn node(&self) -> &str {
        self.node.as_deref().unwrap_or_default()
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

    /// Whether an experiment of this name may start.
    pub fn admit(&self, name: &str) -> Result<(), ChangeError> {
        let conflict = |cause: String| Err(ChangeError::Conflict(cause));
        if let Some(reason) = &self.halt {
            return conflict(format!("the gateway is halted ({reason}); resume it first"));
        }
        if self.running().any(|running| running.plan.name == name) {
            return conflict(format!("the experiment {name:?} is already running"));
        }
        if self.running().count() >= MAX_RUNNING {
            return conflict(format!(
                "{MAX_RUNNING} experiments are running, which is the limit"
            ));
        }
        Ok(())
    }

    /// `budget` is what is left of it, if some has been spent.
    pub fn start(
        &mut self,
        plan: ExperimentPlan,
        facts: Facts,
        remaining: Duration,
        budget: Option<u64>,
    ) {
        tracing::info!(
            experiment = plan.name,
            route = plan.route,
            remaining_seconds = remaining.as_secs_f64(),
            "an experiment has started"
        );
        let budget = budget.or(plan.stop.max_injected).unwrap_or(0);
        let live = Experiment::new(plan, Instant::now() + remaining, budget, self.workers);
        self.records.push(Record::new(facts, Some(live)));
    }

    /// Takes on an experiment, running or ended, that another process has started.
    pub fn adopt(
        &mut self,
        mut facts: Facts,
        remaining: Duration,
        budget: Option<u64>,
        has_ebpf: bool,
    ) {
        if facts.state == State::Running {
            let mut rejection = Rejection::default();
            if let Some(plan) = rejection.take(load_experiment(&facts.written, None, has_ebpf)) {
                return self.start(plan, facts, remaining, budget);
            }
            tracing::error!(experiment = facts.name, errors = %rejection, "this process cannot run an experiment");
            (facts.state, facts.reason) = (
                State::Stopped,
                Some(format!("this process cannot run it: {rejection}")),
            );
        }
        self.records.push(Record::new(facts, None));
    }

    pub fn halt(&mut self, reason: String) {
        self.records
            .iter_mut()
            .for_each(|record| record.end(State::Halted, reason.clone()));
        self.halt = Some(reason);
    }

    /// Applies the stop rules, and returns whether any experiment has just ended.
    pub fn check(&mut self) -> bool {
        let (now, in_fleet) = (Instant::now(), self.node.is_some());
        let ended = self
            .records
            .iter_mut()
            .map(|record| record.check(now, in_fleet))
            .filter(|&ended| ended)
            .count();
        // A fleet keeps the reports that etcd does.
        let kept = if in_fleet { usize::MAX } else { KEPT_REPORTS };
        let mut surplus = (self.records.len() - self.running().count()).saturating_sub(kept);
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
            unshared_halts: self.unshared_halts,
            node: self.node.clone(),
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
            facts,
            remaining,
            budget,
        } in bequest.experiments
        {
            self.adopt(facts, remaining, Some(budget), has_ebpf);
        }
        self.unshared_halts += bequest.unshared_halts;
        self.node = self.node.take().map(|own| bequest.node.unwrap_or(own));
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
