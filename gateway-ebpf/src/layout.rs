//! What the programs and user space agree on. Both compile this file, so a change here needs
//! `cargo xtask ebpf`. No type has padding, and any bytes are a valid value of each.

/// Twice what a configuration may hold: the old and the new one overlap during a reload.
pub const MAX_ROUTES: usize = 2 * 65_536;
/// 256 workers and the control plane.
pub const MAX_WRITERS: usize = 257;
/// How many arrays of slots there can be.
pub const MAX_CHUNKS: usize = 128;

/// One writer's counts for one route, in the order of [`RouteCounters`], padded to a cache line.
pub type RawSlot = [u64; 8];

/// The key of a route: the XXH3-128 hash of its name, so it is the same in every process.
pub type RouteId = u128;

/// The size of [`RouteCounters::name`], with its closing NUL.
pub const NAME_BYTES: usize = 128;

/// An entry of the pinned map `route_counters`. Other people's tools read it: never move,
/// rename or resize a field, and add new ones at the end.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct RouteCounters {
    /// UTF-8, padded with NULs; abbreviated if it does not fit. Signed bytes are what the build
    /// marks as characters, for bpftool to print as text.
    pub name: [i8; NAME_BYTES],
    /// The length of the whole name in bytes.
    pub name_len: u64,
    pub delay: u64,
    pub abort: u64,
    pub interrupt: u64,
    pub throttle: u64,
    pub packet_loss: u64,
    pub from_headers: u64,
    pub packets_dropped: u64,
}

/// The key of the pinned map `route_names`, which spells out the names that were abbreviated.
#[repr(C, packed)]
#[derive(Clone, Copy)]
pub struct NamePartId {
    pub route: RouteId,
    pub part: u32,
}

/// A piece of a long name. The last one is padded with NULs.
pub type NamePart = [i8; NAME_BYTES];

/// The packet that `fold` is run on: which slots to add up, for which route.
#[repr(C, packed)]
#[derive(Clone, Copy)]
pub struct FoldJob {
    pub route: RouteId,
    pub chunk: u32,
    pub first_slot: u32,
    pub writers: u32,
}

/// What `fold` returns once it has stored a route's totals.
pub const FOLDED: u32 = 1;

/// An entry of `lossy_sockets`, whose key is the socket's cookie.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct SocketLoss {
    pub per_million: u64,
    pub dropped: u64,
}
