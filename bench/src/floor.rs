//! The floor: a relay that parses heads and does nothing else. What it spends is the cost of the
//! kernel and of monoio, which no gateway built on them can avoid.

use std::cell::RefCell;
use std::io;
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use anyhow::Context;
use monoio::buf::IoBufMut;
use monoio::io::{AsyncReadRent, AsyncWriteRentExt};
use monoio::net::{TcpListener, TcpStream};

use crate::http::response::Reader;
use crate::http::{MAX_HEADERS, has_connection_option, malformed};
use crate::{origin, units};

const BUFFER_BYTES: usize = 4096;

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

struct Floor {
    origin: SocketAddr,
    abort: Option<String>,
    delay: Option<Duration>,
    pool: RefCell<Vec<TcpStream>>,
}

/// Whether this kernel, and whatever confines this process, allow the floor's ring.
pub fn check_support() -> io::Result<()> {
    ring().build(2).map(drop)
}

fn ring() -> io_uring::Builder {
    let mut ring = io_uring::IoUring::builder();
    ring.setup_single_issuer().setup_coop_taskrun();
    ring
}

pub fn run(options: Options) -> anyhow::Result<()> {
    let mut runtime = monoio::RuntimeBuilder::<monoio::IoUringDriver>::new()
        .uring_builder(ring())
        .with_entries(4096)
        .enable_timer()
        .build()
        .context("cannot set up io_uring")?;
    let floor = Rc::new(Floor {
        origin: options.origin,
        abort: options.abort.map(|body| {
            format!(
                "HTTP/1.1 503 Service Unavailable\r\ncontent-type: application/json\r\n\
                 x-injected: true\r\ncontent-length: {}\r\n\r\n{body}",
                body.len()
            )
        }),
        delay: options.delay,
        pool: RefCell::default(),
    });
    runtime.block_on(async {
        let listener = TcpListener::from_std(origin::listen(options.port)?)?;
        loop {
            let (client, _) = listener.accept().await?;
            monoio::spawn(floor.clone().serve(client));
        }
    })
}

impl Floor {
    async fn serve(self: Rc<Self>, mut client: TcpStream) -> io::Result<()> {
        let mut buffer = Vec::with_capacity(BUFFER_BYTES);
        loop {
            buffer.clear();
            let closes = loop {
                buffer = read_more(&mut client, buffer).await?;
                if let Some(closes) = asks_to_close(&buffer)? {
                    break closes;
                }
            };
            if let Some(delay) = self.delay {
                monoio::time::sleep(delay).await;
            }
            buffer = match &self.abort {
                Some(answer) => {
                    buffer.clear();
                    buffer.extend_from_slice(answer.as_bytes());
                    write(&mut client, buffer).await?
                }
                None => self.relay(&mut client, buffer).await?,
            };
            if closes {
                return Ok(());
            }
        }
    }

    async fn relay(&self, client: &mut TcpStream, request: Vec<u8>) -> io::Result<Vec<u8>> {
        let pooled = self.pool.borrow_mut().pop();
        let mut origin = match pooled {
            Some(origin) => origin,
            None => {
                let origin = TcpStream::connect_addr(self.origin).await?;
                origin.set_nodelay(true)?;
                origin
            }
        };
        let mut buffer = write(&mut origin, request).await?;
        let mut reader = Reader::new(false);
        loop {
            buffer.clear();
            buffer = read_more(&mut origin, buffer).await?;
            if reader.feed(&buffer, &mut ())?.is_some() {
                self.pool.borrow_mut().push(origin);
                return write(client, buffer).await;
            }
            buffer = write(client, buffer).await?;
        }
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

async fn read_more(stream: &mut TcpStream, buffer: Vec<u8>) -> io::Result<Vec<u8>> {
    let filled = buffer.len();
    if filled == BUFFER_BYTES {
        return Err(malformed("head too long"));
    }
    match stream.read(buffer.slice_mut(filled..BUFFER_BYTES)).await {
        (Ok(0), _) => Err(io::ErrorKind::UnexpectedEof.into()),
        (outcome, slice) => outcome.map(|_| slice.into_inner()),
    }
}

async fn write(stream: &mut TcpStream, buffer: Vec<u8>) -> io::Result<Vec<u8>> {
    let (outcome, buffer) = stream.write_all(buffer).await;
    outcome.map(|_| buffer)
}
