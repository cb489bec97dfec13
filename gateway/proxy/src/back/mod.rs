//! The origin's side of an exchange: balancing, pools, and one request on HTTP/1 or HTTP/2.

mod balance;
mod connect;
mod h1;
mod h2;
mod line;
mod loss;
mod pool;

use std::sync::Arc;
use std::task::{Context, Poll};

use gateway_policy::{ErrorCode, NodeError};
use gateway_wire::{Fields, Forwarding, HeadLimits, Names, RequestHead, ResponseHead};

use self::h2::H2Request;
pub(crate) use balance::Group;
pub(crate) use connect::connect;
use h1::H1Connection;
use loss::PacketLoss;
use pool::Lease;
pub(crate) use pool::{Needs, Pools};

use crate::body::{BodyError, Closed, H1Stream, Sink, Source, Stream, Trailers};
use crate::worker::Worker;
use crate::{Endpoint, RouteStats};

/// Why a request got no response head, and whether another try is safe.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Failure {
    pub error: NodeError,
    pub retry: Retry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Retry {
    Never,
    /// A pooled connection died without a word: the origin may or may not have acted.
    IfIdempotent,
    /// The origin has said that it did not act.
    Always,
}

impl Failure {
    pub fn new(code: ErrorCode, detail: &'static str) -> Self {
        Self {
            error: NodeError { code, detail },
            retry: Retry::Never,
        }
    }

    fn connection(detail: &'static str, retry: Retry) -> Self {
        Self {
            retry,
            ..Self::new(ErrorCode::UpstreamConnection, detail)
        }
    }
}

#[derive(Default)]
enum Link {
    #[default]
    None,
    H1(Box<H1Connection>),
    H2(Box<H2Request>),
}

/// How far the request has gone out.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Upload {
    #[default]
    Stopped,
    Running,
    Done,
}

/// One request's hold on an origin, or none. Dropping it closes what it holds.
#[derive(Default)]
pub(crate) struct Back {
    pub upload: Upload,
    loss: Option<Box<PacketLoss>>,
    link: Link,
    lease: Option<Lease>,
}

impl Back {
    fn new(lease: Lease, link: Link) -> Self {
        Self {
            upload: Upload::Stopped,
            loss: None,
            link,
            lease: Some(lease),
        }
    }

    pub fn endpoint(&self) -> Option<&Arc<Endpoint>> {
        self.lease.as_ref().map(|lease| &lease.endpoint)
    }

    #[inline]
    pub fn send_head(
        &mut self,
        request: &RequestHead,
        forwarding: Forwarding<'_>,
    ) -> Result<(), Failure> {
        let Some(lease) = &self.lease else {
            return Ok(());
        };
        let forwarding = Forwarding {
            target_authority: lease.endpoint.authority.as_bytes(),
            ..forwarding
        };
        match &mut self.link {
            Link::None => {}
            Link::H1(connection) => connection.send_head(request, &forwarding),
            Link::H2(stream) => {
                stream.send_head(request, &forwarding, lease.endpoint.tls.is_some())?
            }
        }
        self.upload = Upload::Running;
        Ok(())
    }

    /// Reads the next response head, which may be an interim one.
    #[inline]
    pub fn poll_head(
        &mut self,
        cx: &mut Context<'_>,
        limits: HeadLimits,
        names: &Names,
        request: &RequestHead,
        response: &mut ResponseHead,
    ) -> Poll<Result<(), Failure>> {
        match &mut self.link {
            Link::None => Poll::Ready(Err(Failure::connection(
                "there is no connection",
                Retry::Never,
            ))),
            Link::H1(connection) => connection.poll_head(cx, limits, names, request, response),
            Link::H2(stream) => stream.poll_head(cx, limits, names, response),
        }
    }

    /// Ends the hold. A connection whose request and response are both whole goes back to its pool.
    #[inline]
    pub fn release(&mut self) {
        if self.lease.is_none() {
            return;
        }
        let Self {
            upload,
            loss,
            link,
            lease,
        } = std::mem::take(self);
        let unfiltered = loss.is_none_or(|mut loss| loss.disarm());
        if let (Link::H1(connection), Some(lease), Upload::Done, true) =
            (link, lease, upload, unfiltered)
        {
            lease.put_back(connection);
        }
    }

    /// After a timeout: a shared connection may be dead without a sign, so it takes no new stream.
    pub fn distrust(&self) {
        if let Link::H2(stream) = &self.link {
            stream.connection.retire();
        }
    }

    /// Drops a share of the packets from the origin, until the hold ends.
    pub fn lose_packets(
        &mut self,
        worker: &'static Worker,
        route: &Arc<RouteStats>,
        per_million: u32,
    ) {
        let socket = match &self.link {
            Link::None => return,
            Link::H1(connection) => connection.stream.transport.socket().handle(),
            Link::H2(stream) => &stream.connection.socket,
        };
        self.loss = PacketLoss::arm(worker, route, socket, per_million);
    }

    pub fn is_losing_packets(&self) -> bool {
        self.loss.is_some()
    }

    pub fn stop_losing_packets(&mut self) {
        if self.loss.as_mut().is_some_and(|loss| loss.disarm()) {
            self.loss = None;
        }
    }
}

macro_rules! on_stream {
    ($link:expr, $stream:ident => $call:expr, else $absent:expr) => {
        match $link {
            Link::None => $absent,
            Link::H1($stream) => $call,
            Link::H2($stream) => $call,
        }
    };
}

impl Stream for Back {
    #[inline]
    fn h1(&mut self) -> Option<&mut H1Stream> {
        on_stream!(&mut self.link, link => link.stream.h1(), else None)
    }
}

impl Source for Back {
    #[inline]
    fn poll_data(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, BodyError>> {
        on_stream!(&mut self.link, link => link.stream.poll_data(cx), else Poll::Ready(Err(BodyError::Cut)))
    }

    #[inline]
    fn data(&self) -> (&[u8], bool) {
        on_stream!(&self.link, link => link.stream.data(), else (&[], false))
    }

    #[inline]
    fn consume(&mut self, count: usize) {
        on_stream!(&mut self.link, link => link.stream.consume(count), else ());
    }

    #[inline]
    fn take_trailers(&mut self) -> Result<Trailers, BodyError> {
        on_stream!(&mut self.link, link => link.stream.take_trailers(), else Ok(None))
    }
}

impl Sink for Back {
    #[inline]
    fn poll_room(&mut self, cx: &mut Context<'_>, wanted: usize) -> Poll<Result<usize, Closed>> {
        on_stream!(&mut self.link, link => link.stream.poll_room(cx, wanted), else Poll::Ready(Err(Closed)))
    }

    #[inline]
    fn write(&mut self, data: &[u8], last: bool) -> Result<(), Closed> {
        on_stream!(&mut self.link, link => link.stream.write(data, last), else Err(Closed))
    }

    #[inline]
    fn finish(&mut self, trailers: Option<&Fields>) -> Result<(), Closed> {
        on_stream!(&mut self.link, link => link.stream.finish(trailers), else Err(Closed))
    }

    #[inline]
    fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Closed>> {
        on_stream!(&mut self.link, link => link.stream.poll_flush(cx), else Poll::Ready(Err(Closed)))
    }
}
