//! What is particular to a gRPC call: its deadline, and a status that comes at the end.

use std::time::Duration;

use gateway_policy::{Answer, ErrorCode, GrpcCode, NodeError, grpc_timeout, set_grpc_timeout};
use gateway_wire::{Fields, Framing, GrpcFlavour, NameId, RequestHead, Version};

use super::{Exchange, Front, InFlight};
use crate::back::Back;
use crate::body::WebFrames;
use crate::net::{self, buffer};

#[derive(Clone, Copy)]
pub struct Call {
    pub timeout: Option<Duration>,
}

impl Call {
    #[inline]
    pub fn of(request: &RequestHead) -> Option<Self> {
        request.is_grpc().then(|| Self {
            timeout: grpc_timeout(&request.fields),
        })
    }
}

impl<F: Front> Exchange<'_, F> {
    #[inline]
    pub(super) fn time_left_to_call(&self) -> Option<Duration> {
        let timeout = self.state.grpc?.timeout?;
        Some(timeout.saturating_sub(net::now() - self.started))
    }

    /// Takes the time spent here off the call's deadline.
    #[inline]
    pub(super) fn pass_deadline_on(&mut self) -> Result<(), NodeError> {
        let Some(left) = self.time_left_to_call() else {
            return Ok(());
        };
        let transaction = &mut self.state.transaction;
        if left.is_zero() {
            transaction.outcome.ended_by_fault = !transaction.outcome.struck.is_empty();
            return Err(NodeError {
                code: ErrorCode::UpstreamTimeout,
                detail: "the call's deadline passed before it was sent",
            });
        }
        set_grpc_timeout(&mut transaction.request.fields, left);
        Ok(())
    }
}

impl InFlight {
    /// Notes a status in the head, and prepares to find one in the body.
    pub(super) fn watch_grpc_answer(&mut self, is_cut: bool) {
        let fields = &self.transaction.response.fields;
        self.transaction.outcome.grpc_status = GrpcCode::of(fields);
        if let (Some(code), true, Some(0)) =
            (GrpcCode::of(fields), is_cut, self.transaction.body_length())
        {
            // The head leaves the stream open for the cut, so after a hang trailers must end it.
            self.download.end_with(Some(trailers(code, "")));
        }
        let is_plain = !fields.iter().any(|field| {
            field.name.eq_ignore_ascii_case(b"content-encoding") && field.value != b"identity"
        });
        self.download.web_frames = match self.answer_flavour().filter(|_| is_plain) {
            Some(GrpcFlavour::Web) => Some(WebFrames::new(false)),
            Some(GrpcFlavour::WebText) => Some(WebFrames::new(true)),
            Some(GrpcFlavour::Native) | None => None,
        };
    }

    /// Call it once the whole answer has been sent.
    pub(super) fn note_final_grpc_status(&mut self) {
        let in_body = self
            .download
            .web_frames
            .as_ref()
            .and_then(|frames| frames.status());
        let status = &mut self.transaction.outcome.grpc_status;
        *status = (self.download.trailers().and_then(GrpcCode::of))
            .or(in_body)
            .or(*status);
    }

    /// Ends an origin's broken answer with a status, if its framing leaves room for one.
    pub(super) fn end_with_grpc_status(&mut self, code: GrpcCode, message: &str) -> bool {
        let (flavour, transaction) = (self.answer_flavour(), &mut self.transaction);
        let is_chunked = !matches!(transaction.response.framing, Framing::Length(_))
            && transaction.request.version != Version::Http10;
        let trailers = trailers(code, message);
        match (flavour.filter(|_| is_chunked), &self.download.web_frames) {
            (Some(GrpcFlavour::Native), _) => self.download.end_with(Some(trailers)),
            (Some(_), Some(frames)) => {
                let Some(frame) = frames.last_frame(&trailers) else {
                    return false;
                };
                buffer::append(&mut transaction.response_body.bytes, &frame);
                self.download.end_with(None);
            }
            _ => return false,
        }
        self.back = Back::default();
        true
    }

    fn answer_flavour(&self) -> Option<GrpcFlavour> {
        let response = &self.transaction.response;
        let is_origins = self.transaction.answer == Answer::Upstream && response.status == 200;
        GrpcFlavour::of_content_type(
            response
                .fields
                .get(NameId::CONTENT_TYPE)
                .filter(|_| is_origins)?,
        )
    }
}

fn trailers(code: GrpcCode, message: &str) -> Box<Fields> {
    let mut fields = Box::default();
    code.push_onto(&mut fields, message.as_bytes());
    fields
}
