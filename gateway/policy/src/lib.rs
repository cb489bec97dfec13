//! Configuration, routing, conditions, faults and the walk through a policy.
//!
//! Internal to `gateway`, with no stable API. Nothing here touches a runtime, a clock, a file or a
//! socket: a [`Walk`] says what it needs next, and its driver does that. Everything is compiled at
//! load, so a walk allocates nothing once its [`Transaction`] and [`Local`] are warm.

#![forbid(unsafe_code)]

mod config;
mod experiment;
mod explain;
mod fault;
mod graph;
mod headers;
mod host;
mod kinds;
mod load;
mod local;
mod nodes;
mod router;
mod routes;
pub mod system;
mod transaction;
mod vars;
mod walk;

pub use config::{Config, Document, LoadOptions, gateway_schema, load_document, load_gateway};
pub use experiment::{ExperimentPlan, Phase, StopRules, load_experiment};
pub use explain::explain;
pub use fault::{Fault, FaultRun, FaultStep, Trial, load_fault};
pub use graph::Policy;
pub use host::Host;
pub use kinds::{ErrorCode, FaultKind, FaultSet, NodeError, SkipReason};
pub use load::diagnostic::{Diagnostic, FileRef, Location, Severity};
pub use load::shape::parse_duration;
pub use load::{Env, Loaded, MAX_FILE_BYTES, Source};
pub use local::Local;
pub use nodes::upstream::{Balancer, Target, Upstream, UpstreamProtocol, UpstreamTls};
pub use nodes::{NODE_TYPES, Node};
pub use routes::Route;
pub use system::{load_system, system_schema};
pub use transaction::{
    Answer, ClientCert, Cut, CutPoint, Effects, Inspected, Inspection, InterruptMode, Peer,
    Transaction,
};
pub use walk::{Step, Walk};
