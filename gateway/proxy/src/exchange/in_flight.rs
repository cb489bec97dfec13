use std::cell::RefCell;

use gateway_policy::{Transaction, Walk};

use super::Refusal;
use super::access_log::LogEntry;
use super::attempts::Attempts;
use super::binding::Binding;
use super::captured::Captured;
use super::claims::Claims;
use super::grpc::Call;
use super::hold::Held;
use super::on_demand::OnDemand;
use super::recording::Recording;
use super::tally::Tally;
use super::vigil::Vigil;
use crate::back::Back;
use crate::body::{Duplex, H1Stream, Pump, Stream};
use crate::context::Worker;
use crate::net::{self, buffer};

/// Spare states that a worker keeps. A burst past that goes to the allocator.
const KEPT_STATES: usize = 2048;
/// A state whose buffers have grown past this is not kept.
const KEPT_BYTES: usize = 256 * 1024;
/// A state keeps room for the largest heads and prepared answer that it has served, and after a
/// burst there are many states. So all those that hold more than is usual share `KEPT_BULK_BYTES`.
const ORDINARY_BYTES: usize = 8 * 1024;
const KEPT_BULK_BYTES: usize = 2 << 20;

/// How much of a head's text, and of its entries, is asked into the cache.
const PREFETCHED_BYTES: usize = 128;

/// The bulk of a request in flight. It is pooled, so that an idle connection holds none of it.
#[derive(Default)]
pub struct InFlight {
    pub transaction: Transaction,
    /// It holds the request's `max_active` slots.
    pub(super) walk: Option<Walk>,
    /// Set if the request is so malformed that nothing may be read after it.
    pub(super) refusal: Option<Refusal>,
    pub(super) upload: OnDemand<Pump>,
    pub(super) download: OnDemand<Pump>,
    /// After a 101, it does the work of both.
    pub(super) tunnel: Option<Box<Duplex>>,
    pub(super) back: Back,
    pub(super) attempts: OnDemand<Attempts>,
    pub(super) binding: Binding,
    pub(super) claims: Claims,
    pub(super) captured: Option<Box<Captured>>,
    pub(super) recording: Option<Box<Recording>>,
    /// Set while a filter holds bytes back.
    pub(super) slowed: Option<Held>,
    pub(super) vigil: Vigil,
    pub(super) grpc: Option<Call>,
    /// Only while the access log is on.
    pub(super) log_entry: Option<Box<LogEntry>>,
}

struct Spare {
    /// Each with its part of `bulk`.
    states: Vec<(Box<InFlight>, usize)>,
    bulk: usize,
}

thread_local! {
    static SPARE: RefCell<Spare> = const { RefCell::new(Spare { states: Vec::new(), bulk: 0 }) };
}

impl InFlight {
    #[inline]
    pub fn take() -> Box<Self> {
        SPARE.with_borrow_mut(|spare| {
            let (state, bulk) = spare.states.pop().unwrap_or_default();
            spare.bulk -= bulk;
            state
        })
    }

    /// For a request that keeps its state while it waits, so that the next ones take others.
    #[inline]
    pub(super) fn prefetch_spares() {
        SPARE.with_borrow(|spare| {
            if let [.., (later, _), (next, _)] = &spare.states[..] {
                net::prefetch::<Self>(later);
                next.prefetch_parts();
            }
        });
    }

    #[inline]
    pub(super) fn prefetch(&mut self) {
        net::prefetch::<Self>(self);
        self.prefetch_parts();
        if let Some(origin) = self.back.h1() {
            net::prefetch::<H1Stream>(origin);
        }
    }

    #[inline]
    fn prefetch_parts(&self) {
        self.upload.prefetch();
        self.download.prefetch();
        self.attempts.prefetch();
        for fields in [
            &self.transaction.request.fields,
            &self.transaction.response.fields,
        ] {
            for start in fields.addresses() {
                net::prefetch_bytes(start, PREFETCHED_BYTES);
            }
        }
    }

    #[inline]
    pub(super) fn with_tally<'a>(
        &'a mut self,
        worker: &'a Worker,
    ) -> (&'a mut Transaction, Tally<'a>) {
        let has_origin = self.back.endpoint().is_some();
        (
            &mut self.transaction,
            Tally::new(worker, &self.binding, &mut self.claims, has_origin),
        )
    }

    pub(super) fn let_go_of_plan(&mut self) {
        let whereabouts = self.walk.as_ref().and_then(Walk::whereabouts);
        (self.binding).let_go_of_plan(whereabouts.map(|(node, _)| node));
    }

    #[inline]
    pub(super) fn release_claims(&mut self) {
        (self.claims).release(&self.transaction.effects, self.binding.experiments());
    }

    #[inline]
    pub fn put_back(mut self: Box<Self>) {
        let InFlight {
            transaction,
            walk,
            upload,
            download,
            back,
            binding,
            log_entry,
            ..
        } = &mut *self;
        back.release();
        binding.clear();
        *walk = None;
        // Each burst shuffles the spare states, so in time every one would hold room for a body.
        for body in [
            &mut transaction.request_body,
            &mut transaction.response_body,
        ] {
            buffer::recycle(std::mem::take(&mut body.bytes));
        }
        let held = transaction.request.fields.capacity()
            + transaction.response.fields.capacity()
            + transaction.prepared_body.capacity();
        if held <= KEPT_BYTES {
            transaction.reset();
            (**upload, **download, *log_entry) = Default::default();
            let bulk = held.saturating_sub(ORDINARY_BYTES);
            SPARE.with_borrow_mut(|spare| {
                if spare.states.len() < KEPT_STATES && spare.bulk + bulk <= KEPT_BULK_BYTES {
                    spare.bulk += bulk;
                    spare.states.push((self, bulk));
                }
            });
        }
    }
}

/// The allocator's next size is a quarter larger, for each request that a delay holds.
#[test]
fn a_state_takes_no_more_than_a_kibibyte() {
    assert!(size_of::<InFlight>() <= 1024, "{}", size_of::<InFlight>());
}

#[test]
fn a_burst_leaves_no_bodies_and_few_large_answers_in_spare_states() {
    let take_all = || -> Vec<_> { (0..500).map(|_| InFlight::take()).collect() };
    for _ in 0..2 {
        for mut state in take_all() {
            let transaction = &mut state.transaction;
            transaction.request_body.bytes.reserve(4096);
            transaction.response_body.bytes.reserve(4096);
            transaction.prepared_body.reserve(64 * 1024);
            state.put_back();
        }
        let (mut bodies, mut answers) = (0, 0);
        for state in take_all() {
            let transaction = &state.transaction;
            bodies += transaction.request_body.bytes.capacity()
                + transaction.response_body.bytes.capacity();
            answers += transaction.prepared_body.capacity();
        }
        assert_eq!(bodies, 0);
        assert!((2 << 20..3 << 20).contains(&answers), "{answers}");
    }
}
