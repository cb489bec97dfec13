//! An HTTP/2 connection to an origin, shared by many requests.

use std::cell::Cell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::Bytes;
use gateway_policy::ErrorCode;
use gateway_wire::{Forwarding, Framing, HeadLimits, Names, RequestHead, ResponseHead};
use h2::Reason;
use h2::client::{Connection, ResponseFuture, SendRequest};
use http::HeaderMap;

use super::pool::Descriptor;
use super::{Failure, Retry};
use crate::body::{H2Stream, append_field, read_fields};
use crate::net::{self, SharedTransport, SocketHandle, Timer, Transport};

/// Streams on one connection, unless the origin allows fewer.
const MAX_STREAMS: u32 = 1024;
/// The most that is buffered of a response that its client does not read.
const STREAM_WINDOW: u32 = 256 * 1024;
/// How often the connection's task looks whether anyone still holds the connection.
const ORPHAN_CHECK: Duration = Duration::from_secs(5);

pub struct H2Connection {
    pub generation: u32,
    pub socket: SocketHandle,
    sender: SendRequest<Bytes>,
    streams: Cell<usize>,
    idle_sweeps: Cell<u8>,
    retired: Cell<bool>,
}

impl H2Connection {
    /// Returns once the origin has said how many streams it takes.
    pub async fn open(
        transport: Transport,
        descriptor: Descriptor,
        generation: u32,
        limits: HeadLimits,
    ) -> io::Result<Rc<Self>> {
        let socket = transport.socket().handle().clone();
        let io = SharedTransport::new(transport);
        let (sender, mut connection) = h2::client::Builder::new()
            .initial_max_send_streams(0)
            .initial_window_size(STREAM_WINDOW)
            // With room for every stream's window, an unread stream never blocks its neighbours.
            .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS)
            .max_header_list_size(u32::try_from(limits.bytes).unwrap_or(u32::MAX))
            .max_concurrent_reset_streams(MAX_STREAMS as usize)
            .enable_push(false)
            .handshake(io.clone())
            .await
            .map_err(io::Error::other)?;
        poll_fn(
            |cx| match io.drive(cx, |cx| Pin::new(&mut connection).poll(cx))? {
                Poll::Ready(ended) => {
                    Poll::Ready(Err(ended.map_or_else(io::Error::other, |()| {
                        io::ErrorKind::UnexpectedEof.into()
                    })))
                }
                Poll::Pending if sender.current_max_send_streams() > 0 => Poll::Ready(Ok(())),
                Poll::Pending => Poll::Pending,
            },
        )
        .await?;
        let shared = Rc::new(Self {
            generation,
            socket,
            sender,
            streams: Cell::new(0),
            idle_sweeps: Cell::new(0),
            retired: Cell::new(false),
        });
        net::spawn(run(io, connection, Rc::downgrade(&shared), descriptor));
        Ok(shared)
    }

    pub fn has_room(&self) -> bool {
        self.streams.get()
            < self
                .sender
                .current_max_send_streams()
                .min(MAX_STREAMS as usize)
            && !self.is_retired()
    }

    pub fn is_unused(&self) -> bool {
        self.streams.get() == 0
    }

    /// Whether it takes no new stream: it failed, or the origin sent GOAWAY.
    pub fn is_retired(&self) -> bool {
        self.retired.get()
            || matches!(
                self.sender
                    .clone()
                    .poll_ready(&mut Context::from_waker(Waker::noop())),
                Poll::Ready(Err(_))
            )
    }

    pub fn retire(&self) {
        self.retired.set(true);
    }

    /// Returns for how many sweeps it has been unused.
    pub fn count_sweep(&self) -> u8 {
        self.idle_sweeps.set(if self.is_unused() {
            self.idle_sweeps.get() + 1
        } else {
            0
        });
        self.idle_sweeps.get()
    }
}

async fn run(
    io: SharedTransport,
    mut connection: Connection<SharedTransport>,
    users: Weak<H2Connection>,
    _descriptor: Descriptor,
) {
    let mut timer = Timer::default();
    // h2 says goodbye once its last handle is dropped, but would wait for ever on a frozen origin.
    while users.strong_count() > 0 {
        let check = net::after(ORPHAN_CHECK);
        let ended = poll_fn(
            |cx| match io.drive(cx, |cx| Pin::new(&mut connection).poll(cx)) {
                Poll::Ready(_) => Poll::Ready(true),
                Poll::Pending => timer.poll_until(cx, check).map(|()| false),
            },
        );
        if ended.await {
            break;
        }
    }
    if let Some(shared) = users.upgrade() {
        shared.retire();
    }
}

