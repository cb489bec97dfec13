//! `from_headers`: the caller chooses its faults, with Envoy's headers.

use super::abort::{Abort, MAX_GRPC_STATUS};
use super::gate::{GateSpec, Luck};
use super::sample::{self, MILLION, Sampler};
use crate::headers;
use crate::load::record::{or, record};
use crate::load::shape::Seconds;
use gateway_wire::Fields;
use std::time::Duration;

record! {
    pub(super) struct FromHeadersSpec {
        /// The longest delay that a caller can ask for. Default: 30 seconds.
        max_delay: Duration = or(Seconds::FAULT, Duration::from_secs(30)),
    }
    with gate: GateSpec;
}

/// In the order in which `Ask::read` names their values.
const HEADERS: [&str; 7] = [
    "x-envoy-fault-delay-request",
    "x-envoy-fault-abort-request",
    "x-envoy-fault-abort-grpc-request",
    "x-envoy-fault-throughput-response",
    "x-envoy-fault-delay-request-percentage",
    "x-envoy-fault-abort-request-percentage",
    "x-envoy-fault-throughput-response-percentage",
];

pub(super) fn strip(fields: &mut Fields) {
    headers::remove_by_text(fields, &HEADERS);
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Status {
    Http(u16),
    Grpc(u8),
}

impl Status {
    pub fn abort(self) -> Abort {
        match self {
            Status::Http(status) => Abort::bare(Some(status), None),
            Status::Grpc(status) => Abort::bare(None, Some(status)),
        }
    }
}

/// What a request asks for.
pub(super) struct Ask {
    pub delay: Option<Duration>,
    pub status: Option<Status>,
    pub bytes_per_second: Option<u64>,
    /// For each of the three, in that order.
    percentages: [Option<u64>; 3],
}

impl Ask {
    pub fn read(fields: &Fields, max_delay: Duration) -> Ask {
        let mut values = [None; HEADERS.len()];
        for field in fields.iter() {
            if let Some(index) = HEADERS
                .iter()
                .position(|name| field.name.eq_ignore_ascii_case(name.as_bytes()))
            {
                values[index].get_or_insert(field.value);
            }
        }
        let [delay, http, grpc, throughput, percentages @ ..] =
            values.map(|value| whole_number(value?));
        let http = http
            .filter(|status| (200..600).contains(status))
            .map(|status| Status::Http(status as u16));
        let grpc = grpc
            .filter(|status| *status <= MAX_GRPC_STATUS.into())
            .map(|status| Status::Grpc(status as u8));
        Ask {
            delay: delay
                .filter(|ms| *ms > 0)
                .map(|ms| Duration::from_millis(ms).min(max_delay)),
            status: http.or(grpc),
            bytes_per_second: throughput
                .filter(|kib| *kib > 0)
                .map(|kib| kib.saturating_mul(1024)),
            percentages,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.delay.is_none() && self.status.is_none() && self.bytes_per_second.is_none()
    }

    /// Applies the percentage headers to a request that passed a sample of `chance` per million,
    /// so that each fault's odds come to the smaller of the two.
    pub fn thin(&mut self, chance: u32, luck: Luck, sampler: &mut Sampler) {
        let mut stays = |index: u8| {
            let Some(percent) = self.percentages[usize::from(index)] else {
                return true;
            };
            let draw = if luck.rehearsed {
                0
            } else {
                Luck::further(luck.by_key.or(luck.by_turn), index, sampler)
            };
            u64::from(sample::below(draw, chance)) < percent.saturating_mul((MILLION / 100).into())
        };
        let [delay, status, throughput] = [0, 1, 2].map(&mut stays);
        self.delay = self.delay.filter(|_| delay);
        self.status = self.status.filter(|_| status);
        self.bytes_per_second = self.bytes_per_second.filter(|_| throughput);
    }
}

fn whole_number(digits: &[u8]) -> Option<u64> {
    // `parse` alone would also take a sign.
    str::from_utf8(digits)
        .ok()
        .filter(|digits| !digits.starts_with('+'))?
        .parse()
        .ok()
}
