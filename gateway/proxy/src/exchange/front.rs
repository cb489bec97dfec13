//! What an exchange needs of a client, whichever protocol it speaks.

use std::task::Context;
use std::time::Duration;

use gateway_wire::{Framing, ResponseHead};

use crate::body::{Sink, Source};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Presence {
    /// The task is woken if that changes.
    Here,
    /// Here, but unread bytes stand before any close, so nothing will wake the task for it.
    Unwatched,
    Gone,
}

pub trait Front {
    /// The source of the request's body, and the sink of the response's.
    type Stream: Source + Sink;

    /// How long a request waits for its origin before its client is watched for leaving.
    const UNWATCHED: Duration;

    fn stream(&mut self) -> &mut Self::Stream;

    /// A half-close cannot be told from a full one; `half_close_leaves` says how to take it.
    fn poll_presence(&mut self, cx: &mut Context<'_>, half_close_leaves: bool) -> Presence;

    fn awaits_continue(&self) -> bool;

    fn send_interim(&mut self, head: &ResponseHead);

    /// With `last`, no request may follow this one.
    fn send_head(
        &mut self,
        head: &ResponseHead,
        framing: Framing,
        has_body: bool,
        last: bool,
        date: &[u8],
    );

    /// Whether what is left of the request's body is worth reading for nothing.
    fn can_discard_rest(&self) -> bool;
}
