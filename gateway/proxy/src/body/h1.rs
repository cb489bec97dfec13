use std::task::{Context, Poll, ready};
use std::time::Duration;

use gateway_wire::{BodyDecoder, Fields, Framing, Next, write_chunk, write_last_chunk};

use super::{BodyError, Closed, Sink, Source, Stream, Trailers};
use crate::net::{Countdown, Haste, Pipe, Socket, Transport};

/// Room for a chunk's size line and line end.
const CHUNK_OVERHEAD: usize = 32;
/// Below this a copy costs less than the extra system calls of a splice.
const SPLICE_BYTES: u64 = 16 * 1024;
/// Waking for each packet of a fast body costs more than moving it. So once a splice has taken
/// `FAST_BYTES`, the next waits for `BATCH_BYTES`, the body's end or `BATCH_PATIENCE`. That saves
/// a fifth of the CPU of a 1 MiB answer.
const FAST_BYTES: u64 = 16 * 1024;
const BATCH_BYTES: u64 = 512 * 1024;
const BATCH_PATIENCE: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Encoding {
    Plain,
    Chunked,
    /// A tunnel passes the end of its input on as a half-close.
    Tunnel,
    TunnelEnding,
}

/// An HTTP/1 connection, with the body that it is reading and the one that it is writing.
pub struct H1Stream {
    pub transport: Transport,
    /// The chunks of the body that it reads are given as data, with their framing.
    pub keeps_chunks: bool,
    decoder: BodyDecoder,
    available: u32,
    encoding: Encoding,
    is_tunnel: bool,
    /// The smallest read of a stream of unknown length.
    pub least_read: u16,
}

impl H1Stream {
    pub fn new(transport: Transport) -> Self {
        Self {
            transport,
            keeps_chunks: false,
            decoder: BodyDecoder::default(),
            available: 0,
            encoding: Encoding::Plain,
            is_tunnel: false,
            least_read: 0,
        }
    }

    pub fn start_reading(&mut self, framing: Framing) {
        (self.decoder, self.keeps_chunks) = (BodyDecoder::new(framing), false);
    }

    pub fn start_writing(&mut self, framing: Framing) {
        self.encoding = if framing == Framing::Chunked {
            Encoding::Chunked
        } else {
            Encoding::Plain
        };
    }

    /// An origin's chunks are read leniently, since they are framed anew for the client.
    pub fn start_reading_answer(&mut self, framing: Framing) {
        (self.decoder, self.keeps_chunks) = (BodyDecoder::lenient(framing), false);
    }

    /// From now on, all that this side sends goes to `sink` as it is.
    pub fn start_tunnel_to(&mut self, sink: &mut Self) {
        self.start_reading(Framing::UntilClose);
        (self.is_tunnel, sink.encoding) = (true, Encoding::Tunnel);
    }

    /// Whether what it reads is one way of a tunnel.
    pub fn is_tunnel(&self) -> bool {
        self.is_tunnel
    }

    /// A tunnel's peers have framing of their own, so any close of one is passed on as a close.
    fn ends_cleanly(&self) -> bool {
        self.is_tunnel || !self.transport.may_be_truncated()
    }

    pub fn is_read(&self) -> bool {
        self.decoder.is_done()
    }

    /// Whether much is still to come, and all of that is in the kernel. A counted body says so;
    /// a tunnel is taken to go on as it has.
    #[inline]
    pub fn can_splice_in(&mut self) -> bool {
        let has_much = match self.unread_length() {
            Some(length) => length >= SPLICE_BYTES,
            None => self.is_tunnel && self.transport.last_took(SPLICE_BYTES),
        };
        has_much
            && self.transport.input().is_empty()
            && self
                .transport
                .plain_socket()
                .is_some_and(|socket| socket.can_splice())
    }

    /// A pipe with the next part of the body, or `None` if that must be copied after all.
    pub fn poll_splice_in(
        &mut self,
        cx: &mut Context<'_>,
        patience: &mut Option<Countdown>,
    ) -> Poll<Result<Option<Pipe>, BodyError>> {
        // A tunnel never waits, since no one knows where its replies end.
        match (&patience, self.decoder.remaining()) {
            (None, Some(left)) if self.transport.last_took(FAST_BYTES) => {
                self.transport.await_batch(left.min(BATCH_BYTES) as u32);
                *patience = Some(Countdown::start(cx, BATCH_PATIENCE));
            }
            (Some(countdown), _) if !countdown.has_run_out() => {}
            _ => self.transport.await_any(),
        }
        let limit = self.decoder.remaining().unwrap_or(u64::MAX);
        let Some(socket) = self.transport.plain_socket() else {
            return Poll::Ready(Ok(None));
        };
        let filled = ready!(socket.poll_splice_in(cx, limit)).map_err(|_| BodyError::Cut)?;
        *patience = None;
        Poll::Ready(Ok(filled.map(|(pipe, count)| {
            self.decoder.consume(count);
            if self.decoder.is_done() {
                self.transport.await_any();
            }
            self.transport.note_spliced(count);
            pipe
        })))
    }

