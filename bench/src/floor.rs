//! The floor: a relay that parses heads and does nothing else, straight on a ring with every saving
//! that the kernel offers. What it spends, no gateway can avoid.

use std::io;
use std::mem::MaybeUninit;
use std::net::{SocketAddr, TcpStream};
use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::{Context, bail};
use gateway_proxy::ProvidedBuffers;
use io_uring::squeue::{Entry, Flags};
use io_uring::types::{Fd, Fixed, Timespec};
use io_uring::{IoUring, cqueue, opcode};

use crate::http::response::Reader;
use crate::http::{MAX_HEADERS, has_connection_option, malformed};
use crate::{origin, units};

/// Registered descriptors. Clients take them from the bottom, and origins from the top.
const SLOTS: u32 = 14_000;

// An operation's `user_data` is its slot, times four, plus one of these.
const ACCEPTED: u64 = 0;
const RECEIVED: u64 = 1;
const HELD: u64 = 2;
/// Only failures are reported.
const OTHER: u64 = 3;

#[derive(clap::Args)]
pub struct Options {
    #[arg(long)]
    port: u16,
    /// Where requests are relayed to
    #[arg(long)]
    origin: SocketAddr,
    /// Answer every request with 503 and this body instead
    #[arg(long)]
    abort: Option<String>,
    /// Hold every request for this long first
    #[arg(long, value_parser = units::duration)]
    delay: Option<Duration>,
}

#[derive(Default)]
struct Connection {
    /// The message that is arriving, and then the one that is being sent on.
    bytes: Vec<u8>,
    is_whole: bool,
    closes: bool,
    /// A client that leaves keeps its slot until its answer is ready, so that no other gets that.
    awaits_answer: bool,
    has_left: bool,
    /// For a connection to the origin: the client whose answer it reads.
    serves: Option<(u32, Box<Reader>)>,
}

struct Floor {
    ring: IoUring,
    origin: SocketAddr,
    abort: Option<&'static [u8]>,
    delay: Option<&'static Timespec>,
    connections: Vec<Connection>,
    pool: Vec<u32>,
    lowest_origin: u32,
}

/// Whether this kernel, and whatever confines this process, allow the floor's ring.
pub fn check_support() -> io::Result<()> {
    ring().map(drop)
}

fn ring() -> io::Result<IoUring> {
    (IoUring::builder().setup_single_issuer())
        .setup_defer_taskrun()
        .build(4096)
}

