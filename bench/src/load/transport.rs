//! A non-blocking connection, plain or under TLS.

use std::io::{self, BufRead, ErrorKind, Write};
use std::os::fd::AsRawFd;

use mio::net::TcpStream;
use nix::sys::socket::{MsgFlags, recv};
use rustls::ClientConnection;

use super::Plan;

pub struct Transport {
    pub socket: TcpStream,
    tls: Option<Box<ClientConnection>>,
}

#[derive(PartialEq)]
pub enum Received {
    /// Everything that the socket held.
    All,
    /// A full buffer, so there may be more.
    Part,
    Closed,
}

impl Transport {
    pub fn connect(plan: &Plan) -> io::Result<Self> {
        let socket = TcpStream::connect(plan.address)?;
        socket.set_nodelay(true)?;
        let tls = plan.tls.as_ref().map(|tls| tls.connect()).transpose()?;
        let tls = tls.map(Box::new);
        Ok(Self { socket, tls })
    }

    pub fn is_handshaking(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.is_handshaking())
    }

    /// Writes as much of `bytes` as the socket takes, and returns how much that was.
    pub fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut sent = 0;
        loop {
            let written = match &mut self.tls {
                Some(tls) => {
                    sent += tls.writer().write(&bytes[sent..])?;
                    if !tls.wants_write() {
                        return Ok(sent);
                    }
                    tls.write_tls(&mut self.socket)
                }
                None if sent == bytes.len() => return Ok(sent),
                None => self.socket.write(&bytes[sent..]).inspect(|n| sent += n),
            };
            match written {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(sent),
                other => other?,
            };
        }
    }

    /// Reads once and gives the plain text to `take`. The next `unwanted` bytes need only be
    /// counted, so `take` may get that many of no meaning.
    pub fn receive(
        &mut self,
        buffer: &mut [u8],
        unwanted: u64,
        mut take: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<Received> {
        // On TCP, MSG_TRUNC drops the bytes instead of copying them.
        let flags = match self.tls {
            None if unwanted >= buffer.len() as u64 => MsgFlags::MSG_TRUNC,
            _ => MsgFlags::empty(),
        };
        let mut input = match recv(self.socket.as_raw_fd(), buffer, flags) {
            Ok(0) => return Ok(Received::Closed),
            Ok(count) => &buffer[..count],
            Err(nix::Error::EAGAIN) => return Ok(Received::All),
            Err(error) => return Err(error.into()),
        };
        let filled = input.len() == buffer.len();
        match &mut self.tls {
            None => take(input)?,
            Some(tls) => {
                while !input.is_empty() && tls.read_tls(&mut input)? > 0 {
                    tls.process_new_packets().map_err(io::Error::other)?;
                    let mut reader = tls.reader();
                    while let Ok(text @ [_, ..]) = reader.fill_buf() {
                        let length = text.len();
                        take(text)?;
                        reader.consume(length);
                    }
                }
            }
        }
        Ok(if filled {
            Received::Part
        } else {
            Received::All
        })
    }
}
