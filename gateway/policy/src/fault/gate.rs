//! Decides whether a fault strikes. The order is: halt, `vars`, `first` or `every`, the sample,
//! `max_active`.

use super::keys::KeyCounts;
use super::sample::{self, MILLION, Sampler, Stable};
use crate::load::reader::At;
use crate::load::record::{optional, record};
use crate::load::shape::{self, Deferred, Shape, Whole};
use crate::load::tree::Place;
use crate::vars::condition::Condition;
use crate::vars::escape::Escape;
use crate::vars::template::Template;
use crate::vars::{Scope, Unread, View, rules};
use crate::{FaultKind, Host, Local, SkipReason, Transaction};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

record! {
    pub(super) struct GateSpec {
        /// Conditions on the request: lists of rules, of which one list must hold. Default: always.
        vars: Option<Place> = optional(rules::VARS),
        /// The share of requests, in whole percent. Default: all.
        percentage: Option<u32> = optional(Percentage),
        /// Instead of `percentage`, for shares below 1%.
        per_million: Option<u32> = optional(Whole(0, MILLION)),
        /// A template. The sample then depends only on its value, and `first` and `every` count per value.
        key: Option<Place> = optional(Deferred::TEMPLATE),
        /// Only the first so many eligible requests.
        first: Option<u64> = optional(Whole(1, u64::MAX)),
        /// Only each Nth eligible request.
        every: Option<u64> = optional(Whole(1, u64::MAX)),
        /// The most requests that this fault holds at once; others pass unharmed.
        max_active: Option<u64> = optional(Whole(1, u64::MAX)),
    }
}

struct Percentage;

impl Shape for Percentage {
    type Value = u32;

    fn read(&self, at: At) -> Option<u32> {
        match shape::fractional(at) {
            Some(percent) if percent.fract() != 0.0 && (0.0..100.0).contains(&percent) => {
                let help = format!(
                    "for a finer share, write `per_million: {}`",
                    (percent * 10_000.0).round().max(1.0)
                );
                at.error_with(
                    format!(
                        "expected a whole number, 0 to 100, found {}",
                        at.described()
                    ),
                    help,
                );
                None
            }
            _ => Whole(0, 100).read(at),
        }
    }

    fn schema(&self) -> serde_json::Value {
        Whole(0, 100).schema()
    }
}

/// Reports a map that has both keys, with an example of the right form.
pub(super) fn exclusive(at: At, one: &str, other: &str, example: &str) {
    if let (Some(_), Some(second)) = (at.get(one), at.get(other)) {
        second.error_with(
            format!("`{one}` and `{other}` contradict each other"),
            format!("keep one, as in {example}"),
        );
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Count {
    First(u64),
    Every(u64),
}

#[derive(Debug)]
pub(crate) struct Gate {
    pub kind: FaultKind,
    pub vars: Option<Condition>,
    pub key: Option<Template>,
    pub count: Option<Count>,
    /// Per million.
    pub chance: u32,
    pub seeded: bool,
    pub max_active: Option<u64>,
    stable: Stable,
    /// Only where `first`, `every`, `seed` or `max_active` needs it.
    pub(super) state: Option<Arc<State>>,
}

/// What the workers share.
#[derive(Debug)]
pub(super) struct State {
    turns: AtomicU64,
    active: AtomicU64,
    keys: Option<Box<KeyCounts>>,
}

/// One of a gate's `max_active` places, freed when dropped.
#[derive(Debug)]
pub(super) struct Slot(Arc<State>);

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.active.fetch_sub(1, Relaxed);
    }
}

/// A request before a gate, as a dry run is shown it.
pub struct Trial<'a> {
    pub(crate) gate: &'a Gate,
    pub(crate) transaction: &'a Transaction,
    /// Whether `vars` matched; `None` if the request asks `from_headers` for nothing.
    pub(crate) matched: Option<bool>,
}

/// What a request that passed a gate takes its further draws from.
#[derive(Clone, Copy, Default)]
pub(super) struct Luck {
    pub by_key: Option<u64>,
    pub by_turn: Option<u64>,
    pub rehearsed: bool,
}

impl Luck {
    pub fn further(stable: Option<u64>, index: u8, sampler: &mut Sampler) -> u64 {
        stable.map_or_else(|| sampler.draw(), |draw| Stable::further(draw, index))
    }
}