pub fn run(options: Options) -> anyhow::Result<()> {
    let ring = ring().context("cannot set up io_uring")?;
    ring.submitter().register_files_sparse(SLOTS)?;
    let mut buffers = ProvidedBuffers::register(&ring)?;
    buffers.lend_all();
    let answer = |body: String| {
        let answer = format!(
            "HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\n\
             x-injected: true\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        answer.leak().as_bytes()
    };
    let mut floor = Floor {
        ring,
        origin: options.origin,
        abort: options.abort.map(answer),
        delay: (options.delay).map(|delay| &*Box::leak(Box::new(delay.into()))),
        connections: (0..SLOTS).map(|_| Connection::default()).collect(),
        pool: Vec::new(),
        lowest_origin: SLOTS,
    };
    let listener = origin::listen(options.port)?;
    let accept = opcode::AcceptMulti::new(Fd(listener.as_raw_fd())).allocate_file_index(true);
    floor.push(accept.build(), 0, ACCEPTED)?;
    loop {
        let Some(completion) = floor.ring.completion().next() else {
            match floor.ring.submit_and_wait(1) {
                Err(error) if error.kind() != io::ErrorKind::Interrupted => bail!(error),
                _ => continue,
            }
        };
        let slot = (completion.user_data() / 4) as u32;
        match completion.user_data() % 4 {
            ACCEPTED if cqueue::more(completion.flags()) => {
                floor.receive(completion.result() as u32)?
            }
            ACCEPTED => bail!("accepting ended with {}", completion.result()),
            RECEIVED => {
                let mut outcome = Ok(());
                // SAFETY: the completion has just been taken from the buffers' ring.
                unsafe { buffers.consume(&completion, |bytes| outcome = floor.take(slot, bytes)) };
                outcome?;
                match (cqueue::more(completion.flags()), -completion.result()) {
                    (true, _) => {}
                    (false, ..0 | libc::ENOBUFS) => floor.receive(slot)?,
                    (false, _) => floor.close(slot)?,
                }
            }
            HELD => floor.answer(slot)?,
            // The client has left, which its receive tells too.
            _ => {}
        }
    }
}

impl Floor {
    fn take(&mut self, slot: u32, bytes: &[u8]) -> io::Result<()> {
        let connection = &mut self.connections[slot as usize];
        if std::mem::take(&mut connection.is_whole) {
            connection.bytes.clear();
        }
        connection.bytes.extend_from_slice(bytes);
        if let Some((client, reader)) = &mut connection.serves {
            if reader.feed(bytes, &mut ())?.is_none() {
                return Ok(());
            }
            // The client's request has been sent, so its buffer is free to hold the answer.
            let client = *client;
            let [origin, waiting] = (self.connections)
                .get_disjoint_mut([slot as usize, client as usize])
                .map_err(io::Error::other)?;
            std::mem::swap(&mut origin.bytes, &mut waiting.bytes);
            origin.is_whole = true;
            self.pool.push(slot);
            return self.reply(client, &raw const *self.connections[client as usize].bytes);
        }
        let Some(closes) = asks_to_close(&connection.bytes)? else {
            return Ok(());
        };
        (connection.is_whole, connection.awaits_answer) = (true, true);
        connection.closes = closes;
        match self.delay {
            Some(delay) => self.push(opcode::Timeout::new(delay).build(), slot, HELD),
            None => self.answer(slot),
        }
    }

    fn answer(&mut self, client: u32) -> io::Result<()> {
        if let Some(answer) = self.abort {
            return self.reply(client, answer);
        }
        let origin = match self.pool.pop() {
            Some(origin) => origin,
            None => self.connect()?,
        };
        let fresh = || (client, Box::new(Reader::new(false)));
        (self.connections[origin as usize].serves)
            .get_or_insert_with(fresh)
            .0 = client;
        self.send(origin, &raw const *self.connections[client as usize].bytes)
    }

    fn connect(&mut self) -> io::Result<u32> {
        let stream = TcpStream::connect(self.origin)?;
        stream.set_nodelay(true)?;
        self.lowest_origin -= 1;
        let slot = self.lowest_origin;
        (self.ring.submitter()).register_files_update(slot, &[stream.as_raw_fd()])?;
        self.receive(slot).map(|()| slot)
    }

    fn reply(&mut self, client: u32, bytes: *const [u8]) -> io::Result<()> {
        let connection = &mut self.connections[client as usize];
        connection.awaits_answer = false;
        if connection.has_left {
            return self.close(client);
        }
        self.send(client, bytes)?;
        if self.connections[client as usize].closes {
            // A short send is made at once, so this follows it. It ends the receive, which closes.
            let cancel = opcode::AsyncCancel::new(u64::from(client) * 4 + RECEIVED);
            self.push(cancel.build().flags(Flags::SKIP_SUCCESS), client, OTHER)?;
        }
        Ok(())
    }

    fn send(&mut self, slot: u32, bytes: *const [u8]) -> io::Result<()> {
        let send = opcode::Send::new(Fixed(slot), bytes.cast(), bytes.len() as u32)
            .flags(libc::MSG_NOSIGNAL | libc::MSG_WAITALL);
        self.push(send.build().flags(Flags::SKIP_SUCCESS), slot, OTHER)
    }

    fn receive(&mut self, slot: u32) -> io::Result<()> {
        let receive = opcode::RecvMulti::new(Fixed(slot), ProvidedBuffers::GROUP);
        self.push(receive.build(), slot, RECEIVED)
    }

    fn close(&mut self, slot: u32) -> io::Result<()> {
        let connection = &mut self.connections[slot as usize];
        (connection.is_whole, connection.has_left) = (true, connection.awaits_answer);
        if connection.has_left {
            return Ok(());
        }
        self.pool.retain(|&origin| origin != slot);
        let close = opcode::Close::new(Fixed(slot));
        self.push(close.build().flags(Flags::SKIP_SUCCESS), slot, OTHER)
    }

    fn push(&mut self, operation: Entry, slot: u32, kind: u64) -> io::Result<()> {
        let operation = operation.user_data(u64::from(slot) * 4 + kind);
        // SAFETY: an operation points to a static, or to a connection's bytes. The peers are `bench`
        // and its origin, which send nothing more until they have read those, so they stay as they are.
        while unsafe { self.ring.submission().push(&operation) }.is_err() {
            self.ring.submit()?;
        }
        Ok(())
    }
}

/// `None` until the head is whole.
fn asks_to_close(input: &[u8]) -> io::Result<Option<bool>> {
    let mut headers = [const { MaybeUninit::uninit() }; MAX_HEADERS];
    let mut head = httparse::Request::new(&mut []);
    let parsed = head.parse_with_uninit_headers(input, &mut headers);
    let whole = parsed.map_err(malformed)?.is_complete();
    Ok(whole.then(|| has_connection_option(head.headers, "close")))
}
