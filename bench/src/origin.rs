//! The origin behind the proxies: one thread, one read and one write per request.
//!
//! A path that ends in `/N` is answered with N bytes of the pattern. A request body must be the
//! pattern too, and its length comes back in `x-received`.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::mem::{self, MaybeUninit};
use std::net::{Ipv4Addr, SocketAddr};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token, Waker};
use std::os::fd::AsRawFd;

use crate::http::body::Body;
use crate::http::{MAX_HEADERS, malformed, pattern};
use crate::units::MIB;

const LISTENER: Token = Token(usize::MAX);
const STOP: Token = Token(usize::MAX - 1);

/// Dropping it closes the listener and every connection at once, as a crash would.
pub struct Origin {
    pub address: SocketAddr,
    stop: Waker,
    thread: Option<JoinHandle<()>>,
}

/// A loopback listener with a queue deep enough for thousands of connections made at once.
pub fn listen(port: u16) -> io::Result<std::net::TcpListener> {
    let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    // Accepted sockets inherit this.
    socket.set_nodelay(true)?;
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into())?;
    socket.listen(4096)?;
    Ok(socket.into())
}

/// Makes a reader slow: it rests for 2 ms at each MiB that it passes.
pub fn dawdle(offset: u64, length: usize) {
    if offset % MIB + length as u64 >= MIB {
        thread::sleep(Duration::from_millis(2));
    }
}

impl Origin {
    /// Port 0 takes a free one.
    pub fn start(port: u16) -> io::Result<Self> {
        let listener = listen(port)?;
        listener.set_nonblocking(true)?;
        let mut listener = TcpListener::from_std(listener);
        let poll = Poll::new()?;
        (poll.registry()).register(&mut listener, LISTENER, Interest::READABLE)?;
        Ok(Self {
            address: listener.local_addr()?,
            stop: Waker::new(poll.registry(), STOP)?,
            thread: Some(thread::spawn(move || serve(poll, &listener))),
        })
    }
}

impl Drop for Origin {
    fn drop(&mut self) {
        if let (Ok(()), Some(thread)) = (self.stop.wake(), self.thread.take()) {
            let _ = thread.join();
        }
    }
}

fn serve(mut poll: Poll, listener: &TcpListener) {
    let mut by_descriptor: Vec<Option<Connection>> = Vec::new();
    let mut events = Events::with_capacity(1024);
    let mut buffer = vec![0; 256 * 1024];
    loop {
        // epoll_wait on a valid descriptor fails only when a signal interrupts it.
        if poll.poll(&mut events, None).is_err() {
            continue;
        }
        for event in &events {
            match event.token() {
                STOP => return,
                LISTENER => {
                    while let Ok((mut stream, _)) = listener.accept() {
                        let index = stream.as_raw_fd() as usize;
                        let both = Interest::READABLE | Interest::WRITABLE;
                        if (poll.registry().register(&mut stream, Token(index), both)).is_ok() {
                            by_descriptor.resize_with(by_descriptor.len().max(index + 1), || None);
                            by_descriptor[index] = Some(Connection::new(stream));
                        }
                    }
                }
                Token(index) => {
                    by_descriptor[index].take_if(|connection| {
                        let outcome = connection.advance(&mut buffer, event.is_readable());
                        let failed = outcome.is_err_and(|e| e.kind() != ErrorKind::WouldBlock);
                        failed || event.is_read_closed()
                    });
                }
            }
        }
    }
}

struct Connection {
    stream: TcpStream,
    partial_head: Vec<u8>,
    request: Option<Request>,
    unsent_head: Vec<u8>,
    unsent_body: std::ops::Range<u64>,
}

struct Request {
    wanted: Option<u64>,
    body: Body,
    received: pattern::Check,
}

impl Connection {
    fn new(stream: TcpStream) -> Self {
        Self {
            stream,
            partial_head: Vec::new(),
            request: None,
            unsent_head: Vec::new(),
            unsent_body: 0..0,
        }
    }

    fn advance(&mut self, buffer: &mut [u8], mut readable: bool) -> io::Result<()> {
        self.write()?;
        while readable {
            let count = self.stream.read(buffer)?;
            // A short read has emptied the socket, and the next byte will raise a new event.
            readable = count == buffer.len();
            self.take_in(&buffer[..count])?;
            self.write()?;
        }
        Ok(())
    }

    fn take_in(&mut self, input: &[u8]) -> io::Result<()> {
        let mut joined = mem::take(&mut self.partial_head);
        let mut input = if joined.is_empty() {
            input
        } else {
            joined.extend_from_slice(input);
            &joined
        };
        if self.request.is_none() {
            self.request = Request::parse(&mut input)?;
        }
        let Some(Request { body, received, .. }) = &mut self.request else {
            self.partial_head = input.to_vec();
            return Ok(());
        };
        body.consume(&mut input, |data| {
            dawdle(received.length, data.len());
            received.feed(data);
        })?;
        if !input.is_empty() {
            return Err(malformed("a proxy pipelined its requests"));
        }
        match self.request.take_if(|request| request.body == Body::DONE) {
            Some(request) => self.prepare_answer(&request),
            None => Ok(()),
        }
    }

    fn prepare_answer(&mut self, request: &Request) -> io::Result<()> {
        let (status, length) = match request.wanted {
            Some(length) if !request.received.corrupt => ("200 OK", length),
            _ => ("400 Bad Request", 0),
        };
        self.unsent_body = 0..length;
        write!(
            self.unsent_head,
            "HTTP/1.1 {status}\r\ncontent-type: application/octet-stream\r\n\
             x-received: {}\r\ncontent-length: {length}\r\n\r\n",
            request.received.length
        )
    }

    fn write(&mut self) -> io::Result<()> {
        while !self.unsent_head.is_empty() || !self.unsent_body.is_empty() {
            let body = pattern::slice(self.unsent_body.start, self.unsent_body.end);
            let parts = [IoSlice::new(&self.unsent_head), IoSlice::new(body)];
            let count = self.stream.write_vectored(&parts)?;
            let of_head = count.min(self.unsent_head.len());
            self.unsent_head.drain(..of_head);
            self.unsent_body.start += (count - of_head) as u64;
        }
        Ok(())
    }
}

impl Request {
    /// Takes the head off the front of `input`, if it is whole.
    fn parse(input: &mut &[u8]) -> io::Result<Option<Self>> {
        let mut headers = [const { MaybeUninit::uninit() }; MAX_HEADERS];
        let mut head = httparse::Request::new(&mut []);
        let parsed = head.parse_with_uninit_headers(input, &mut headers);
        let httparse::Status::Complete(length) = parsed.map_err(malformed)? else {
            return Ok(None);
        };
        *input = &input[length..];
        Ok(Some(Self {
            wanted: (head.path).and_then(|path| path.rsplit('/').next()?.parse().ok()),
            body: Body::declared(head.headers)?.unwrap_or(Body::DONE),
            received: pattern::Check::default(),
        }))
    }
}
