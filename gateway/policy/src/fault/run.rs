//! One request's way through a fault node.

use super::Fault;
use super::from_headers::{self, Ask, Status};
use super::gate::{Gate, Luck, Slot, Trial};
use crate::vars::Unread;
use crate::{Cut, FaultKind, Host, InterruptMode, Local, SkipReason, Transaction};
use smallvec::SmallVec;
use std::time::Duration;

/// What a [`FaultRun`] needs next, or how it ended. The first four are as in [`Step`](crate::Step).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FaultStep {
    Wait(Duration),
    ReadRequestBody,
    ReadResponseBody,
    Interrupt(InterruptMode),
    Passed,
    /// The transaction holds the prepared answer.
    Aborted,
}

/// The next thing to do. Each gate is evaluated only when it is reached, so a halt during a delay
/// spares the abort.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd)]
enum Stage {
    #[default]
    Delay,
    FromHeaders,
    Abort,
    PrepareAbort,
    AskedAbort,
    Interrupt,
    Throttle,
    PacketLoss,
    Done,
}

/// Resumable. Dropping it frees its `max_active` slots.
#[derive(Debug, Default)]
pub struct FaultRun {
    stage: Stage,
    aborted: bool,
    asked_status: Option<Status>,
    /// Held until the wait that was just asked for is over.
    waiting: Option<Slot>,
    /// Held until the response is.
    held: SmallVec<[Slot; 2]>,
}

/// The arguments of one step.
struct Visit<'a, H> {
    fault: &'a Fault,
    route_name: &'a str,
    transaction: &'a mut Transaction,
    local: &'a mut Local,
    host: &'a mut H,
}

impl<H: Host> Visit<'_, H> {
    /// Takes the request through `gate`, and counts the fault if it strikes.
    #[inline(always)]
    fn strikes(&mut self, gate: &Gate) -> Result<Option<(Luck, Option<Slot>)>, Unread> {
        let Some(luck) = gate.select(self.transaction, self.route_name, self.local, self.host)?
        else {
            return Ok(None);
        };
        let Some(slot) = gate.admit(luck, self.host) else {
            return Ok(None);
        };
        self.count(gate.kind);
        Ok(Some((luck, slot)))
    }

    #[inline]
    fn count(&mut self, kind: FaultKind) {
        let injected = &mut self.transaction.effects.injected;
        if kind != FaultKind::FromHeaders || !injected.contains(kind) {
            self.host.injected(kind);
        }
        injected.insert(kind);
        if self.fault.mark {
            self.transaction.marked.insert(kind);
        }
    }

    fn throttle(&mut self, bytes_per_second: u64) {
        let throttle = &mut self.transaction.effects.throttle;
        *throttle =
            Some(throttle.map_or(bytes_per_second, |earlier| earlier.min(bytes_per_second)));
    }
}

impl FaultRun {
    /// Makes it ready for another node of the same request, whose slots it keeps.
    #[inline]
    pub(crate) fn restart(&mut self) {
        (self.stage, self.aborted, self.asked_status) = (Stage::Delay, false, None);
    }

    /// Call it with the same `fault` until it returns `Passed` or `Aborted`.
    #[inline]
    pub fn step(
        &mut self,
        fault: &Fault,
        route_name: &str,
        transaction: &mut Transaction,
        local: &mut Local,
        host: &mut impl Host,
    ) -> FaultStep {
        self.waiting = None;
        match self.advance(&mut Visit {
            fault,
            route_name,
            transaction,
            local,
            host,
        }) {
            Ok(step) => step,
            Err(Unread::Request) => FaultStep::ReadRequestBody,
            Err(Unread::Response) => FaultStep::ReadResponseBody,
        }
    }

