//! Moves one body from a source to a sink, with backpressure.

mod filtered;

use std::task::{Context, Poll, ready};
use std::time::Instant;

use gateway_wire::Fields;
use xxhash_rust::xxh3::Xxh3Default;

use super::{BodyError, Chain, Closed, H1Stream, Signal, Sink, Source, Trailers, WebFrames};
use crate::net::{Countdown, Pipe, buffer};

#[derive(Clone, Copy, Debug)]
pub enum PumpError {
    Source(BodyError),
    Sink,
    /// From the filter with this key. The pump can be polled again.
    Signal(u64, Signal),
}

impl From<BodyError> for PumpError {
    fn from(error: BodyError) -> Self {
        Self::Source(error)
    }
}

impl From<Closed> for PumpError {
    fn from(_: Closed) -> Self {
        Self::Sink
    }
}

/// What a pump last waited for, which decides whose timeout applies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stall {
    #[default]
    Source,
    Sink,
    Pace(Instant),
}

/// A body is `kept` bytes, which the caller owns, followed by what the source still has. They are
/// kept so that a condition can read them, or so that they can be sent a second time.
#[derive(Default)]
pub struct Pump {
    pub chain: Chain,
    /// It sees each byte that the sink gets.
    pub web_frames: Option<Box<WebFrames>>,
    /// It sees each byte that is taken from the source.
    pub digest: Option<Box<Xxh3Default>>,
    /// Data that passes is added to `kept` while the whole stays within this.
    pub keep_limit: usize,
    pub stall: Stall,
    /// The source had no more at the last poll, even if the `stall` is the sink's flush.
    pub awaits_source: bool,
    /// Bytes given to the sink, read ahead or discarded.
    pub moved: u64,
    /// Bytes taken from the source, each once however often it is sent.
    pub taken: u64,
    /// No byte past this is passed on.
    pub limit: Option<u64>,
    kept_sent: usize,
    /// Bytes on their way from socket to socket.
    pipe: Option<Pipe>,
    /// While it waits for a batch to splice.
    patience: Option<Countdown>,
    trailers: Trailers,
    /// Some data has passed that is not in `kept`.
    spent: bool,
    source_ended: bool,
    /// A source that has failed is not asked again: it could find its place in the garbage.
    source_failed: Option<BodyError>,
    finished: bool,
}

impl Pump {
    /// A pump for a body that is all in `kept`.
    pub fn without_source() -> Self {
        Self {
            source_ended: true,
            ..Self::default()
        }
    }

    pub fn source_ended(&self) -> bool {
        self.source_ended
    }

    /// Whether the sink has been given the whole body, flushed or not.
    pub fn is_finished(&self) -> bool {
        self.finished
    }

    /// Grows whenever a byte moves, even one that a filter then drops.
    #[inline]
    pub fn progress(&self) -> u64 {
        self.moved + self.taken
    }

    pub fn trailers(&self) -> Option<&Fields> {
        self.trailers.as_deref()
    }

    /// Gives the source up. What is `kept` and then `trailers` end the body.
    pub fn end_with(&mut self, trailers: Trailers) {
        (self.source_ended, self.source_failed, self.trailers) = (true, None, trailers);
        self.chain = Chain::default();
    }

    pub fn has_failed(&self) -> bool {
        self.source_failed.is_some()
    }

    pub fn is_intact(&self) -> bool {
        !self.spent
    }

    /// Prepares to send the body from its start, if it can still be sent whole.
    pub fn rewind(&mut self) -> bool {
        (self.kept_sent, self.finished) = (0, false);
        self.chain = Chain::default();
        self.is_intact()
    }

    /// Reads ahead into `kept`, and returns whether the whole body is there, within `limit`.
    pub fn poll_gather(
        &mut self,
        cx: &mut Context<'_>,
        kept: &mut Vec<u8>,
        source: &mut impl Source,
        limit: usize,
    ) -> Poll<Result<bool, BodyError>> {
        while !self.spent && kept.len() <= limit && ready!(self.poll_source(cx, source))? {
            buffer::append(kept, source.data().0);
            self.skip_data(source);
        }
        Poll::Ready(Ok(!self.spent && kept.len() <= limit))
    }

    /// Drops what the source has, and returns whether it ended before `moved` passed `limit`.
    pub fn poll_discard(
        &mut self,
        cx: &mut Context<'_>,
        source: &mut impl Source,
        limit: u64,
    ) -> Poll<Result<bool, BodyError>> {
        while self.moved <= limit && ready!(self.poll_source(cx, source))? {
            self.spent = true;
            self.skip_data(source);
        }
        Poll::Ready(Ok(self.source_ended))
    }

    /// Runs until the whole body is sent and flushed.
    #[inline]
    pub fn poll(
        &mut self,
        cx: &mut Context<'_>,
        kept: &mut Vec<u8>,
        source: &mut impl Source,
        sink: &mut impl Sink,
    ) -> Poll<Result<(), PumpError>> {
        let written = self.poll_write(cx, kept, source, sink)?;
        self.awaits_source = written.is_pending() && self.stall == Stall::Source;
        // Flushing only now sends a head, its body and the body's end in one write.
        if self.pipe.is_none() && sink.poll_flush(cx)?.is_pending() {
            self.stall = Stall::Sink;
            return Poll::Pending;
        }
        written.map(Ok)
    }

