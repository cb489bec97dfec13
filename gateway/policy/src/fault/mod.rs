//! The `fault-injection` node. It knows nothing of the graph, so it can also run on its own.

mod abort;
mod delay;
mod from_headers;
pub(crate) mod gate;
mod keys;
mod run;
pub(crate) mod sample;
mod transport;

pub use gate::Trial;
pub use run::{FaultRun, FaultStep};

use crate::load::reader::At;
use crate::load::record::{fault_object, object, optional, or, record};
use crate::load::shape::{Flag, Shape, Whole};
use crate::load::tree::Place;
use crate::vars::Scope;
use crate::{FaultKind, Loaded, load};
use abort::{Abort, AbortSpec};
use delay::{Delay, DelaySpec};
use from_headers::FromHeadersSpec;
use gate::{Gate, GateSpec};
use serde_json::Value;
use std::time::Duration;
use transport::{Interrupt, InterruptSpec, PacketLossSpec, ThrottleSpec};

record! {
    struct FaultSpec {
        /// Holds the request for a while.
        delay: Option<(DelaySpec, Place)> = optional(fault_object().placed()),
        /// Answers in the origin's place, and leaves by the `error` port.
        abort: Option<(AbortSpec, Place)> = optional(fault_object().placed()),
        /// Breaks or stalls the connection.
        interrupt: Option<(InterruptSpec, Place)> = optional(fault_object().placed()),
        /// Slows the response body.
        throttle: Option<(ThrottleSpec, Place)> = optional(fault_object().placed()),
        /// Drops packets from the origin. Needs eBPF.
        packet_loss: Option<(PacketLossSpec, Place)> = optional(fault_object().placed()),
        /// Lets the caller choose faults with Envoy's x-envoy-fault-* headers.
        from_headers: Option<(FromHeadersSpec, Place)> = optional(fault_object().placed()),
        /// Makes the draws repeatable: the nth eligible request always gets the same ones.
        seed: Option<u64> = optional(Whole(0, u64::MAX)),
        /// Adds `x-fault-injected` to the responses that this node touched. Default: false.
        mark: bool = or(Flag, false),
    }
}

/// A compiled `fault-injection` node. A [`FaultRun`] takes a request through it.
#[derive(Debug)]
pub struct Fault {
    delay: Gated<Delay>,
    abort: Gated<Abort>,
    interrupt: Gated<Interrupt>,
    /// Bytes a second.
    throttle: Gated<u64>,
    /// Packets per million.
    packet_loss: Gated<u32>,
    /// The longest delay.
    from_headers: Gated<Duration>,
    pub(crate) mark: bool,
    reads_form: bool,
    /// As written, if any gate has state, to tell whether a reload changed it.
    written: Option<Value>,
}

type Gated<T> = Option<Box<(Gate, T)>>;

/// Compiles a node's `config` on its own, to run before or after any policy of any configuration.
/// `${NAME}` is not expanded.
pub fn load_fault(config: &Value, ebpf: bool) -> Loaded<Fault> {
    load::from_json(config, None, |root| {
        Fault::compile(
            Some(root),
            root,
            &mut Scope {
                ebpf,
                ..Scope::default()
            },
        )
    })
}

impl Fault {
    pub(crate) fn schema() -> Value {
        object::<FaultSpec>().schema()
    }

