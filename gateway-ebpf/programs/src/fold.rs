//! Adds up the writers' slots into `route_counters`. User space runs it; it is never attached.

use aya_ebpf::bindings::{BPF_F_INNER_MAP, BPF_F_MMAPABLE};
use aya_ebpf::btf_maps::lpm_trie::Key;
use aya_ebpf::btf_maps::{Array, ArrayOfMaps, LpmTrie};
use aya_ebpf::helpers::generated::{bpf_map_lookup_elem, bpf_skb_load_bytes};
use aya_ebpf::macros::{btf_map, socket_filter};
use aya_ebpf::programs::SkBuffContext;

use crate::layout::{
    FOLDED, FoldJob, MAX_CHUNKS, MAX_ROUTES, MAX_WRITERS, NamePart, NamePartId, RawSlot,
    RouteCounters, RouteId,
};

/// `BPF_F_INNER_MAP` lets each chunk have a length of its own.
type Chunk = Array<RawSlot, 1, { (BPF_F_MMAPABLE | BPF_F_INNER_MAP) as usize }>;

#[btf_map(name = "slot_chunks")]
static SLOT_CHUNKS: ArrayOfMaps<Chunk, MAX_CHUNKS> = ArrayOfMaps::new();

#[btf_map(name = "route_counters")]
static ROUTE_COUNTERS: LpmTrie<RouteId, RouteCounters, MAX_ROUTES> = LpmTrie::new();

/// Only user space touches this map. It is declared here to get its field names into BTF.
#[btf_map(name = "route_names")]
static ROUTE_NAMES: LpmTrie<NamePartId, NamePart, { 1 << 24 }> = LpmTrie::new();

#[socket_filter]
fn fold(packet: SkBuffContext) -> i64 {
    match read_job(&packet).and_then(fold_route) {
        Some(()) => FOLDED.into(),
        None => 0,
    }
}

fn read_job(packet: &SkBuffContext) -> Option<FoldJob> {
    // Without CAP_PERFMON the verifier wants the buffer written before a helper is given it.
    let mut job = FoldJob {
        route: 0,
        chunk: 0,
        first_slot: 0,
        writers: 0,
    };
    let size = size_of::<FoldJob>() as u32;
    // SAFETY: the helper writes at most `size` bytes, and any bytes are a valid job.
    let status =
        unsafe { bpf_skb_load_bytes(packet.skb.skb.cast(), 0, (&raw mut job).cast(), size) };
    (status == 0).then_some(job)
}

fn fold_route(job: FoldJob) -> Option<()> {
    let chunk = SLOT_CHUNKS.get(job.chunk)?;
    let mut sums = [0u64; 7];
    for writer in 0..job.writers.min(MAX_WRITERS as u32) {
        let slot = chunk.get_ptr(job.first_slot + writer)?.cast::<u64>();
        for (field, sum) in sums.iter_mut().enumerate() {
            // SAFETY: a slot has more fields than `sums`. Each is read whole, by one aligned load.
            *sum = sum.wrapping_add(unsafe { slot.add(field).read_volatile() });
        }
    }

    let key = Key::new(RouteId::BITS, job.route);
    let map = (&raw const ROUTE_COUNTERS).cast_mut().cast();
    // SAFETY: the key and value have this map's types, an entry outlives the run that found it,
    // and runs never overlap. The trie's own `get` gives no way to write in place.
    let entry = unsafe {
        bpf_map_lookup_elem(map, (&raw const key).cast())
            .cast::<RouteCounters>()
            .as_mut()
    }?;
    [
        entry.delay,
        entry.abort,
        entry.interrupt,
        entry.throttle,
        entry.packet_loss,
        entry.from_headers,
        entry.packets_dropped,
    ] = sums;
    Some(())
}