    #[inline]
    fn poll_write(
        &mut self,
        cx: &mut Context<'_>,
        kept: &mut Vec<u8>,
        source: &mut impl Source,
        sink: &mut impl Sink,
    ) -> Poll<Result<(), PumpError>> {
        while !self.finished {
            if !self.chain.is_empty() && self.pipe.is_none() {
                ready!(self.poll_filtered(cx, kept, source, sink))?;
                continue;
            }
            self.stall = Stall::Source;
            if self.kept_sent < kept.len() {
                let last = self.source_ended && self.trailers.is_none();
                self.kept_sent +=
                    ready!(self.poll_pass(cx, &kept[self.kept_sent..], last, sink))?.0;
            } else if ready!(self.poll_splice(cx, source, sink))? {
                continue;
            } else if ready!(self.poll_source(cx, source))? {
                let (data, last) = source.data();
                self.check_limit(data)?;
                let (count, ended) = ready!(self.poll_pass(cx, data, last, sink))?;
                self.take(kept, source, count);
                self.source_ended = ended;
            } else {
                sink.finish(self.trailers.as_deref())?;
                self.finished = true;
            }
        }
        Poll::Ready(Ok(()))
    }

    #[inline]
    fn check_limit(&self, data: &[u8]) -> Result<(), BodyError> {
        match self.limit {
            Some(limit) if self.taken + data.len() as u64 > limit => Err(BodyError::TooLarge),
            _ => Ok(()),
        }
    }

    /// Takes what has been passed on from the source, and keeps it if it may.
    #[inline]
    fn take(&mut self, kept: &mut Vec<u8>, source: &mut impl Source, count: usize) {
        self.spent |= kept.len() + count > self.keep_limit;
        if !self.spent {
            buffer::append(kept, &source.data().0[..count]);
            self.kept_sent += count;
        }
        self.consume(source, count);
    }

    #[inline]
    fn consume(&mut self, source: &mut impl Source, count: usize) {
        if let Some(digest) = &mut self.digest {
            digest.update(&source.data().0[..count]);
        }
        source.consume(count);
        self.taken += count as u64;
    }

    /// Moves part of a large body that nothing needs to see. Returns `false` if it cannot.
    #[inline]
    fn poll_splice(
        &mut self,
        cx: &mut Context<'_>,
        source: &mut impl Source,
        sink: &mut impl Sink,
    ) -> Poll<Result<bool, PumpError>> {
        let is_opaque = !self.source_ended
            && self.web_frames.is_none()
            && self.digest.is_none()
            && (self.keep_limit == 0 || self.spent);
        let (true, Some(source), Some(sink)) = (is_opaque, source.h1(), sink.h1()) else {
            return Poll::Ready(Ok(false));
        };
        if self.pipe.is_none() && !(source.can_splice_in() && sink.splice_target().is_some()) {
            return Poll::Ready(Ok(false));
        }
        self.poll_through_pipe(cx, source, sink)
    }

    fn poll_through_pipe(
        &mut self,
        cx: &mut Context<'_>,
        source: &mut H1Stream,
        sink: &mut H1Stream,
    ) -> Poll<Result<bool, PumpError>> {
        if self.pipe.is_none() {
            // The head goes alone. Held back for its body with MSG_MORE, it saves a tenth of a
            // 100 KB answer's CPU under Reno, and costs a quarter more under BBR.
            // Not `awaits_source`: nothing but the end of this flush would wake the task.
            self.stall = Stall::Sink;
            ready!(sink.poll_flush(cx))?;
            self.stall = Stall::Source;
            self.pipe = ready!(source.poll_splice_in(cx, &mut self.patience))
                .inspect_err(|&error| self.source_failed = Some(error))?;
        }
        let (Some(pipe), Some(socket)) = (&mut self.pipe, sink.splice_target()) else {
            return Poll::Ready(Ok(false));
        };
        (self.spent, self.stall) = (true, Stall::Sink);
        while !pipe.is_empty() {
            let count = ready!(socket.poll_splice_out(cx, pipe)).map_err(|_| Closed)? as u64;
            (self.moved, self.taken) = (self.moved + count, self.taken + count);
        }
        self.pipe = None;
        Poll::Ready(Ok(true))
    }

    /// Writes what may pass of `data`. Returns how much that was, and whether it ended the body.
    #[inline]
    fn poll_pass(
        &mut self,
        cx: &mut Context<'_>,
        data: &[u8],
        last: bool,
        sink: &mut impl Sink,
    ) -> Poll<Result<(usize, bool), PumpError>> {
        self.stall = Stall::Sink;
        let count = ready!(sink.poll_room(cx, data.len()))?.min(data.len());
        let ended = last && count == data.len();
        sink.write(&data[..count], ended)?;
        if let Some(frames) = &mut self.web_frames {
            frames.follow(&data[..count]);
        }
        self.moved += count as u64;
        Poll::Ready(Ok((count, ended)))
    }

    #[inline]
    fn poll_source(
        &mut self,
        cx: &mut Context<'_>,
        source: &mut impl Source,
    ) -> Poll<Result<bool, BodyError>> {
        if let Some(error) = self.source_failed {
            return Poll::Ready(Err(error));
        }
        if !self.source_ended {
            let outcome = ready!(source.poll_data(cx)).and_then(|more| {
                if !more {
                    self.trailers = source.take_trailers()?;
                }
                Ok(more)
            });
            self.source_failed = outcome.err();
            self.source_ended = !outcome?;
        }
        Poll::Ready(Ok(!self.source_ended))
    }

    fn skip_data(&mut self, source: &mut impl Source) {
        let count = source.data().0.len();
        self.consume(source, count);
        self.moved += count as u64;
    }
}

#[cfg(test)]
mod tests;
