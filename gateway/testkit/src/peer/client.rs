use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;

use hyper::client::conn::{http1, http2};
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio_rustls::TlsConnector;

use super::body::Feed;
use super::{Incoming, Outgoing, Protocol, Stream, block_on, described, fields, header_map};
use crate::{Authority, Message};

/// One connection, which is closed when this is dropped.
pub struct Client {
    sender: Sender,
    connection: JoinHandle<hyper::Result<()>>,
    scheme: &'static str,
}

enum Sender {
    Http1(http1::SendRequest<Feed>),
    Http2(http2::SendRequest<Feed>),
}

type Pending = dyn Future<Output = hyper::Result<Response<hyper::body::Incoming>>> + Send;

/// A request on its way. Dropping it resets its stream, or closes its HTTP/1 connection.
pub struct Call(Pin<Box<Pending>>);

impl Client {
    /// HTTP/2 in the clear.
    pub fn h2c(address: SocketAddr) -> Self {
        Self::connect(address, Protocol::Http2, &Authority::default())
    }

    pub fn connect(address: SocketAddr, protocol: Protocol, trusted: &Authority) -> Self {
        block_on(async {
            let socket = TcpStream::connect(address).await.unwrap();
            socket.set_nodelay(true).unwrap();
            let stream: Box<dyn Stream> = if protocol.is_tls() {
                let mut config = trusted.client(None);
                config.alpn_protocols = protocol.alpn();
                let connector = TlsConnector::from(Arc::new(config));
                Box::new(
                    connector
                        .connect("localhost".try_into().unwrap(), socket)
                        .await
                        .unwrap(),
                )
            } else {
                Box::new(socket)
            };
            let (sender, connection) = if protocol.is_http2() {
                let mut builder = http2::Builder::new(TokioExecutor::new());
                // An unread stream must not use up this side's connection window.
                builder
                    .initial_stream_window_size(1 << 16)
                    .initial_connection_window_size(1 << 30);
                let (sender, connection) = builder.handshake(TokioIo::new(stream)).await.unwrap();
                (Sender::Http2(sender), tokio::spawn(connection))
            } else {
                let (sender, connection) = http1::handshake(TokioIo::new(stream)).await.unwrap();
                (Sender::Http1(sender), tokio::spawn(connection))
            };
            let scheme = if protocol.is_tls() { "https" } else { "http" };
            Self {
                sender,
                connection,
                scheme,
            }
        })
    }

    #[track_caller]
    pub fn get(&mut self, target: &str) -> Message {
        self.begin_get(target, &[]).response().unwrap()
    }

    pub fn begin_get(&mut self, target: &str, headers: &[&str]) -> Call {
        self.begin("GET", target, headers, Feed::default())
    }

    pub fn begin_post(&mut self, target: &str, headers: &[&str]) -> (Outgoing, Call) {
        let (upload, feed) = Outgoing::new();
        (upload, self.begin("POST", target, headers, feed))
    }

    fn begin(&mut self, method: &str, target: &str, headers: &[&str], body: Feed) -> Call {
        let (uri, host): (_, &[&str]) = match self.sender {
            Sender::Http1(_) => (target.to_owned(), &["host: localhost"]),
            Sender::Http2(_) => (format!("{}://localhost{target}", self.scheme), &[]),
        };
        let mut request = Request::builder()
            .method(method)
            .uri(uri)
            .body(body)
            .unwrap();
        *request.headers_mut() = header_map(&[host, headers].concat());
        Call(match &mut self.sender {
            Sender::Http1(sender) => {
                // If the connection has closed, the call says so.
                let _ = block_on(sender.ready());
                Box::pin(sender.send_request(request))
            }
            Sender::Http2(sender) => Box::pin(sender.send_request(request)),
        })
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.connection.abort();
    }
}

impl Call {
    pub fn head(self) -> io::Result<Incoming> {
        let (parts, body) = block_on(self.0).map_err(described)?.into_parts();
        let head = Message {
            start_line: format!("{:?} {}", parts.version, parts.status),
            headers: fields(&parts.headers),
            ..Message::default()
        };
        Ok(Incoming { head, body })
    }

    pub fn response(self) -> io::Result<Message> {
        self.head()?.into_message()
    }
}