    /// Falls through the stages that remain. One that must wait for a body is entered again.
    #[inline]
    fn advance(&mut self, visit: &mut Visit<impl Host>) -> Result<FaultStep, Unread> {
        let fault = visit.fault;
        if let Some((gate, delay)) = self.reach(Stage::Delay, &fault.delay)
            && let Some((luck, slot)) = visit.strikes(gate)?
        {
            (self.stage, self.waiting) = (Stage::FromHeaders, slot);
            return Ok(FaultStep::Wait(
                delay.length(luck, &mut visit.local.sampler),
            ));
        }
        if let Some((gate, max_delay)) = self.reach(Stage::FromHeaders, &fault.from_headers)
            && let Some(delay) = self.grant(gate, *max_delay, visit)?
        {
            self.stage = Stage::Abort;
            return Ok(FaultStep::Wait(delay));
        }
        if let Some((gate, _)) = self.reach(Stage::Abort, &fault.abort) {
            self.aborted = self.holds(gate, visit)?;
        }
        if let (Some((_, abort)), true) =
            (self.reach(Stage::PrepareAbort, &fault.abort), self.aborted)
        {
            abort.prepare(
                visit.transaction,
                visit.route_name,
                &|| visit.host.now(),
                visit.local,
            )?;
        }
        if self.reach(Stage::AskedAbort, &fault.from_headers).is_some() {
            self.abort_as_asked(visit)?;
        }
        if let (Some((gate, interrupt)), false) =
            (self.reach(Stage::Interrupt, &fault.interrupt), self.aborted)
        {
            match interrupt.after {
                // A body is cut once.
                Some(_) if visit.transaction.effects.cut.is_some() => {}
                Some(after) => {
                    visit.transaction.effects.cut = self.holds(gate, visit)?.then_some(Cut {
                        mode: interrupt.mode,
                        after,
                    })
                }
                None => {
                    if let Some((_, slot)) = visit.strikes(gate)? {
                        (self.stage, self.waiting) = (Stage::Throttle, slot);
                        return Ok(FaultStep::Interrupt(interrupt.mode));
                    }
                }
            }
        }
        if let Some((gate, bytes_per_second)) = self.reach(Stage::Throttle, &fault.throttle)
            && self.holds(gate, visit)?
        {
            visit.throttle(*bytes_per_second);
        }
        if let (Some((gate, loss)), false) = (
            self.reach(Stage::PacketLoss, &fault.packet_loss),
            self.aborted,
        ) && self.holds(gate, visit)?
        {
            visit.transaction.effects.packet_loss =
                visit.transaction.effects.packet_loss.max(Some(*loss));
        }
        if self.reach(Stage::Done, &fault.from_headers).is_some() {
            from_headers::strip(&mut visit.transaction.request.fields);
        }
        self.stage = Stage::Done;
        visit.transaction.effects.aborted |= self.aborted;
        Ok(if self.aborted {
            FaultStep::Aborted
        } else {
            FaultStep::Passed
        })
    }

    /// Moves on to `stage`, if the node has that `fault` and the run is not past it.
    #[inline]
    fn reach<'f, T>(&mut self, stage: Stage, fault: &'f Option<Box<T>>) -> Option<&'f T> {
        let fault = fault.as_deref().filter(|_| self.stage <= stage)?;
        self.stage = stage;
        Some(fault)
    }

    /// Whether a fault strikes that lasts as long as the response.
    #[inline]
    fn holds(&mut self, gate: &Gate, visit: &mut Visit<impl Host>) -> Result<bool, Unread> {
        let Some((_, slot)) = visit.strikes(gate)? else {
            return Ok(false);
        };
        if let Some(slot) = slot {
            self.held.push(slot);
        }
        Ok(true)
    }

    /// Grants what the request's headers ask for, if the gate lets it in. Returns the delay.
    fn grant(
        &mut self,
        gate: &Gate,
        max_delay: Duration,
        visit: &mut Visit<impl Host>,
    ) -> Result<Option<Duration>, Unread> {
        let mut ask = Ask::read(&visit.transaction.request.fields, max_delay);
        if ask.is_empty() {
            visit.host.rehearse(Trial {
                gate,
                transaction: visit.transaction,
                matched: None,
            });
            return Ok(None);
        }
        let Some(luck) =
            gate.select(visit.transaction, visit.route_name, visit.local, visit.host)?
        else {
            return Ok(None);
        };
        ask.thin(gate.chance, luck, &mut visit.local.sampler);
        let Some(slot) = (if ask.is_empty() {
            None
        } else {
            gate.admit(luck, visit.host)
        }) else {
            return Ok(None);
        };
        if ask.status.is_none() && ask.bytes_per_second.is_none() {
            self.waiting = slot;
        } else {
            self.held.extend(slot);
        }
        if ask.delay.is_some() || ask.bytes_per_second.is_some() {
            visit.count(FaultKind::FromHeaders);
        }
        if let Some(bytes_per_second) = ask.bytes_per_second {
            visit.throttle(bytes_per_second);
        }
        self.asked_status = ask.status;
        Ok(ask.delay)
    }

    fn abort_as_asked(&mut self, visit: &mut Visit<impl Host>) -> Result<(), Unread> {
        let (Some(status), false) = (self.asked_status.take(), self.aborted) else {
            return Ok(());
        };
        if visit.host.halted() {
            visit
                .host
                .skipped(FaultKind::FromHeaders, SkipReason::Halted);
            return Ok(());
        }
        visit.count(FaultKind::FromHeaders);
        self.aborted = true;
        status.abort().prepare(
            visit.transaction,
            visit.route_name,
            &|| visit.host.now(),
            visit.local,
        )
    }
}
