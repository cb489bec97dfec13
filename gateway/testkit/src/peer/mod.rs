//! A client and an origin that speak every protocol, built on hyper behind a blocking interface.

mod body;
mod client;
mod service;

use std::fmt::Debug;
use std::sync::LazyLock;
use std::{future, io, thread};

pub use body::{Incoming, Outgoing};
pub use client::{Call, Client};
use hyper::HeaderMap;
use hyper::header::HeaderName;
pub use service::{Responder, Service, ServiceOptions};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::runtime::{Builder, Handle};

use crate::PATIENCE;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Protocol {
    Http1,
    #[default]
    Http2,
    Http1Tls,
    Http2Tls,
}

impl Protocol {
    pub const ALL: [Self; 4] = [Self::Http1, Self::Http2, Self::Http1Tls, Self::Http2Tls];

    pub fn is_http2(self) -> bool {
        matches!(self, Self::Http2 | Self::Http2Tls)
    }

    pub fn is_tls(self) -> bool {
        matches!(self, Self::Http1Tls | Self::Http2Tls)
    }

    fn alpn(self) -> Vec<Vec<u8>> {
        vec![if self.is_http2() { "h2" } else { "http/1.1" }.into()]
    }
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

/// One background thread drives the connections of every test.
static RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
    let runtime = Builder::new_current_thread().enable_all().build().unwrap();
    let handle = runtime.handle().clone();
    thread::spawn(move || runtime.block_on(future::pending::<()>()));
    handle
});

#[track_caller]
fn block_on<T>(work: impl Future<Output = T>) -> T {
    RUNTIME
        .block_on(async { tokio::time::timeout(PATIENCE, work).await })
        .expect("the peer is silent")
}

/// The debug form is the one that names an HTTP/2 error code.
fn described(error: impl Debug) -> io::Error {
    io::Error::other(format!("{error:?}"))
}

/// From lines such as `x-tenant: acme`.
fn header_map(lines: &[&str]) -> HeaderMap {
    let field = |line: &&str| {
        let (name, value) = line.split_once(": ").unwrap();
        (name.parse::<HeaderName>().unwrap(), value.parse().unwrap())
    };
    lines.iter().map(field).collect()
}

fn fields(map: &HeaderMap) -> Vec<(String, String)> {
    map.iter()
        .map(|(name, value)| {
            (
                name.to_string(),
                String::from_utf8_lossy(value.as_bytes()).into(),
            )
        })
        .collect()
}
