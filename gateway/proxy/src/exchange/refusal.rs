//! The answers that the gateway gives when no policy does.

use gateway_policy::{Answer, Transaction};
use gateway_wire::{NameId, WireError};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    status: u16,
    /// Constant text with no quote or backslash, so it goes into JSON as it is.
    pub cause: &'static str,
}

impl Refusal {
    pub const NO_ROUTE: Self = Self {
        status: 404,
        cause: "No route matches this request",
    };
    pub const SLOW_HEAD: Self = Self {
        status: 408,
        cause: "the head took longer than timeouts.read_seconds",
    };
    pub const SLOW_BODY: Self = Self {
        status: 408,
        cause: "the body was silent for timeouts.read_seconds",
    };

    pub(super) fn bad_gateway(cause: &'static str) -> Self {
        Self { status: 502, cause }
    }

    pub(super) fn prepare(self, transaction: &mut Transaction) {
        let error = match self.status {
            404 => "not_found",
            408 => "request_timeout",
            414 | 431 => "request_too_large",
            501 => "not_implemented",
            502 => "bad_gateway",
            _ => "bad_request",
        };
        transaction.answer = Answer::Prepared;
        transaction.effects.throttle = None;
        transaction.effects.cut = None;
        transaction.response.clear();
        transaction.response.status = self.status;
        transaction
            .response
            .fields
            .push_with(NameId::CONTENT_TYPE, "content-type", |value| {
                value.extend_from_slice(b"application/json")
            });
        transaction.prepared_body.clear();
        for piece in [
            r#"{"error": ""#,
            error,
            r#"", "message": ""#,
            self.cause,
            r#""}"#,
        ] {
            transaction
                .prepared_body
                .extend_from_slice(piece.as_bytes());
        }
    }
}

impl From<WireError> for Refusal {
    fn from(error: WireError) -> Self {
        Self {
            status: error.status(),
            cause: error.cause(),
        }
    }
}
