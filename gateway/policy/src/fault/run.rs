//! One request's way through a fault node.

use super::gate::{Draws, Gate, Slot, Trial};
use super::kind::Round;
use super::table::AnyKind;
use super::{Fault, Host};
use crate::sample::Sampler;
use crate::vars::{Unread, View};
use crate::{Cause, Effect, GrpcCode, InterruptMode, Local, SkipReason, Transaction};
use smallvec::SmallVec;
use std::time::Duration;

/// What a [`FaultRun`] needs next, or how it ended. The first four are as in [`Step`](crate::Step).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FaultStep {
    Wait(Duration),
    ReadRequestBody,
    ReadResponseBody,
    Interrupt(InterruptMode),
    Passed,
    /// The transaction holds the prepared answer.
    Aborted,
}

/// What a kind needs of the driver before the next one acts, if anything.
pub(super) type Acted = Result<Option<FaultStep>, Unread>;

/// An abort that has been chosen, and is not prepared yet.
#[derive(Clone, Copy, Debug)]
pub(super) enum DueAbort {
    Configured,
    Status(u16),
    Grpc(GrpcCode),
}

/// Resumable. Dropping it frees its `max_active` slots.
#[derive(Debug, Default)]
pub(crate) struct FaultRun {
    /// An index into the fault's program.
    next: u8,
    pub(super) aborted: bool,
    pub(super) due: Option<DueAbort>,
    /// Held until the wait that was just asked for is over.
    pub(super) waiting: Option<Slot>,
    /// Held until the response is.
    pub(super) held: SmallVec<[Slot; 2]>,
}

/// Where a fault runs.
#[derive(Clone, Copy)]
pub(crate) struct Placing<'a> {
    pub route_name: &'a str,
    pub experiment: Option<u16>,
    pub is_of_attempt: bool,
}

impl FaultRun {
    /// Makes it ready for another node of the same request, whose slots it keeps.
    #[inline]
    pub fn restart(&mut self) {
        (self.next, self.aborted, self.due) = (0, false, None);
    }

    /// Call it with the same `fault` until it returns `Passed` or `Aborted`.
    #[inline(always)]
    pub fn step(
        &mut self,
        fault: &Fault,
        placing: Placing,
        transaction: &mut Transaction,
        local: &mut Local,
        host: &mut impl Host,
    ) -> FaultStep {
        self.waiting = None;
        while let Some(&(round, part)) = fault.program.get(usize::from(self.next)) {
            let part = &fault.parts[part];
            let cause = Cause {
                kind: part.0.kind,
                experiment: placing.experiment,
                is_of_attempt: placing.is_of_attempt,
                mark: fault.mark,
            };
            let step = match self.visit(
                placing.route_name,
                part,
                round,
                cause,
                transaction,
                local,
                host,
            ) {
                Ok(step) => step,
                Err(Unread::Request) => return FaultStep::ReadRequestBody,
                Err(Unread::Response) => return FaultStep::ReadResponseBody,
            };
            self.next += 1;
            if let Some(step) = step {
                return step;
            }
        }
        if self.aborted {
            transaction.outcome.ended_by_fault = true;
            return FaultStep::Aborted;
        }
        FaultStep::Passed
    }

    /// Inlined into the loop, it would have every kind's preparations made before the first acts.
    /// Its arguments are apart so that they come in registers.
    #[inline(never)]
    #[expect(clippy::too_many_arguments)]
    fn visit(
        &mut self,
        route_name: &str,
        (gate, kind): &(Gate, AnyKind),
        round: Round,
        cause: Cause,
        transaction: &mut Transaction,
        local: &mut Local,
        host: &mut impl Host,
    ) -> Acted {
        let mut visit = Visit {
            gate,
            kind,
            cause,
            route_name,
            run: self,
            transaction,
            local,
            host,
        };
        kind.act(round, &mut visit)
    }
}

/// What one kind has to work with, for one request.
pub(super) struct Visit<'a, H> {
    pub gate: &'a Gate,
    kind: &'a AnyKind,
    cause: Cause,
    pub route_name: &'a str,
    pub run: &'a mut FaultRun,
    pub transaction: &'a mut Transaction,
    pub local: &'a mut Local,
    pub host: &'a mut H,
}

