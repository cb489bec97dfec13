//! Lets a busy task step aside under epoll.
//!
//! monoio puts a task that wakes itself at the front of the queue, so that is no way to yield.
//! A byte sent through a socket pair comes back only after the driver has polled everyone else.

use std::cell::RefCell;
use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::task::{Context, Poll, Waker};

use monoio::io::AsyncReadRent;

struct Turns {
    bell: UnixStream,
    waiting: Vec<Waker>,
}

thread_local! {
    static TURNS: RefCell<Option<Turns>> = const { RefCell::new(None) };
}

/// An io_uring worker needs none of this: each of its reads waits for the ring.
pub fn start_taking_turns() -> io::Result<()> {
    let (bell, ear) = UnixStream::pair()?;
    ear.set_nonblocking(true)?;
    let mut ear = monoio::net::UnixStream::from_std(ear)?;
    TURNS.set(Some(Turns {
        bell,
        waiting: Vec::with_capacity(64),
    }));
    super::spawn(async move {
        let mut rings = Vec::with_capacity(8);
        while let (Ok(1..), heard) = ear.read(rings).await {
            rings = heard;
            TURNS.with_borrow_mut(|turns| {
                turns
                    .iter_mut()
                    .flat_map(|turns| turns.waiting.drain(..))
                    .for_each(Waker::wake)
            });
        }
    });
    Ok(())
}

#[cold]
pub fn step_aside(cx: &mut Context<'_>) -> Poll<()> {
    TURNS.with_borrow_mut(|turns| match turns {
        Some(turns) if !turns.waiting.is_empty() || (&turns.bell).write_all(&[0]).is_ok() => {
            turns.waiting.push(cx.waker().clone());
            Poll::Pending
        }
        _ => Poll::Ready(()),
    })
}