impl Gate {
    pub(super) fn compile(
        kind: FaultKind,
        spec: &GateSpec,
        seed: Option<u64>,
        at: At,
        scope: &mut Scope,
    ) -> Gate {
        exclusive(
            at,
            "percentage",
            "per_million",
            "`percentage: 5` or `per_million: 500`",
        );
        exclusive(at, "first", "every", "`first: 2` or `every: 10`");
        let key = spec.key.map(|key| Template::compile(at.to(key), scope));
        let count = spec
            .first
            .map(Count::First)
            .or(spec.every.map(Count::Every));
        if key.as_ref().is_some_and(|key| key.constant().is_some()) {
            let help = "a key is a template, such as \"$http_x_user\"".to_owned();
            at.near("key").warn_with(
                "this key has no variable in it, so it is the same for every request",
                help,
            );
        }
        let state = (count.is_some() || seed.is_some() || spec.max_active.is_some()).then(|| {
            let keys = (count.is_some() && key.is_some()).then(Box::default);
            Arc::new(State {
                turns: AtomicU64::new(0),
                active: AtomicU64::new(0),
                keys,
            })
        });
        Gate {
            kind,
            vars: spec
                .vars
                .and_then(|vars| rules::compile(at.to(vars), scope)),
            key,
            count,
            chance: spec
                .percentage
                .map(|percent| percent * (MILLION / 100))
                .or(spec.per_million)
                .unwrap_or(MILLION),
            seeded: seed.is_some(),
            max_active: spec.max_active,
            stable: Stable::new(seed.unwrap_or(0), kind),
            state,
        }
    }

    /// Everything but `max_active`. It asks for a body only before it has counted anything.
    #[inline(always)]
    pub(super) fn select(
        &self,
        transaction: &Transaction,
        route_name: &str,
        local: &mut Local,
        host: &mut impl Host,
    ) -> Result<Option<Luck>, Unread> {
        if host.halted() {
            host.skipped(self.kind, SkipReason::Halted);
            return Ok(None);
        }
        let view = View {
            transaction,
            route_name,
            now: &|| host.now(),
        };
        let matched = match &self.vars {
            Some(vars) => vars.holds(&view, &mut local.scratch)?,
            None => true,
        };
        if let (true, Some(key)) = (matched, &self.key) {
            key.ready(transaction)?;
            local.rendered.clear();
            key.render(&view, Escape::None, &mut local.scratch, &mut local.rendered);
        }
        if let Some(fires) = host.rehearse(Trial {
            gate: self,
            transaction,
            matched: Some(matched),
        }) {
            return Ok((matched && fires).then_some(Luck {
                rehearsed: true,
                ..Luck::default()
            }));
        }
        if !matched {
            return Ok(None);
        }
        host.eligible(self.kind);
        let luck = if self.key.is_none() && self.state.is_none() {
            Some(Luck::default())
        } else {
            self.take_turn(&local.rendered)
        };
        Ok(luck.filter(|luck| {
            self.chance == MILLION
                || self.samples(
                    luck.by_key
                        .or(luck.by_turn)
                        .unwrap_or_else(|| local.sampler.draw()),
                )
        }))
    }

    #[inline]
    fn samples(&self, draw: u64) -> bool {
        sample::below(draw, MILLION) < self.chance
    }

    pub fn samples_key(&self, key: &[u8]) -> bool {
        self.samples(self.stable.for_key(key))
    }

    /// Applies `first` or `every`. `rendered` is the key, if the gate has one.
    fn take_turn(&self, rendered: &[u8]) -> Option<Luck> {
        let key = self.key.as_ref().map(|_| rendered);
        if key.is_some_and(<[u8]>::is_empty) {
            return None;
        }
        let mut luck = Luck {
            by_key: key.map(|key| self.stable.for_key(key)),
            ..Luck::default()
        };
        let Some(state) = &self.state else {
            return Some(luck);
        };
        // Once the first few are past, workers need not fight over the counter.
        if matches!((self.count, key), (Some(Count::First(n)), None) if state.turns.load(Relaxed) >= n)
        {
            return None;
        }
        let mut turn = 0;
        if self.seeded || (self.count.is_some() && key.is_none()) {
            turn = state.turns.fetch_add(1, Relaxed) + 1;
            luck.by_turn = self.seeded.then(|| self.stable.for_turn(turn));
        }
        if let Some(keys) = &state.keys {
            turn = keys.count(rendered);
        }
        match self.count {
            Some(Count::First(n)) if turn > n => None,
            Some(Count::Every(n)) if turn % n != 0 => None,
            _ => Some(luck),
        }
    }

    /// `None` if the gate is full or the host's budget is spent, else the slot that it takes, if any.
    #[inline]
    pub(super) fn admit(&self, luck: Luck, host: &mut impl Host) -> Option<Option<Slot>> {
        self.take_slot(luck, host).filter(|_| host.may_inject())
    }

    #[inline]
    fn take_slot(&self, luck: Luck, host: &mut impl Host) -> Option<Option<Slot>> {
        let (Some(max), Some(state), false) = (self.max_active, &self.state, luck.rehearsed) else {
            return Some(None);
        };
        if state
            .active
            .fetch_update(Relaxed, Relaxed, |active| {
                (active < max).then_some(active + 1)
            })
            .is_err()
        {
            host.skipped(self.kind, SkipReason::MaxActive);
            return None;
        }
        Some(Some(Slot(state.clone())))
    }
}
