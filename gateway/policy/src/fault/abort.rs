//! `abort`: an answer of the gateway's own, in place of the origin's.

use super::gate::GateSpec;
use crate::headers::{self, Row, Rows};
use crate::load::reader::At;
use crate::load::record::{optional, or, record};
use crate::load::shape::{Deferred, Shape, Whole, Word};
use crate::load::tree::{Kind, Place};
use crate::transaction::put;
use crate::vars::escape::{Escape, percent_encode};
use crate::vars::template::Template;
use crate::vars::{Scope, Unread, View};
use crate::{Answer, Local, Transaction};
use gateway_wire::{Name, NameId};
use serde_json::{Value, json};
use std::fmt;
use std::time::SystemTime;

pub(super) const MAX_GRPC_STATUS: u8 = 16;

const GRPC_NAMES: Word<u8> = Word(&[
    ("OK", 0),
    ("CANCELLED", 1),
    ("UNKNOWN", 2),
    ("INVALID_ARGUMENT", 3),
    ("DEADLINE_EXCEEDED", 4),
    ("NOT_FOUND", 5),
    ("ALREADY_EXISTS", 6),
    ("PERMISSION_DENIED", 7),
    ("RESOURCE_EXHAUSTED", 8),
    ("FAILED_PRECONDITION", 9),
    ("ABORTED", 10),
    ("OUT_OF_RANGE", 11),
    ("UNIMPLEMENTED", 12),
    ("INTERNAL", 13),
    ("UNAVAILABLE", 14),
    ("DATA_LOSS", 15),
    ("UNAUTHENTICATED", 16),
]);

struct GrpcStatus;

impl Shape for GrpcStatus {
    type Value = u8;

    fn read(&self, at: At) -> Option<u8> {
        let number = Whole(0, MAX_GRPC_STATUS);
        match at.kind() {
            Kind::Text => number.parse(at).or_else(|| GRPC_NAMES.read(at)),
            _ => number.read(at),
        }
    }

    fn schema(&self) -> Value {
        json!({"anyOf": [Whole(0, MAX_GRPC_STATUS).schema(), GRPC_NAMES.schema()]})
    }
}

record! {
    pub(super) struct AbortSpec {
        /// Required, unless there is a `grpc_status`; then the default is 503.
        http_status: Option<u16> = optional(Whole(200, 999)),
        /// A number or a name. It answers gRPC requests, with the body as `grpc-message`.
        grpc_status: Option<u8> = optional(GrpcStatus),
        /// A template. Default: empty.
        body: Option<Place> = optional(Deferred::TEMPLATE),
        /// A map, or a list of {name, value}. Values are templates.
        headers: Vec<Row> = or(Rows, Vec::new()),
    }
    with gate: GateSpec;
}

#[derive(Debug)]
pub(crate) struct Abort {
    status: u16,
    grpc_status: Option<u8>,
    headers: Vec<(Name, Template)>,
    body: Template,
    /// Unless one of `headers` is the type.
    implied_type: Option<&'static str>,
    /// `None` where the type is only known once it is rendered.
    escape: Option<Escape>,
}

impl Abort {
    pub(super) fn compile(spec: &AbortSpec, at: At, scope: &mut Scope) -> Abort {
        if !at.mentions("http_status") && !at.mentions("grpc_status") {
            at.error_with(
                "the key `http_status` is required",
                "as in `http_status: 503`, or for gRPC, `grpc_status: UNAVAILABLE`".to_owned(),
            );
        }
        let mut headers = Vec::new();
        for row in &spec.headers {
            let value = row.value.map(|place| {
                let value = Template::compile(at.to(place), scope);
                value
                    .literals()
                    .for_each(|text| headers::check_value(text, at.to(place)));
                value
            });
            headers.push((
                headers::intern(scope.names.as_mut(), &row.name),
                value.unwrap_or_default(),
            ));
        }
        let body = spec
            .body
            .map(|place| Template::compile(at.to(place), scope))
            .unwrap_or_default();
        let configured_type = headers
            .iter()
            .find(|(name, _)| name.id == NameId::CONTENT_TYPE);
        let implied_type = match body.literals().next().map(<[u8]>::trim_ascii_start) {
            _ if configured_type.is_some() || body.constant() == Some(b"") => None,
            Some([b'{' | b'[', ..]) => Some("application/json"),
            _ => Some("text/plain; charset=utf-8"),
        };
        let escape = match configured_type {
            Some((_, value)) => value.constant().map(Escape::for_body),
            None => Some(Escape::for_body(
                implied_type.unwrap_or_default().as_bytes(),
            )),
        };
        Abort {
            status: spec.http_status.unwrap_or(503),
            grpc_status: spec.grpc_status,
            headers,
            body,
            implied_type,
            escape,
        }
    }

