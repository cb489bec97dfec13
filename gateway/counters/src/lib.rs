//! Internal to gateway: per-route injection counts, and packet loss, through eBPF.
//!
//! Each writer adds to a [`Slot`] of its own, with no system call. [`Counters::fold`] has an eBPF
//! program add the slots up into the map `route_counters`, which other processes can read once
//! it is pinned. Without eBPF the same is done in ordinary memory.

mod error;
mod kernel;
mod names;
mod packet_loss;
mod pin;
mod route_maps;
mod slots;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

pub use error::Error;
pub use gateway_ebpf::{MAX_ROUTES, MAX_WRITERS};
pub use packet_loss::PacketLoss;
pub use route_maps::read_pinned;

use gateway_ebpf::RouteId;
use kernel::Kernel;
use slots::{Row, SlotPool};

/// What is counted, in the order of [`Slot`] and [`Totals`].
pub const FIELDS: [&str; 7] = [
    "delay",
    "abort",
    "interrupt",
    "throttle",
    "packet_loss",
    "from_headers",
    "packets_dropped",
];

/// One cache line, indexed as [`FIELDS`]. Its one writer adds with a relaxed load and store.
pub type Slot = [AtomicU64; 8];

/// A route's counts over all writers, indexed as [`FIELDS`].
pub type Totals = [u64; 7];

/// The counts of every registered route.
///
/// Slots are `'static` because their memory is never unmapped, even when this is dropped. Pins
/// stay too, with the counts of the last fold.
pub struct Counters {
    routes: BTreeMap<String, Route>,
    pool: SlotPool,
    kernel: Option<Kernel>,
}

struct Route {
    id: RouteId,
    row: Row,
    /// The totals at the last fold. Without eBPF they stand in for `route_counters`.
    folded: Totals,
}

impl Counters {
    /// Loads the eBPF programs, which takes CAP_BPF.
    pub fn with_ebpf(writers: usize) -> Result<Counters, Error> {
        if writers > MAX_WRITERS {
            return Err(Error::TooManyWriters(writers));
        }
        let mut counters = Counters::in_memory(writers);
        let mut kernel = Kernel::load()?;
        // Now rather than at the first route, while the caller can still do without eBPF.
        counters.pool.grow(Some(&mut kernel))?;
        counters.kernel = Some(kernel);
        Ok(counters)
    }

    /// Gives the same results with no privilege, but has no pins and no packet loss.
    pub fn in_memory(writers: usize) -> Counters {
        Counters {
            routes: BTreeMap::new(),
            pool: SlotPool::new(writers),
            kernel: None,
        }
    }

    pub fn is_ebpf(&self) -> bool {
        self.kernel.is_some()
    }

    /// Pins the maps in `dir`, which is created if need be. An earlier pin is replaced atomically.
    pub fn pin(&mut self, dir: &Path) -> Result<(), Error> {
        let kernel = self.kernel.as_ref().ok_or(Error::NothingToPin)?;
        kernel.routes.pin(dir)
    }

    /// Returns one slot per writer, and the same ones for the same name until it is retired.
    pub fn register(&mut self, route: &str) -> Result<Vec<&'static Slot>, Error> {
        if let Some(known) = self.routes.get(route) {
            return Ok(known.row.slots.iter().collect());
        }
        let id = names::route_id(route);
        let row = self.pool.take(self.kernel.as_mut())?;
        if let Some(kernel) = &mut self.kernel
            && let Err(error) = kernel.routes.insert(id, route)
        {
            self.pool.give_back(row);
            return Err(error);
        }
        let slots = row.slots.iter().collect();
        let folded = Totals::default();
        self.routes
            .insert(route.to_owned(), Route { id, row, folded });
        Ok(slots)
    }

    /// Forgets a route. No writer may touch its slots again: they will be another route's.
    pub fn retire(&mut self, route: &str) {
        let Some(retired) = self.routes.remove(route) else {
            return;
        };
        if let Some(kernel) = &mut self.kernel {
            kernel.routes.remove(retired.id, route);
        }
        self.pool.give_back(retired.row);
    }

    /// Brings every route's totals up to date with its slots.
    pub fn fold(&mut self) -> Result<(), Error> {
        for (name, route) in &mut self.routes {
            let seen = sum(route.row.slots);
            // A run costs a system call, which thousands of quiet routes should not pay each second.
            if let (Some(kernel), true) = (&self.kernel, seen != route.folded) {
                kernel.fold(name, route.id, &route.row)?;
            }
            route.folded = seen;
        }
        Ok(())
    }

    /// Every route's totals as of the last fold, sorted by name.
    pub fn totals(&self) -> Result<Vec<(String, Totals)>, Error> {
        let read = |(name, route): (&String, &Route)| {
            let totals = match &self.kernel {
                Some(kernel) => kernel.routes.totals(route.id)?,
                None => route.folded,
            };
            Ok((name.clone(), totals))
        };
        self.routes.iter().map(read).collect()
    }

    /// `None` without eBPF.
    pub fn packet_loss(&self) -> Option<Arc<PacketLoss>> {
        Some(Arc::clone(&self.kernel.as_ref()?.packet_loss))
    }
}

fn sum(slots: &[Slot]) -> Totals {
    let mut totals = Totals::default();
    for slot in slots {
        for (total, count) in totals.iter_mut().zip(slot) {
            *total = total.wrapping_add(count.load(Ordering::Relaxed));
        }
    }
    totals
}
