//! Internal to gateway: the compiled eBPF programs, and the types they share with user space.
//!
//! The programs' source is in `programs/`. Their object is committed, so that building gateway
//! takes only stable Rust; `cargo xtask ebpf` rebuilds it.

#![no_std]
#![forbid(unsafe_code)]

mod layout;

pub use layout::*;

/// The ELF parser reads the headers in place, so the bytes must be aligned as they are.
#[repr(C, align(8))]
struct Aligned<T: ?Sized>(T);

static ALIGNED: &Aligned<[u8]> = &Aligned(*include_bytes!("../gateway.bpf.o"));

/// The ELF object with every program and map.
pub static OBJECT: &[u8] = &ALIGNED.0;