    /// One with no body or headers, made without allocating.
    pub(super) fn bare(status: Option<u16>, grpc_status: Option<u8>) -> Abort {
        Abort {
            status: status.unwrap_or(503),
            grpc_status,
            headers: Vec::new(),
            body: Template::default(),
            implied_type: None,
            escape: None,
        }
    }

    pub(super) fn prepare(
        &self,
        transaction: &mut Transaction,
        route_name: &str,
        now: &dyn Fn() -> SystemTime,
        local: &mut Local,
    ) -> Result<(), Unread> {
        self.headers
            .iter()
            .map(|(_, value)| value)
            .chain([&self.body])
            .try_for_each(|template| template.ready(transaction))?;
        let grpc_status = self.grpc_status.filter(|_| transaction.request.is_grpc());
        // Templates may read the answer that this one replaces, so all are rendered first.
        self.render(
            &View {
                transaction,
                route_name,
                now,
            },
            grpc_status.is_some(),
            local,
        );
        if transaction.answer != Answer::None {
            transaction.discard_answer();
        }
        transaction.prepare(if grpc_status.is_some() {
            200
        } else {
            self.status
        });
        let mut start = 0;
        for ((name, _), &end) in self.headers.iter().zip(&local.ends) {
            if grpc_status.is_none() || name.id != NameId::CONTENT_TYPE {
                transaction
                    .response
                    .fields
                    .push(name, local.rendered[start..end].trim_ascii());
            }
            start = end;
        }
        let body = self.body.constant().unwrap_or(&local.rendered[start..]);
        match grpc_status {
            Some(status) => set_grpc_status(transaction, status, body),
            None => {
                if let Some(media_type) = self.implied_type.filter(|_| {
                    transaction
                        .response
                        .fields
                        .get(NameId::CONTENT_TYPE)
                        .is_none()
                }) {
                    transaction.set_content_type(media_type);
                }
                transaction.prepared_body.extend_from_slice(body);
            }
        }
        Ok(())
    }

    /// Leaves the header values, and then the body unless it is constant, in `local`.
    fn render(&self, view: &View, is_grpc: bool, local: &mut Local) {
        let Local {
            scratch,
            rendered,
            ends,
            ..
        } = local;
        rendered.clear();
        ends.clear();
        let mut escape = if is_grpc {
            Some(Escape::None)
        } else {
            self.escape
        };
        for (name, value) in &self.headers {
            let start = rendered.len();
            value.render(view, Escape::Header, scratch, rendered);
            ends.push(rendered.len());
            if escape.is_none() && name.id == NameId::CONTENT_TYPE {
                escape = Some(Escape::for_body(&rendered[start..]));
            }
        }
        if self.body.constant().is_none() {
            self.body
                .render(view, escape.unwrap_or(Escape::None), scratch, rendered);
        }
    }
}

fn set_grpc_status(transaction: &mut Transaction, status: u8, message: &[u8]) {
    transaction.set_content_type("application/grpc");
    let fields = &mut transaction.response.fields;
    fields.push_with(NameId::UNKNOWN, "grpc-status", |value| put(value, status));
    if !message.is_empty() {
        let is_encoded = |byte| byte == b'%' || !(b' '..=b'~').contains(&byte);
        fields.push_with(NameId::UNKNOWN, "grpc-message", |value| {
            percent_encode(message.trim_ascii(), is_encoded, value)
        });
    }
}

impl fmt::Display for Abort {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.status)?;
        self.grpc_status.map_or(Ok(()), |status| {
            write!(f, ", or {} for gRPC", GRPC_NAMES.0[usize::from(status)].0)
        })
    }
}