impl<H: Host> Visit<'_, H> {
    /// Takes the request through the whole gate. Returns its draws, and its slot if it needs one.
    #[inline(always)]
    pub fn pass_gate(&mut self) -> Result<Option<(Draws, Option<Slot>)>, Unread> {
        let Some(draws) = self.select()? else {
            return Ok(None);
        };
        Ok(self.take_slot(draws).map(|slot| (draws, slot)))
    }

    /// Whether the halt switch is on, or the experiment over.
    #[inline]
    pub fn is_switched_off(&mut self) -> bool {
        if self.host.halted() {
            self.host.skipped(self.gate.kind, SkipReason::Halted);
            return true;
        }
        self.cause
            .experiment
            .is_some_and(|index| self.host.has_ended(index))
    }

    /// All of the gate but `max_active`. It asks for a body only before it has counted anything.
    #[inline(always)]
    pub fn select(&mut self) -> Result<Option<Draws>, Unread> {
        if self.is_switched_off() {
            return Ok(None);
        }
        let view = View {
            transaction: self.transaction,
            route_name: self.route_name,
            now: &|| self.host.now(),
        };
        let matched = self.gate.matches(&view, self.local)?;
        if let Some(fires) = self.rehearse(Some(matched)) {
            if let (Some(rate), true) = (self.gate.rate, matched) {
                self.transaction.retry_after = Some(rate.window_seconds);
            }
            return Ok((matched && fires).then_some(Draws::REHEARSED));
        }
        if !matched {
            return Ok(None);
        }
        self.host.eligible(self.gate.kind);
        if let Some(index) = self.cause.experiment {
            let part = &mut self.transaction.outcome.experiments[usize::from(index)];
            part.eligible = true;
            part.step = part.step.or_else(|| self.host.ramp_step(index));
        }
        let key = &self.local.rendered;
        if self.gate.key.is_some() && key.is_empty() {
            self.host.skipped(self.gate.kind, SkipReason::EmptyKey);
            return Ok(None);
        }
        if self.gate.rate.is_some()
            && !self
                .gate
                .is_above_rate(key, self.host.steady_time(), self.transaction)
        {
            return Ok(None);
        }
        Ok(self.gate.draw(self.chance(), self.local))
    }

    /// The share that this request is sampled by, per million: a ramp's, or else the gate's.
    #[inline(always)]
    pub fn chance(&self) -> u32 {
        let parts = &self.transaction.outcome.experiments;
        let step = (self.cause.experiment).and_then(|index| parts[usize::from(index)].step);
        step.map_or(self.gate.chance, |step| step.chance)
    }

    #[inline(always)]
    pub fn rehearse(&mut self, matched: Option<bool>) -> Option<bool> {
        self.host.rehearse(Trial {
            gate: self.gate,
            effect: self.kind,
            transaction: self.transaction,
            matched,
            key: &self.local.rendered,
        })
    }

    /// `None` if the gate is full.
    #[inline]
    pub fn take_slot(&mut self, draws: Draws) -> Option<Option<Slot>> {
        let slot = self.gate.take_slot(draws);
        if slot.is_none() {
            self.host.skipped(self.gate.kind, SkipReason::MaxActive);
        }
        slot
    }

    /// Counts a fault that acts here and now, unless something forbids it. `holds` says that it
    /// keeps the request waiting.
    #[inline]
    pub fn strike(&mut self, holds: bool) -> bool {
        self.transaction.strike_now(self.cause, holds, self.host)
    }

    /// Leaves `effect` to the driver. It is counted only if it is reached.
    pub fn arm(&mut self, effect: Effect) {
        if effect.reads_messages() {
            self.transaction.offer_no_extension();
        }
        self.transaction.effects.arm(effect, self.cause);
    }

    /// Arms `effect` if the request passes the gate.
    pub fn arm_behind_gate(&mut self, effect: Effect) -> Acted {
        self.arm_with_draws(|_, _| effect)
    }

    /// Likewise, for an effect that has draws of its own to make.
    pub fn arm_with_draws(&mut self, effect: impl FnOnce(Draws, &mut Sampler) -> Effect) -> Acted {
        if let Some((draws, slot)) = self.pass_gate()? {
            self.run.held.extend(slot);
            let effect = effect(draws, &mut self.local.sampler);
            self.arm(effect);
        }
        Ok(None)
    }
}