    /// The socket, if the outgoing body goes into it as it is.
    pub fn splice_target(&mut self) -> Option<&mut Socket> {
        self.transport
            .plain_socket()
            .filter(|_| matches!(self.encoding, Encoding::Plain | Encoding::Tunnel))
    }

    /// Gives the chunks as they came, and follows them only to find their end. Chunks that cannot
    /// be followed are for their receiver to judge, with all that comes after them.
    #[cold]
    fn poll_chunks(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, BodyError>> {
        while self.available == 0 {
            let Ok((framing, next)) = self.decoder.advance(self.transport.input()) else {
                self.decoder = BodyDecoder::new(Framing::UntilClose);
                continue;
            };
            self.available = framing as u32;
            match next {
                Next::Data(count) => {
                    self.decoder.consume(count);
                    self.available += count as u32;
                }
                _ if framing > 0 => {}
                Next::End => return Poll::Ready(Ok(false)),
                Next::NeedInput => {
                    let size = self.transport.streaming_size();
                    if !matches!(ready!(self.transport.poll_fill(cx, size)), Ok(true)) {
                        return Poll::Ready(Err(BodyError::Cut));
                    }
                }
            }
        }
        Poll::Ready(Ok(true))
    }

    /// Call it before any of a chunked body is read.
    pub fn keep_chunks(&mut self) {
        (self.keeps_chunks, self.available) = (true, 0);
    }

    /// The bytes of the incoming body still unread, if its length is known.
    pub fn unread_length(&self) -> Option<u64> {
        self.decoder.remaining()
    }
}

impl Stream for H1Stream {
    #[inline]
    fn h1(&mut self) -> Option<&mut H1Stream> {
        Some(self)
    }
}

impl Source for H1Stream {
    #[inline]
    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, BodyError>> {
        if self.keeps_chunks {
            return self.poll_chunks(cx);
        }
        loop {
            let (framing, next) = self
                .decoder
                .advance(self.transport.input())
                .map_err(BodyError::Invalid)?;
            if framing > 0 {
                self.transport.consume(framing);
            }
            match next {
                Next::Data(count) => {
                    self.available = count as u32;
                    return Poll::Ready(Ok(true));
                }
                Next::End => return Poll::Ready(Ok(false)),
                Next::NeedInput => {}
            }
            let size = match self.decoder.remaining() {
                Some(remaining) => usize::try_from(remaining).unwrap_or(usize::MAX),
                None => (self.transport.streaming_size()).max(self.least_read.into()),
            };
            match ready!(self.transport.poll_fill(cx, size)) {
                Ok(true) => {}
                Ok(false) if self.ends_cleanly() && self.decoder.close() => {}
                _ => return Poll::Ready(Err(BodyError::Cut)),
            }
        }
    }

    #[inline]
    fn data(&self) -> (&[u8], bool) {
        let last = self.decoder.remaining() == Some(u64::from(self.available));
        (&self.transport.input()[..self.available as usize], last)
    }

    #[inline]
    fn consume(&mut self, count: usize) {
        match self.keeps_chunks {
            true => self.available -= count as u32,
            false => self.decoder.consume(count),
        }
        self.transport.consume(count);
    }

    #[inline]
    fn take_trailers(&mut self) -> Result<Trailers, BodyError> {
        match self.decoder.take_trailers() {
            Err(_) if self.keeps_chunks => Ok(None),
            trailers => trailers.map_err(BodyError::Invalid),
        }
    }
}

impl Sink for H1Stream {
    #[inline]
    fn poll_room(&mut self, cx: &mut Context<'_>, _: usize) -> Poll<Result<usize, Closed>> {
        self.transport
            .poll_room(cx, Haste::WithOthers)
            .map_err(|_| Closed)
    }

    #[inline]
    fn write(&mut self, data: &[u8], _: bool) -> Result<(), Closed> {
        match self.encoding {
            Encoding::Chunked => {
                write_chunk(self.transport.output(data.len() + CHUNK_OVERHEAD), data)
            }
            _ => self.transport.output(data.len()).extend_from_slice(data),
        }
        Ok(())
    }

    #[inline]
    fn finish(&mut self, trailers: Option<&Fields>) -> Result<(), Closed> {
        self.encoding = match self.encoding {
            Encoding::Chunked => {
                write_last_chunk(self.transport.output(CHUNK_OVERHEAD), trailers);
                Encoding::Plain
            }
            Encoding::Tunnel => Encoding::TunnelEnding,
            other => other,
        };
        Ok(())
    }

    #[inline]
    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Closed>> {
        if self.encoding == Encoding::TunnelEnding {
            ready!(self.transport.poll_finish(cx)).map_err(|_| Closed)?;
            self.transport.socket().close_write();
            self.encoding = Encoding::Plain;
        }
        self.transport.poll_flush(cx).map_err(|_| Closed)
    }
}
