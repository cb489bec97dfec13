//! Moves both bodies once the answer's head has gone out.

use std::task::{Context, Poll, ready};

use gateway_policy::{Answer, End, ErrorCode, GrpcCode};

use super::{Ending, Exchange, Front, InFlight, Presence};
use crate::back::Upload;
use crate::body::{BodyError, PumpError, Signal, Stall};
use crate::net::{self, Silence};

/// Less than a socket's smallest send buffer by default.
const SHORT_ANSWER_BYTES: u64 = 8 * 1024;

/// What the relay remembers between polls.
#[derive(Default)]
pub(super) struct Relay {
    pub silence: Silence,
    /// The origin's answer broke off, and a gRPC status is ending it.
    is_broken: bool,
}

impl Relay {
    pub fn restart_timeouts(&mut self) {
        self.silence = Silence::default();
    }
}

/// Why the relay has stopped. Unless it has ended, it can be polled again.
pub(super) enum Turn {
    Signal(u64, Signal),
    EffectsLifted,
    Ended(Ending),
}

pub(super) const CLIENT_FAILED: Ending = Ending::Unfinished(End::Abandoned);

impl<F: Front> Exchange<'_, F> {
    #[inline]
    pub(super) fn poll_relay(&mut self, cx: &mut Context<'_>, relay: &mut Relay) -> Poll<Turn> {
        if self.lift_ended_effects() {
            return Poll::Ready(Turn::EffectsLifted);
        }
        if self.state.tunnel.is_some() {
            return self.poll_tunnel(cx, relay);
        }
        loop {
            if !self.move_request(cx) {
                return Poll::Ready(Turn::Ended(CLIENT_FAILED));
            }
            let ending = match self.move_answer(cx) {
                Poll::Ready(Ok(())) if relay.is_broken => Some(Ending::Delivered(End::Broken)),
                Poll::Ready(Ok(())) => Some(Ending::Delivered(End::Answered)),
                Poll::Ready(Err(PumpError::Signal(key, signal))) => {
                    return Poll::Ready(Turn::Signal(key, signal));
                }
                Poll::Ready(Err(PumpError::Sink)) => Some(Ending::Gone),
                Poll::Ready(Err(PumpError::Source(error)))
                    if let Some(captured) = &mut self.state.captured =>
                {
                    if let BodyError::Reset(code) = error {
                        captured.origin_reset = Some(code);
                    }
                    Some(Ending::Unfinished(End::Broken))
                }
                Poll::Ready(Err(PumpError::Source(error))) => {
                    let status = match error {
                        BodyError::Reset(reason) => GrpcCode::of_reset(reason),
                        _ => GrpcCode::UNAVAILABLE,
                    };
                    self.break_off(ErrorCode::UpstreamBodyRead, status, relay)
                }
                Poll::Pending if !relay.is_broken && self.is_as_good_as_sent() => {
                    Some(Ending::Delivered(End::Answered))
                }
                Poll::Pending => ready!(self.poll_stall(cx, relay)),
            };
            if let Some(ending) = ending {
                return Poll::Ready(Turn::Ended(ending));
            }
        }
    }

    /// A short answer to a client that is waiting goes into its socket at once. Ending the exchange
    /// now, and not when the ring has said so, hands its state to the next request while it is cached.
    #[inline]
    fn is_as_good_as_sent(&self) -> bool {
        let state = &*self.state;
        state.download.is_finished()
            && state.download.moved <= SHORT_ANSWER_BYTES
            && state.upload.source_ended()
            && state.back.upload != Upload::Running
            && state.transaction.effects.is_empty()
            && state.captured.is_none()
            && self.front.finishes_sending()
    }

    /// Returns `false` if the client has cut its request short, or garbled it.
    #[inline]
    fn move_request(&mut self, cx: &mut Context<'_>) -> bool {
        if self.poll_upload(cx).is_err() {
            return false;
        }
        let InFlight {
            refusal,
            upload,
            back,
            ..
        } = &mut *self.state;
        // A client may not read its answer before it has sent all of its request.
        if back.upload != Upload::Running && !upload.source_ended() && refusal.is_none() {
            let _ = upload.poll_discard(cx, self.front.stream(), u64::MAX);
        }
        true
    }

    #[inline]
    fn move_answer(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), PumpError>> {
        let InFlight {
            transaction,
            download,
            back,
            recording,
            ..
        } = &mut *self.state;
        let kept = match transaction.answer {
            Answer::Upstream => &mut transaction.response_body.bytes,
            _ => &mut transaction.prepared_body,
        };
        // Read before the write, which can wake the client and cost this thread its CPU.
        let recording = recording.as_mut().map(|recording| (recording, net::now()));
        let moved = download.poll(cx, kept, back, self.front.stream());
        if download.source_ended() {
            back.release();
            if let (Some((recording, before)), true) = (recording, download.is_finished()) {
                recording.note_answered(before);
            }
        }
        moved
    }

    /// Watches the client and the timeouts while the answer waits. `None` says to try it again.
    #[inline]
    fn poll_stall(&mut self, cx: &mut Context<'_>, relay: &mut Relay) -> Poll<Option<Ending>> {
        let state = &mut *self.state;
        if !state.download.is_finished() && state.binding.route().is_some() {
            state.let_go_of_plan();
            state.release_claims();
        }
        let (stall, sent) = (state.download.stall, state.download.moved);
        let progress = state.upload.progress() + state.download.progress();
        // While the upload reads from the client, it notices a close itself.
        let is_unread = state.back.upload != Upload::Running
            || state.upload.source_ended()
            || state.upload.stall == Stall::Sink;
        let has_left = match stall {
            Stall::Pace(_) => matches!(
                self.front.poll_presence(cx),
                Presence::HalfClosed | Presence::Gone
            ),
            Stall::Source if is_unread => self.client_has_left(cx),
            Stall::Source | Stall::Sink => false,
        };
        if has_left {
            return Poll::Ready(Some(Ending::Gone));
        }
        let (timer, silence, timeouts) =
            (&mut *self.timer, &mut relay.silence, self.worker.timeouts());
        match stall {
            Stall::Pace(due) => timer.poll_until(cx, due).map(|()| None),
            Stall::Sink => timer
                .poll_silence(cx, silence, sent, timeouts.write)
                .map(|()| Some(CLIENT_FAILED)),
            // The origin may be waiting for what a filter holds back.
            Stall::Source if self.state.upload.chain.due().is_some() => {
                *silence = Silence::default();
                Poll::Pending
            }
            Stall::Source => {
                ready!(timer.poll_silence(
                    cx,
                    silence,
                    progress,
                    self.state.attempts.origin_timeout
                ));
                Poll::Ready(self.break_off(
                    ErrorCode::UpstreamTimeout,
                    GrpcCode::DEADLINE_EXCEEDED,
                    relay,
                ))
            }
        }
    }

    /// The origin failed after its head was passed on, too late for any edge of the policy.
    /// `None` if the relay is to go on, with a gRPC status as the answer's end.
    #[cold]
    fn break_off(
        &mut self,
        code: ErrorCode,
        status: GrpcCode,
        relay: &mut Relay,
    ) -> Option<Ending> {
        let route = self.state.binding.stats(&self.worker.shared);
        route.cells(self.worker.index).count_error(code);
        tracing::warn!(
            route = route.name,
            code = code.name(),
            "the upstream's body broke off"
        );
        let message = match code {
            ErrorCode::UpstreamTimeout => "the upstream's body was silent for timeout_ms",
            _ => "the upstream's body broke off",
        };
        relay.is_broken =
            self.state.grpc.is_some() && self.state.end_with_grpc_status(status, message);
        (!relay.is_broken).then_some(Ending::Unfinished(End::Broken))
    }
}
