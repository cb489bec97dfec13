use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::{io, thread};

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::ServerConfig;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinHandle;
use tokio_rustls::TlsAcceptor;

use super::body::Feed;
use super::{Incoming, Outgoing, Protocol, RUNTIME, Stream, block_on, fields, header_map};
use crate::{Message, Node, upstream};

type Script = dyn Fn(Incoming, Responder) -> io::Result<()> + Send + Sync;

/// The default is HTTP/2 in the clear, with no limit on streams.
#[derive(Default)]
pub struct ServiceOptions {
    pub protocol: Protocol,
    /// Used by the protocols that have TLS.
    pub tls: Option<ServerConfig>,
    pub max_streams: Option<u32>,
}

/// An origin of any protocol, which runs its script in a thread for each request.
pub struct Service {
    pub port: u16,
    shared: Arc<Shared>,
    acceptor: JoinHandle<()>,
}

struct Shared {
    options: ServiceOptions,
    script: Box<Script>,
    requests: Mutex<Vec<Message>>,
    connections: AtomicUsize,
    running: AtomicUsize,
    going_away: Notify,
}

/// Dropping it unused resets the stream, or closes the HTTP/1 connection.
pub struct Responder(oneshot::Sender<Response<Feed>>);

impl Responder {
    pub fn head(self, status: u16, headers: &[&str]) -> Outgoing {
        let (body, feed) = Outgoing::new();
        let mut response = Response::builder().status(status).body(feed).unwrap();
        *response.headers_mut() = header_map(headers);
        // If the client has left, the body's first write says so.
        let _ = self.0.send(response);
        body
    }

    pub fn reply(self, status: u16, body: impl Into<Vec<u8>>) -> io::Result<()> {
        let body = body.into();
        let outgoing = self.head(status, &[&format!("content-length: {}", body.len())]);
        outgoing.send(body)?;
        outgoing.finish(&[])
    }
}

impl Service {
    pub fn start(
        mut options: ServiceOptions,
        script: impl Fn(Incoming, Responder) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        if let Some(tls) = &mut options.tls {
            tls.alpn_protocols = options.protocol.alpn();
        }
        let shared = Arc::new(Shared {
            options,
            script: Box::new(script),
            requests: Mutex::default(),
            connections: AtomicUsize::new(0),
            running: AtomicUsize::new(0),
            going_away: Notify::new(),
        });
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        Self {
            port: listener.local_addr().unwrap().port(),
            shared: shared.clone(),
            acceptor: RUNTIME.spawn(async move {
                while let Ok((socket, _)) = listener.accept().await {
                    shared.connections.fetch_add(1, SeqCst);
                    tokio::spawn(shared.clone().serve(socket));
                }
            }),
        }
    }

    /// An `upstream` node for it. Under TLS that trusts `ca.pem`, and leaves the version to ALPN.
    pub fn node(&self) -> Node {
        upstream(&[self.port]).with(match self.shared.options.protocol {
            Protocol::Http1 => "",
            Protocol::Http2 => "protocol: http2",
            Protocol::Http1Tls | Protocol::Http2Tls => "tls: true, ca_cert_path: ca.pem",
        })
    }

    /// The heads that have arrived, oldest first. The target in each is a path and query.
    pub fn requests(&self) -> Vec<Message> {
        self.shared.requests.lock().unwrap().clone()
    }

    /// How many it has accepted in all.
    pub fn connections(&self) -> usize {
        self.shared.connections.load(SeqCst)
    }

    /// How many scripts have not returned yet.
    pub fn running(&self) -> usize {
        self.shared.running.load(SeqCst)
    }

    /// Sends GOAWAY on the HTTP/2 connections now open, and lets their streams finish.
    pub fn go_away(&self) {
        self.shared.going_away.notify_waiters();
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.acceptor.abort();
    }
}

impl Shared {
    async fn serve(self: Arc<Self>, socket: TcpStream) -> Option<()> {
        socket.set_nodelay(true).ok()?;
        let ServiceOptions {
            protocol,
            tls,
            max_streams,
        } = &self.options;
        let stream: Box<dyn Stream> = match tls.clone().filter(|_| protocol.is_tls()) {
            Some(tls) => Box::new(TlsAcceptor::from(Arc::new(tls)).accept(socket).await.ok()?),
            None => Box::new(socket),
        };
        let (io, service) = (
            TokioIo::new(stream),
            service_fn(|request| self.clone().answer(request)),
        );
        if !protocol.is_http2() {
            return http1::Builder::new()
                .serve_connection(io, service)
                .await
                .ok();
        }
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.max_concurrent_streams(*max_streams);
        builder
            .initial_stream_window_size(1 << 16)
            .initial_connection_window_size(1 << 30);
        let mut connection = std::pin::pin!(builder.serve_connection(io, service));
        tokio::select! {
            ended = &mut connection => return ended.ok(),
            () = self.going_away.notified() => connection.as_mut().graceful_shutdown(),
        }
        connection.await.ok()
    }

    fn answer(
        self: Arc<Self>,
        request: Request<hyper::body::Incoming>,
    ) -> oneshot::Receiver<Response<Feed>> {
        let (parts, body) = request.into_parts();
        let target = parts.uri.path_and_query().unwrap();
        let head = Message {
            start_line: format!("{} {target} {:?}", parts.method, parts.version),
            headers: fields(&parts.headers),
            ..Message::default()
        };
        self.running.fetch_add(1, SeqCst);
        self.requests.lock().unwrap().push(head.clone());
        let (responder, response) = oneshot::channel();
        thread::spawn(move || {
            // An error only says that the peer has left.
            let _ = (self.script)(Incoming { head, body }, Responder(responder));
            self.running.fetch_sub(1, SeqCst);
        });
        response
    }
}