pub struct H2Request {
    pub stream: H2Stream,
    response: Option<ResponseFuture>,
    pub connection: Rc<H2Connection>,
    reused: bool,
}

impl H2Request {
    pub fn new(connection: Rc<H2Connection>, reused: bool) -> Box<Self> {
        connection.streams.set(connection.streams.get() + 1);
        connection.idle_sweeps.set(0);
        Box::new(Self {
            stream: H2Stream::default(),
            response: None,
            connection,
            reused,
        })
    }

    pub fn send_head(
        &mut self,
        request: &RequestHead,
        forwarding: &Forwarding<'_>,
        tls: bool,
    ) -> Result<(), Failure> {
        let unfit = |_| {
            Failure::new(
                ErrorCode::UpstreamRequestBuild,
                "the request cannot be written in HTTP/2",
            )
        };
        let head = build_request(request, forwarding, tls).map_err(unfit)?;
        let ended = request.framing.is_empty();
        let (response, sender) = self
            .connection
            .sender
            .clone()
            .send_request(head, ended)
            .map_err(|_| {
                self.connection.retire();
                Failure::connection("the upstream takes no new stream", Retry::Always)
            })?;
        self.response = Some(response);
        self.stream.start_writing(sender, ended);
        Ok(())
    }

    pub fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
        limits: HeadLimits,
        names: &Names,
        head: &mut ResponseHead,
    ) -> Poll<Result<(), Failure>> {
        let invalid = |detail| Failure::connection(detail, Retry::Never);
        let pending = self
            .response
            .as_mut()
            .ok_or(invalid("no request was sent"))?;
        let received = match ready!(pending.poll_informational(cx)) {
            Some(interim) => interim.map(|interim| interim.map(|()| None)),
            None => ready!(Pin::new(pending).poll(cx)).map(|response| response.map(Some)),
        };
        let (parts, body) = received.map_err(|error| self.failure(&error))?.into_parts();
        if parts.headers.len() > limits.fields || parts.status == 101 {
            return Poll::Ready(Err(invalid(
                "the upstream's response head is invalid, or past limits.max_headers",
            )));
        }
        head.clear();
        head.status = parts.status.as_u16();
        read_fields(&parts.headers, names, &mut head.fields);
        if let Some(body) = body {
            head.framing = self
                .stream
                .start_reading(body, &head.fields, &parts.headers)
                .map_err(|error| invalid(error.cause()))?;
        }
        Poll::Ready(Ok(()))
    }

    fn failure(&self, error: &h2::Error) -> Failure {
        match error.reason() {
            Some(Reason::REFUSED_STREAM) if error.is_remote() => {
                Failure::connection("the upstream refused the stream", Retry::Always)
            }
            // Only the streams past a GOAWAY's last id fail with it (RFC 9113 section 8.7).
            Some(Reason::NO_ERROR) if error.is_remote() && error.is_go_away() => {
                Failure::connection("the upstream is going away", Retry::Always)
            }
            _ if error.is_reset() => {
                Failure::connection("the upstream reset the stream", Retry::Never)
            }
            _ => Failure::connection(
                "the upstream's connection failed before an answer",
                if self.reused {
                    Retry::IfIdempotent
                } else {
                    Retry::Never
                },
            ),
        }
    }
}

impl Drop for H2Request {
    fn drop(&mut self) {
        self.connection
            .streams
            .set(self.connection.streams.get() - 1);
    }
}

fn build_request(
    request: &RequestHead,
    forwarding: &Forwarding<'_>,
    tls: bool,
) -> http::Result<http::Request<()>> {
    let target = match request.query() {
        Some(query) => [request.path(), b"?", query].concat(),
        None => request.path().to_vec(),
    };
    let uri = http::Uri::builder()
        .scheme(if tls {
            http::uri::Scheme::HTTPS
        } else {
            http::uri::Scheme::HTTP
        })
        .authority(request.forwarded_authority(forwarding))
        .path_and_query(target)
        .build()?;
    let mut head = http::Request::builder()
        .method(request.method())
        .uri(uri)
        .version(http::Version::HTTP_2)
        .body(())?;
    let mut headers = HeaderMap::try_with_capacity(request.fields.len() + 4)?;
    request.for_each_forwarded(forwarding, |name, pieces| match pieces {
        [value] => append_field(&mut headers, name, value),
        pieces => append_field(&mut headers, name, &pieces.concat()),
    });
    if let Framing::Length(length) = request.framing {
        headers.try_insert(http::header::CONTENT_LENGTH, length.into())?;
    }
    *head.headers_mut() = headers;
    Ok(head)
}
