//! The faults that the driver carries out on the wire: `interrupt`, `throttle` and `packet_loss`.

use super::gate::{GateSpec, exclusive};
use super::sample::MILLION;
use crate::load::reader::At;
use crate::load::record::{optional, record, required};
use crate::load::shape::{self, Bytes, Seconds, Shape, Whole, Word};
use crate::{CutPoint, InterruptMode};
use serde_json::{Value, json};
use std::fmt;
use std::time::Duration;

const MODES: Word<InterruptMode> = Word(&[
    ("reset", InterruptMode::Reset),
    ("close", InterruptMode::Close),
    ("hang", InterruptMode::Hang(None)),
    ("garbage", InterruptMode::Garbage),
]);

record! {
    pub(super) struct InterruptSpec {
        /// A TCP reset, an orderly close, silence, or bytes that are not HTTP.
        mode: Option<InterruptMode> = required(MODES),
        /// How long a hang lasts. Default: until the client leaves.
        duration: Option<Duration> = optional(Seconds::FAULT),
        /// Strike after so many bytes of the response body, not at the node.
        after_bytes: Option<u64> = optional(Bytes(Whole(0, u64::MAX))),
        /// Strike after so many server-sent events, not at the node.
        after_events: Option<u64> = optional(Whole(0, u64::MAX)),
    }
    with gate: GateSpec;
}

#[derive(Debug)]
pub(crate) struct Interrupt {
    pub mode: InterruptMode,
    /// `None` strikes at the node.
    pub after: Option<CutPoint>,
}

impl Interrupt {
    pub(super) fn compile(spec: &InterruptSpec, at: At) -> Option<Interrupt> {
        exclusive(
            at,
            "after_bytes",
            "after_events",
            "`after_bytes: 1000` or `after_events: 2`",
        );
        let mode = match (spec.mode?, spec.duration) {
            (InterruptMode::Hang(_), duration) => InterruptMode::Hang(duration),
            (mode, None) => mode,
            (mode, Some(_)) => {
                at.near("duration").error_with(
                    "only a hang has a `duration`",
                    "remove it, or write `{mode: hang, duration: 5s}`".to_owned(),
                );
                mode
            }
        };
        Some(Interrupt {
            mode,
            after: spec
                .after_bytes
                .map(CutPoint::Bytes)
                .or(spec.after_events.map(CutPoint::Events)),
        })
    }
}

impl fmt::Display for Interrupt {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.mode {
            InterruptMode::Reset => f.write_str("reset"),
            InterruptMode::Close => f.write_str("close"),
            InterruptMode::Garbage => f.write_str("garbage"),
            InterruptMode::Hang(Some(duration)) => write!(f, "hang for {duration:?}"),
            InterruptMode::Hang(None) => f.write_str("hang until the client leaves"),
        }?;
        match self.after {
            Some(CutPoint::Bytes(count)) => write!(f, ", after {count} bytes"),
            Some(CutPoint::Events(count)) => write!(f, ", after {count} events"),
            None => Ok(()),
        }
    }
}

record! {
    pub(super) struct ThrottleSpec {
        /// The pace of the response body: a number, or a size such as 10KiB.
        bytes_per_second: Option<u64> = required(Bytes(Whole(1, u64::MAX))),
    }
    with gate: GateSpec;
}

record! {
    pub(super) struct PacketLossSpec {
        /// The percentage of the origin's packets to drop; it may have a fraction.
        loss: Option<u32> = required(Loss),
    }
    with gate: GateSpec;
}

/// Percent, read as packets per million.
struct Loss;

impl Shape for Loss {
    type Value = u32;

    fn read(&self, at: At) -> Option<u32> {
        let percent = shape::fractional(at).filter(|percent| (0.0..=100.0).contains(percent));
        percent
            .map(|percent| (percent * f64::from(MILLION / 100)).round() as u32)
            .or_else(|| at.mismatch("a percentage, 0 to 100, such as 10 or 0.5"))
    }

    fn schema(&self) -> Value {
        json!({"type": ["number", "string"], "minimum": 0, "maximum": 100, "pattern": r"\$\{"})
    }
}
