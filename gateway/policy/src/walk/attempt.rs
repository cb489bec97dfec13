//! The steps of one attempt at an origin: choose a target, run its faults, send, and judge.

use super::{Scene, Stage, Step, Walk, end_packet_loss};
use crate::effects::Progress;
use crate::fault::{FaultStep, Placing};
use crate::nodes::Action;
use crate::nodes::retry::Trouble;
use crate::{
    AttemptResult, ErrorCode, ExperimentPlan, GrpcCode, Host, InterruptMode, NodeError, Phase,
    Policy, SkipReason, Upstream,
};
use std::ops::Deref;
use std::time::Duration;

const INJECTED_RESET: AttemptFailure = AttemptFailure {
    error: NodeError {
        code: ErrorCode::UpstreamConnection,
        detail: "the upstream closed the connection without an answer",
    },
    result: AttemptResult::Reset,
    reach: Reach::Sent,
    is_injected: true,
};

/// Why an attempt got no head.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttemptFailure {
    pub error: NodeError,
    pub result: AttemptResult,
    pub reach: Reach,
    /// A fault of this or an earlier attempt is to blame.
    pub is_injected: bool,
}

impl AttemptFailure {
    /// The request counts as sent, and no head came in time.
    pub fn timeout(is_injected: bool) -> Self {
        AttemptFailure {
            error: NodeError {
                code: ErrorCode::UpstreamTimeout,
                detail: "the upstream did not answer within timeout_ms",
            },
            result: AttemptResult::Timeout,
            reach: Reach::Sent,
            is_injected,
        }
    }
}

/// How far a request got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    NoConnection,
    /// The origin has said that it did not act.
    Refused,
    /// A pooled connection died without a word, as one does that the origin closed a moment ago.
    StaleConnection,
    Sent,
}

