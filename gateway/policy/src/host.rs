use crate::{FaultKind, NodeError, SkipReason, Trial};
use std::time::SystemTime;

/// What a walk asks of its driver, and tells it. A node is an index into its policy's `nodes`.
pub trait Host {
    /// Whether every fault is switched off.
    fn halted(&self) -> bool;

    /// Asked only for `time_iso8601`.
    fn now(&self) -> SystemTime;

    fn node_entered(&mut self, _node: usize) {}

    fn node_failed(&mut self, _node: usize, _error: NodeError) {}

    /// Follows `node_failed` when nothing handles the error, and the client gets a 500.
    fn unhandled(&mut self, _node: usize, _error: NodeError) {}

    /// The fault's `vars` matched.
    fn eligible(&mut self, _fault: FaultKind) {}

    /// Asked last, of a fault that has passed its whole gate. A yes is always followed by the fault.
    fn may_inject(&mut self) -> bool {
        true
    }

    fn injected(&mut self, _fault: FaultKind) {}

    fn skipped(&mut self, _fault: FaultKind, _reason: SkipReason) {}

    /// For dry runs. An answer says whether the fault fires, in place of its counts and its draw,
    /// which stay untouched.
    fn rehearse(&mut self, _trial: Trial<'_>) -> Option<bool> {
        None
    }
}
