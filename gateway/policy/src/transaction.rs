//! One request and its response, as a policy sees and changes them.

use crate::{FaultSet, headers};
use gateway_wire::{Framing, NameId, RequestHead, ResponseHead};
use std::io::Write;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

/// Pooled by the driver, which parses both heads with the `names` of the configuration in use.
#[derive(Clone, Debug, Default)]
pub struct Transaction {
    pub request: RequestHead,
    pub response: ResponseHead,
    pub peer: Peer,
    pub answer: Answer,
    /// The body of a `Prepared` answer.
    pub prepared_body: Vec<u8>,
    pub request_body: Inspected,
    pub response_body: Inspected,
    pub effects: Effects,
    /// The faults injected by nodes with `mark`.
    pub marked: FaultSet,
}

impl Transaction {
    /// Makes it ready for another request. Buffers keep their capacity, and `peer` stays.
    #[inline]
    pub fn reset(&mut self) {
        self.request.clear();
        self.discard_answer();
        self.request_body.reset();
        self.effects = Effects::default();
        self.marked = FaultSet::default();
    }

    /// Makes the response final. A walk does so itself; call it again after running a lone fault.
    #[inline]
    pub fn finish(&mut self) {
        const MARK: &str = "x-fault-injected";
        if self.answer == Answer::None {
            self.prepare(200);
        }
        if !self.marked.is_empty() {
            headers::remove_by_text(&mut self.response.fields, &[MARK]);
            self.response
                .fields
                .push_with(NameId::UNKNOWN, MARK, |value| put(value, self.marked));
        }
    }

    #[inline]
    pub(crate) fn discard_answer(&mut self) {
        self.response.clear();
        self.answer = Answer::None;
        self.prepared_body.clear();
        self.response_body.reset();
    }

    /// Starts an answer of the gateway's own, with no body yet and the headers as they stand.
    #[inline]
    pub(crate) fn prepare(&mut self, status: u16) {
        self.answer = Answer::Prepared;
        self.response.status = status;
        self.response.framing = Framing::None;
        self.prepared_body.clear();
    }

    #[inline]
    pub(crate) fn set_content_type(&mut self, media_type: &str) {
        self.response
            .fields
            .push_with(NameId::CONTENT_TYPE, "content-type", |value| {
                value.extend_from_slice(media_type.as_bytes())
            });
    }
}

/// Appends `value` as it displays.
pub(crate) fn put(out: &mut Vec<u8>, value: impl std::fmt::Display) {
    // Writing to a vector cannot fail.
    let _ = write!(out, "{value}");
}

/// Where the response comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Answer {
    #[default]
    None,
    Prepared,
    Upstream,
}

/// A body that the driver read because a walk asked for it.
#[derive(Clone, Debug, Default)]
pub struct Inspected {
    /// Looked at only when `state` is `Whole`.
    pub bytes: Vec<u8>,
    pub state: Inspection,
}

impl Inspected {
    #[inline]
    pub fn reset(&mut self) {
        self.bytes.clear();
        self.state = Inspection::Unread;
    }

    pub(crate) fn whole(&self) -> Option<&[u8]> {
        (self.state == Inspection::Whole).then_some(&self.bytes)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Inspection {
    #[default]
    Unread,
    Whole,
    TooLarge,
}

/// The client's connection.
#[derive(Clone, Debug)]
pub struct Peer {
    pub remote: SocketAddr,
    pub server_port: u16,
    pub tls: bool,
    pub client_cert: Option<Arc<ClientCert>>,
}

impl Default for Peer {
    fn default() -> Self {
        Peer {
            remote: (Ipv4Addr::UNSPECIFIED, 0).into(),
            server_port: 0,
            tls: false,
            client_cert: None,
        }
    }
}

/// A verified client certificate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClientCert {
    pub subject_cn: String,
    /// SHA-256, in hex.
    pub fingerprint: String,
}

/// Faults that the driver carries out as bytes move.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Effects {
    /// Bytes of the response body a second; never 0.
    pub throttle: Option<u64>,
    pub cut: Option<Cut>,
    /// Packets per million, for the next forward only.
    pub packet_loss: Option<u32>,
    pub injected: FaultSet,
    /// A fault has answered in the origin's place.
    pub aborted: bool,
}

/// An interruption within the response body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cut {
    pub mode: InterruptMode,
    pub after: CutPoint,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CutPoint {
    Bytes(u64),
    /// Server-sent events.
    Events(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InterruptMode {
    Reset,
    Close,
    Garbage,
    /// For so long, or until the client leaves.
    Hang(Option<Duration>),
}
