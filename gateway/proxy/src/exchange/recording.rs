//! Shows a request to the recorder: its head and body as it begins, and its outcome at the end.

use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use gateway_wire::{BodyDecoder, Framing, NameId, Next};

use super::{Exchange, Front, InFlight};
use crate::body::{H1Stream, Stream};
use crate::net::{self, Silence};
use crate::{Begun, Ended, Recorder};

/// A body up to this size is looked at before the walk, since it can be part of the call's name.
const NAMING_BYTES: usize = 256 * 1024;
/// How long a client may be silent while a body is awaited only for the record.
const BODY_SILENCE: Duration = Duration::from_millis(50);
/// The longest that an upload which no origin gets can put off its fault.
const REST_OF_BODY: Duration = Duration::from_millis(500);

pub struct Recording {
    ticket: u64,
    /// Just before the answer's last byte was handed to the client's connection.
    answered: Option<Instant>,
}

impl Recording {
    #[cold]
    pub fn note_answered(&mut self, at: Instant) {
        self.answered.get_or_insert(at);
    }
}

impl<F: Front> Exchange<'_, F> {
    pub(super) async fn begin_record(&mut self, recorder: &dyn Recorder) {
        let is_chosen = self.state.captured.as_ref().is_none_or(|it| it.is_chosen);
        if !is_chosen || self.state.refusal.is_some() {
            return;
        }
        self.state.upload.digest = Some(Box::default());
        let body = self.look_at_body().await;
        let destination = self.client.destination.as_deref();
        let begun = Begun {
            at: self.started,
            place: destination.map(|destination| &destination.place),
            connected: destination.and_then(|destination| destination.connected.take()),
            content: &body,
        };
        let transaction = &mut self.state.transaction;
        let ticket;
        (ticket, transaction.call) =
            recorder.begin_request(begun, &transaction.request, self.client.peer.tls);
        self.state.recording = Some(Box::new(Recording {
            ticket,
            answered: None,
        }));
    }

    /// The body, if it is short and comes promptly. The origin still gets it as it was sent.
    async fn look_at_body(&mut self) -> Vec<u8> {
        let InFlight {
            transaction,
            upload,
            ..
        } = &mut *self.state;
        let (request, kept) = (&transaction.request, &mut transaction.request_body.bytes);
        let is_json = (request.fields.get(NameId::CONTENT_TYPE)).is_some_and(|kind| {
            kind.windows(4)
                .any(|word| word.eq_ignore_ascii_case(b"json"))
        });
        let patience = match request.framing {
            _ if request.framing.is_empty() || request.expects_continue => return Vec::new(),
            Framing::Length(length) if length > NAMING_BYTES as u64 => return Vec::new(),
            Framing::Length(_) => BODY_SILENCE,
            _ if is_json => BODY_SILENCE,
            // It may be a stream, whose client speaks only once it has the answer's head.
            _ => Duration::ZERO,
        };
        let (mut silence, mut peek) = (Silence::default(), Peek::new(request.framing));
        poll_fn(|cx| {
            let stream = self.front.stream();
            let (is_whole, progress) = match stream.h1() {
                Some(client) => (peek.poll(cx, client), peek.read as u64),
                None => {
                    let gathered = upload.poll_gather(cx, kept, stream, NAMING_BYTES);
                    (gathered.map(|whole| whole.unwrap_or(false)), upload.moved)
                }
            };
            match is_whole {
                Poll::Ready(true) => Poll::Ready([&kept[..], &peek.body].concat()),
                Poll::Ready(false) => Poll::Ready(Vec::new()),
                Poll::Pending => (self.timer)
                    .poll_silence(cx, &mut silence, progress, patience)
                    .map(|()| Vec::new()),
            }
        })
        .await
    }

    /// Reads the body of a request that no origin has got, so that its retry can be recognised.
    pub(super) async fn see_rest_of_body(&mut self, has_left: bool) {
        let InFlight {
            transaction,
            upload,
            recording,
            ..
        } = &mut *self.state;
        let is_faulted = !transaction.outcome.struck.is_empty();
        if !is_faulted || transaction.outcome.reached_origin || self.front.awaits_continue() {
            return;
        }
        if let (Some(recording), true) = (recording, has_left) {
            recording.note_answered(net::now());
        }
        let (mut silence, deadline) = (Silence::default(), net::after(REST_OF_BODY));
        poll_fn(|cx| {
            let discarded = upload.poll_discard(cx, self.front.stream(), u64::MAX);
            match discarded.is_ready() || net::now() >= deadline {
                true => Poll::Ready(()),
                false => (self.timer).poll_silence(cx, &mut silence, upload.moved, BODY_SILENCE),
            }
        })
        .await;
    }
}

impl InFlight {
    #[cold]
    pub(super) fn end_record(&mut self, recorder: &dyn Recorder) {
        let Some(recording) = self.recording.take() else {
            return;
        };
        let (transaction, outcome) = (&self.transaction, &self.transaction.outcome);
        let is_whole = self.upload.source_ended() || transaction.request.framing.is_empty();
        let digest = self.upload.digest.take().filter(|_| is_whole);
        let ended = Ended {
            at: recording.answered.unwrap_or_else(net::now),
            outcome,
            answer: [
                outcome.status.map(|_| &transaction.response.fields),
                self.download.trailers(),
            ],
            body: digest.map(|digest| digest.digest()),
            experiments: self.binding.eligible_experiments(outcome),
        };
        recorder.end(recording.ticket, ended);
    }
}

/// Decodes an HTTP/1 body, and leaves it in the connection's input.
struct Peek {
    decoder: BodyDecoder,
    read: usize,
    body: Vec<u8>,
}

impl Peek {
    fn new(framing: Framing) -> Self {
        Self {
            decoder: BodyDecoder::new(framing),
            read: 0,
            body: Vec::new(),
        }
    }

    /// Returns whether `body` is whole.
    fn poll(&mut self, cx: &mut Context<'_>, client: &mut H1Stream) -> Poll<bool> {
        while self.read <= NAMING_BYTES {
            let input = &client.transport.input()[self.read..];
            let Ok((framing, next)) = self.decoder.advance(input) else {
                break;
            };
            self.read += framing;
            match next {
                Next::End => return Poll::Ready(true),
                Next::Data(count) => {
                    self.body.extend_from_slice(&input[framing..][..count]);
                    self.decoder.consume(count);
                    self.read += count;
                }
                Next::NeedInput => match client.transport.poll_fill(cx, NAMING_BYTES) {
                    Poll::Ready(Ok(true)) => {}
                    Poll::Ready(_) => break,
                    Poll::Pending => return Poll::Pending,
                },
            }
        }
        Poll::Ready(false)
    }
}