    pub(crate) fn compile(config: Option<At>, node: At, scope: &mut Scope) -> Option<Fault> {
        let spec: FaultSpec = object().read_or_empty(config, node)?;
        let at = config.unwrap_or(node);
        if FaultKind::ALL
            .iter()
            .all(|kind| at.get(kind.name()).is_none())
        {
            let message = "a fault is required: `delay`, `abort`, `interrupt`, `throttle`, `packet_loss` or `from_headers`";
            at.error_with(
                message,
                "as in `config: {abort: {http_status: 503}}`".to_owned(),
            );
        }
        if let (Some(loss), false) = (at.get("packet_loss"), scope.ebpf) {
            let help = "run with CAP_BPF, and with `ebpf.mode` set to auto or required".to_owned();
            loss.error_with("packet_loss needs eBPF, which is not loaded", help);
        }
        scope.reads_form = false;
        let mut parts = Parts {
            at,
            seed: spec.seed,
            scope,
        };
        let mut fault = Fault {
            delay: parts.gated(
                FaultKind::Delay,
                spec.delay,
                |spec| &spec.gate,
                |spec, at, _| Delay::compile(spec, at),
            ),
            abort: parts.gated(
                FaultKind::Abort,
                spec.abort,
                |spec| &spec.gate,
                |spec, at, scope| Some(Abort::compile(spec, at, scope)),
            ),
            interrupt: parts.gated(
                FaultKind::Interrupt,
                spec.interrupt,
                |spec| &spec.gate,
                |spec, at, _| Interrupt::compile(spec, at),
            ),
            throttle: parts.gated(
                FaultKind::Throttle,
                spec.throttle,
                |spec| &spec.gate,
                |spec, _, _| spec.bytes_per_second,
            ),
            packet_loss: parts.gated(
                FaultKind::PacketLoss,
                spec.packet_loss,
                |spec| &spec.gate,
                |spec, _, _| spec.loss,
            ),
            from_headers: parts.gated(
                FaultKind::FromHeaders,
                spec.from_headers,
                |spec| &spec.gate,
                |spec, _, _| Some(spec.max_delay),
            ),
            mark: spec.mark,
            reads_form: scope.reads_form,
            written: None,
        };
        if fault.gates().any(|gate| gate.state.is_some()) {
            fault.written = Some(at.to_json());
        }
        Some(fault)
    }

    /// Shares the counts of the node that this one replaces, if nothing in it changed.
    pub(crate) fn carry_over<'a>(&mut self, previous: impl FnOnce() -> Option<&'a Fault>) {
        let Some(written) = &self.written else { return };
        let Some(previous) =
            previous().filter(|previous| previous.written.as_ref() == Some(written))
        else {
            return;
        };
        fn gate<T>(fault: &mut Gated<T>) -> Option<&mut Gate> {
            Some(&mut fault.as_mut()?.0)
        }
        let gates = [
            gate(&mut self.delay),
            gate(&mut self.abort),
            gate(&mut self.interrupt),
            gate(&mut self.throttle),
            gate(&mut self.packet_loss),
            gate(&mut self.from_headers),
        ];
        for (gate, old) in gates.into_iter().flatten().zip(previous.gates()) {
            gate.state.clone_from(&old.state);
        }
    }

    fn gates(&self) -> impl Iterator<Item = &Gate> {
        fn gate<T>(fault: &Gated<T>) -> Option<&Gate> {
            Some(&fault.as_ref()?.0)
        }
        [
            gate(&self.delay),
            gate(&self.abort),
            gate(&self.interrupt),
            gate(&self.throttle),
            gate(&self.packet_loss),
            gate(&self.from_headers),
        ]
        .into_iter()
        .flatten()
    }

    /// The faults that it can inject.
    pub fn kinds(&self) -> impl Iterator<Item = FaultKind> {
        self.gates().map(|gate| gate.kind)
    }

    /// Whether it names a `post_arg_`. If it runs after an upstream, the form must be read before.
    pub fn reads_form(&self) -> bool {
        self.reads_form
    }

    /// What the fault of this kind does, in a few words.
    pub(crate) fn describe(&self, kind: FaultKind) -> Option<String> {
        Some(match kind {
            FaultKind::Delay => self.delay.as_ref()?.1.to_string(),
            FaultKind::Abort => self.abort.as_ref()?.1.to_string(),
            FaultKind::Interrupt => self.interrupt.as_ref()?.1.to_string(),
            FaultKind::Throttle => format!("{} bytes a second", self.throttle.as_ref()?.1),
            FaultKind::PacketLoss => format!(
                "{}% of packets",
                f64::from(self.packet_loss.as_ref()?.1) / 10_000.0
            ),
            FaultKind::FromHeaders => {
                format!("delays of at most {:?}", self.from_headers.as_ref()?.1)
            }
        })
    }
}

struct Parts<'a, 'r> {
    at: At<'r>,
    seed: Option<u64>,
    scope: &'a mut Scope,
}

impl Parts<'_, '_> {
    fn gated<S, T>(
        &mut self,
        kind: FaultKind,
        spec: Option<(S, Place)>,
        gate: fn(&S) -> &GateSpec,
        compile: fn(&S, At, &mut Scope) -> Option<T>,
    ) -> Gated<T> {
        let (spec, place) = spec?;
        let at = self.at.to(place);
        let gate = Gate::compile(kind, gate(&spec), self.seed, at, self.scope);
        Some(Box::new((gate, compile(&spec, at, self.scope)?)))
    }
}
