//! Upgrade: the conversation between a process and the one that replaces it.
//!
//! The successor's standard input is a socket. Over it, in order:
//!
//! 1. the listening sockets go forward, one a message;
//! 2. `Prepared` comes back, once the successor has loaded its files;
//! 3. the predecessor's `State` goes forward;
//! 4. `Serving` comes back, and the predecessor starts to drain;
//! 5. its `Counts` go forward until it ends, since it still answers requests.
//!
//! Messages are lines of JSON. Until step 4 any failure leaves the predecessor serving.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::TcpListener;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use anyhow::{Context, bail};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::process::{Child, Command};

use super::sockets::Sockets;
use crate::experiments::{Bequest, Facts};
use crate::fleet::Membership;
use crate::metrics::Counts;

/// Set for a successor. Its value is the version of this conversation.
const VARIABLE: &str = "GATEWAY_HANDOVER";
const VERSION: &str = "1";

const TRAFFIC: u8 = b'T';
const ADMIN: u8 = b'A';
const NO_MORE_SOCKETS: u8 = b'.';

#[derive(Serialize, Deserialize)]
pub enum Message {
    Prepared,
    State(State),
    Serving,
    Counts(Counts, Vec<Facts>),
}

#[derive(Serialize, Deserialize)]
pub struct State {
    pub counts: Counts,
    pub board: Bequest,
    pub fleet: Option<Membership>,
}

pub struct Channel(BufReader<tokio::net::UnixStream>);

impl Channel {
    fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self(BufReader::new(tokio::net::UnixStream::from_std(
            socket,
        )?)))
    }

    pub async fn send(&mut self, message: &Message) -> anyhow::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        Ok(self.0.write_all(&line).await?)
    }

    pub async fn receive(&mut self) -> anyhow::Result<Message> {
        let mut line = String::new();
        if self.0.read_line(&mut line).await? == 0 {
            bail!("the other process has ended");
        }
        Ok(serde_json::from_str(&line)?)
    }

    pub async fn send_sockets(&self, sockets: &Sockets) -> io::Result<()> {
        let traffic = sockets
            .traffic
            .iter()
            .map(|listener| (TRAFFIC, Some(listener)));
        let admin = sockets.admin.iter().map(|listener| (ADMIN, Some(listener)));
        let channel = self.0.get_ref();
        for (tag, listener) in traffic.chain(admin).chain([(NO_MORE_SOCKETS, None)]) {
            channel
                .async_io(Interest::WRITABLE, || send_socket(channel, tag, listener))
                .await?;
        }
        Ok(())
    }
}

/// Starts the program that is now on disk under this one's name, with the same arguments.
pub fn start_successor() -> anyhow::Result<(Child, Channel)> {
    let (ours, theirs) = UnixStream::pair()?;
    // Not `current_exe`: that names the file which this process was loaded from, even if it has
    // been replaced, and resolves a symbolic link that may point elsewhere by now.
    let mut arguments = std::env::args_os();
    let program = arguments.next().context("this process has no name")?;
    let child = Command::new(&program)
        .args(arguments)
        .env(VARIABLE, VERSION)
        .stdin(Stdio::from(OwnedFd::from(theirs)))
        .spawn()
        .with_context(|| format!("cannot start {}", program.display()))?;
    Ok((child, Channel::new(ours)?))
}

/// The channel to the process that started this one for an upgrade, and its sockets.
pub fn meet_predecessor() -> anyhow::Result<Option<(Channel, Sockets)>> {
    match std::env::var(VARIABLE).ok().as_deref() {
        None => return Ok(None),
        Some(VERSION) => {}
        Some(other) => {
            bail!("cannot take over from a process with handover version {other}: restart instead")
        }
    }
    let channel = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut sockets = Sockets::default();
    loop {
        match receive_socket(&channel).context("cannot receive the listening sockets")? {
            (TRAFFIC, Some(listener)) => sockets.traffic.push(listener),
            (ADMIN, Some(listener)) => sockets.admin = Some(listener),
            (NO_MORE_SOCKETS, _) => return Ok(Some((Channel::new(channel)?, sockets))),
            _ => bail!("a listening socket was lost in the handover"),
        }
    }
}

fn send_socket(channel: impl AsFd, tag: u8, listener: Option<&TcpListener>) -> io::Result<()> {
    let descriptor = listener.map(AsFd::as_fd);
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut ancillary = SendAncillaryBuffer::new(&mut space);
    if descriptor.is_some() {
        ancillary.push(SendAncillaryMessage::ScmRights(descriptor.as_slice()));
    }
    sendmsg(
        channel,
        &[IoSlice::new(&[tag])],
        &mut ancillary,
        SendFlags::NOSIGNAL,
    )?;
    Ok(())
}

fn receive_socket(channel: &UnixStream) -> io::Result<(u8, Option<TcpListener>)> {
    let (mut tag, mut space) = (
        [0],
        [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))],
    );
    let mut ancillary = RecvAncillaryBuffer::new(&mut space);
    rustix::io::retry_on_intr(|| {
        recvmsg(
            channel,
            &mut [IoSliceMut::new(&mut tag)],
            &mut ancillary,
            RecvFlags::CMSG_CLOEXEC,
        )
    })?;
    let descriptor = ancillary.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    Ok((tag[0], descriptor.map(TcpListener::from)))
}
