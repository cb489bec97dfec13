use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use anyhow::Context;
use gateway_counters::{Counters, PacketLoss};
use gateway_policy::system::{Ebpf, EbpfMode};
use gateway_proxy::PacketFilter;

use crate::control::Control;

pub fn load_counters(mode: EbpfMode, workers: usize) -> anyhow::Result<Counters> {
    // The extra writer holds what earlier processes counted.
    let writers = workers + 1;
    match mode {
        EbpfMode::Off => Ok(Counters::in_memory(writers)),
        EbpfMode::Required => Counters::with_ebpf(writers).context("eBPF is required, but cannot be loaded"),
        EbpfMode::Auto => Ok(Counters::with_ebpf(writers).unwrap_or_else(|cause| {
            tracing::warn!(%cause, "eBPF is not loaded, so injections are counted in ordinary memory");
            Counters::in_memory(writers)
        })),
    }
}

pub async fn pin(control: &Arc<Control>, ebpf: &Ebpf) -> anyhow::Result<()> {
    let Some(directory) = ebpf.pin_dir.clone().filter(|_| control.has_ebpf) else {
        return Ok(());
    };
    match control
        .with_ledger(move |ledger, _| ledger.pin(&directory))
        .await
    {
        Err(cause) if ebpf.mode == EbpfMode::Auto => {
            tracing::warn!(%cause, "the counters are not pinned")
        }
        outcome => outcome.context("cannot pin the counters in ebpf.pin_dir")?,
    }
    Ok(())
}

pub fn packet_filter(counters: &Counters) -> Option<Box<dyn PacketFilter>> {
    Some(Box::new(KernelFilter(counters.packet_loss()?)))
}

struct KernelFilter(Arc<PacketLoss>);

impl PacketFilter for KernelFilter {
    fn arm(&self, socket: BorrowedFd<'_>, per_million: u32) -> io::Result<()> {
        self.0.arm(socket, per_million)
    }

    fn disarm(&self, socket: BorrowedFd<'_>) -> io::Result<u64> {
        self.0.disarm(socket)
    }
}
