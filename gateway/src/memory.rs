/// Gives freed memory back to the system now. mimalloc otherwise does so only as the thread goes
/// on allocating, which the control plane hardly does after a load.
pub fn release_unused() {
    // SAFETY: it touches only the allocator's own free blocks, and has no precondition.
    unsafe { libmimalloc_sys::mi_collect(true) };
}