/// How an attempt went, and what may follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub result: AttemptResult,
    /// Whose fault made it fail, if one did.
    pub blame: Option<Blame>,
    /// It may be made again with no `retry`, and outside its budget.
    pub resend: Option<Resend>,
    /// Or `retry` allows another, after this pause.
    pub retry: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Blame {
    /// `None` for the upstream's own fault.
    pub experiment: Option<u16>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resend {
    ToAnotherTarget,
    OnNewConnection,
}

impl Walk {
    /// The `Forward` or `Stall` just asked for brought no head.
    pub fn fail_attempt(&mut self, failure: AttemptFailure) {
        self.stage = Stage::Attempted(Some(failure));
    }

    /// Takes up what the `Judge` just given allowed. Without this, that attempt is the last.
    pub fn try_again(&mut self) {
        self.stage = Stage::Retrying;
    }

    /// `None` once the node has left by a port.
    #[inline]
    pub(super) fn run_attempts<'a, E: Deref<Target: AsRef<ExperimentPlan>>>(
        &mut self,
        upstream: &'a Upstream,
        experiments: &[E],
        scene: &mut Scene<impl Host>,
    ) -> Option<Step<'a>> {
        let node = usize::from(self.node);
        match self.stage {
            Stage::Inside => {
                (self.last_upstream, self.suspect) = (Some(self.node), None);
                scene.transaction.attempt.number = 0;
                if scene.transaction.request.upgrade
                    && reads_messages_after(node, scene.policy, experiments)
                {
                    scene.transaction.offer_no_extension();
                }
                scene.transaction.request.forwards_raw_path = upstream.raw_path;
                end_attempts_faults(scene);
                Some(self.begin_attempt(upstream, experiments, scene))
            }
            Stage::Retrying => {
                end_attempts_faults(scene);
                scene.transaction.discard_answer();
                Some(self.begin_attempt(upstream, experiments, scene))
            }
            Stage::Faulting { .. } => Some(self.run_attempt_faults(upstream, experiments, scene)),
            Stage::Attempted(failure) => Some(self.judge(upstream, failure, scene)),
            Stage::Judged(None) => {
                end_packet_loss(scene, |progress| progress != Progress::Struck);
                self.go(scene.policy.nodes[node].success);
                None
            }
            Stage::Judged(Some(error)) | Stage::Failed(error) => {
                end_attempts_faults(scene);
                end_packet_loss(scene, |_| true);
                scene.transaction.discard_answer();
                self.leave_by_error(error, scene);
                None
            }
            Stage::Arriving | Stage::Out => None,
        }
    }

    #[inline]
    fn begin_attempt<'a, E: Deref<Target: AsRef<ExperimentPlan>>>(
        &mut self,
        upstream: &'a Upstream,
        experiments: &[E],
        scene: &mut Scene<impl Host>,
    ) -> Step<'a> {
        let (node, transaction) = (usize::from(self.node), &mut *scene.transaction);
        transaction.attempt.number += 1;
        transaction.attempt.reset_with = None;
        // This answer is real, even if a fault led to it.
        transaction.outcome.ended_by_fault = false;
        if transaction.attempt.number == 1 {
            end_packet_loss(scene, |progress| progress == Progress::Struck);
        }
        let is_of_attempts = |experiment: &E| (**experiment).as_ref().phase == Phase::Attempt;
        if upstream.fault.is_some() || experiments.iter().any(is_of_attempts) {
            (self.stage, self.experiment) = (Stage::Faulting { is_inside: false }, 0);
            return Step::Choose { node, upstream };
        }
        self.stage = Stage::Attempted(None);
        Step::Forward { node, upstream }
    }

    /// The experiments, oldest first, and then the upstream's own fault.
    fn run_attempt_faults<'a, E: Deref<Target: AsRef<ExperimentPlan>>>(
        &mut self,
        upstream: &'a Upstream,
        experiments: &[E],
        scene: &mut Scene<impl Host>,
    ) -> Step<'a> {
        while usize::from(self.experiment) <= experiments.len() {
            let plan =
                (experiments.get(usize::from(self.experiment))).map(|each| (**each).as_ref());
            let experiment = plan.map(|_| self.experiment);
            let fault = match plan {
                Some(plan) => Some(&plan.fault).filter(|_| plan.phase == Phase::Attempt),
                None => upstream.fault.as_ref(),
            };
            if let Some(fault) = fault {
                if let Stage::Faulting { is_inside: false } = self.stage {
                    self.stage = Stage::Faulting { is_inside: true };
                    self.fault.restart();
                    experiment.inspect(|&index| scene.host.experiment_entered(index));
                }
                let placing = Placing {
                    route_name: &scene.route.name,
                    experiment,
                    is_of_attempt: true,
                };
                let step =
                    (self.fault).step(fault, placing, scene.transaction, scene.local, scene.host);
                if matches!(
                    step,
                    FaultStep::Wait(_) | FaultStep::Interrupt(_) | FaultStep::Aborted
                ) {
                    (self.suspect, self.acting) = (Some(Blame { experiment }), experiment);
                }
                match step {
                    FaultStep::Passed => {}
                    FaultStep::ReadRequestBody => return Step::ReadRequestBody,
                    FaultStep::ReadResponseBody => return Step::ReadResponseBody,
                    FaultStep::Wait(duration) => return Step::Stall(Some(duration)),
                    FaultStep::Interrupt(InterruptMode::Hang(duration)) => {
                        return Step::Stall(duration);
                    }
                    FaultStep::Interrupt(_) => {
                        return self.judge(upstream, Some(INJECTED_RESET), scene);
                    }
                    FaultStep::Aborted => return self.judge(upstream, None, scene),
                }
            }
            (self.stage, self.experiment) =
                (Stage::Faulting { is_inside: false }, self.experiment + 1);
        }
        self.stage = Stage::Attempted(None);
        Step::Forward {
            node: usize::from(self.node),
            upstream,
        }
    }

    #[inline]
    fn judge<'a>(
        &mut self,
        upstream: &'a Upstream,
        failure: Option<AttemptFailure>,
        scene: &mut Scene<impl Host>,
    ) -> Step<'a> {
        self.stage = Stage::Judged(failure.map(|failure| failure.error));
        let transaction = &mut *scene.transaction;
        transaction.outcome.ended_by_fault |= failure.is_some_and(|failure| failure.is_injected);
        let (request, response) = (&transaction.request, &transaction.response);
        // Only an answer of trailers alone has its code in the head.
        let code = GrpcCode::of(&response.fields).filter(|_| request.is_grpc());
        let (result, trouble) = match failure.map(|failure| failure.result) {
            Some(result @ AttemptResult::Connect) => (result, Trouble::Connect),
            Some(result @ AttemptResult::Timeout) => (result, Trouble::Timeout),
            Some(result) => (result, Trouble::Reset),
            None if (500..600).contains(&response.status) => {
                (AttemptResult::Failed, Trouble::Status(response.status))
            }
            None => match code {
                Some(code) if code.is_failure() => (AttemptResult::Failed, Trouble::Grpc(code)),
                Some(code) => (AttemptResult::Ok, Trouble::Grpc(code)),
                None => (AttemptResult::Ok, Trouble::Status(response.status)),
            },
        };
        let (retry, number) = (upstream.retry.as_ref(), transaction.attempt.number);
        let may_repeat = || {
            retry.map_or_else(
                || request.is_idempotent(),
                |retry| retry.may_repeat(request),
            )
        };
        let reach = failure.map_or(Reach::Sent, |failure| failure.reach);
        let has_attempts_left = retry.is_none_or(|retry| number < retry.attempts);
        let resend = match reach {
            _ if !has_attempts_left => None,
            Reach::NoConnection => Some(Resend::ToAnotherTarget),
            Reach::Refused => Some(Resend::OnNewConnection),
            Reach::StaleConnection => may_repeat().then_some(Resend::OnNewConnection),
            Reach::Sent => None,
        };
        let is_safe = || matches!(reach, Reach::NoConnection | Reach::Refused) || may_repeat();
        let retry = retry.filter(|retry| has_attempts_left && retry.covers(trouble) && is_safe());
        let verdict = Verdict {
            result,
            blame: self.suspect.filter(|_| transaction.outcome.ended_by_fault),
            resend,
            retry: retry.map(|retry| retry.pause_after(number, scene.local.sampler.draw())),
        };
        Step::Judge {
            node: usize::from(self.node),
            upstream,
            verdict,
        }
    }
}

/// Whether a fault that runs once `upstream` has answered could read the messages of a WebSocket.
#[cold]
fn reads_messages_after<E: Deref<Target: AsRef<ExperimentPlan>>>(
    upstream: usize,
    policy: &Policy,
    experiments: &[E],
) -> bool {
    // Where an error port leads, the origin's answer has been replaced. A policy has no cycle.
    let next = |&node: &usize| policy.nodes[node].success;
    let reads = |node: usize| matches!(&policy.nodes[node].action, Action::Fault(fault) if fault.reads_messages());
    std::iter::successors(Some(upstream), next).any(reads)
        || (experiments.iter().map(|experiment| (**experiment).as_ref()))
            .any(|plan| plan.phase == Phase::Response && plan.fault.reads_messages())
}

/// What a fault has armed for one attempt does not carry over to the next.
#[inline(always)]
fn end_attempts_faults(scene: &mut Scene<impl Host>) {
    if !scene.transaction.effects.is_empty() {
        (scene.transaction).lift(
            |armed| armed.cause.is_of_attempt.then_some(SkipReason::NotReached),
            scene.host,
        );
    }
}
