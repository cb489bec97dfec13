//! Pipes, through which `splice` moves a body between sockets without copying it.
//!
//! A body holds a pipe only while bytes are in it, so a few serve many downloads.

use std::cell::{Cell, RefCell};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};

/// The most that an unprivileged process may ask for by default.
const PIPE_BYTES: usize = 1 << 20;

thread_local! {
    static SPARE: RefCell<Vec<Ends>> = const { RefCell::new(Vec::new()) };
    /// How many more this worker may open.
    static ALLOWANCE: Cell<usize> = const { Cell::new(0) };
}

struct Ends {
    outlet: OwnedFd,
    inlet: OwnedFd,
}

pub fn allow_pipes(count: usize) {
    ALLOWANCE.set(count);
    SPARE.with_borrow_mut(|spare| spare.reserve(count));
}

pub struct Pipe {
    ends: Option<Ends>,
    held: usize,
}

impl Pipe {
    /// `None` if all are in use; the caller then copies.
    pub fn take() -> Option<Self> {
        let ends = SPARE.with_borrow_mut(Vec::pop).or_else(|| {
            let left = ALLOWANCE.get().checked_sub(1)?;
            let (outlet, inlet) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK).ok()?;
            // Past the user's quota of pipe memory, the default size must do.
            let _ = fcntl_setpipe_size(&inlet, PIPE_BYTES);
            ALLOWANCE.set(left);
            Some(Ends { outlet, inlet })
        })?;
        Some(Self {
            ends: Some(ends),
            held: 0,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.held == 0
    }

    pub(super) fn fill_from(&mut self, socket: BorrowedFd<'_>, limit: u64) -> io::Result<usize> {
        let count = splice(
            socket,
            None,
            &self.ends().inlet,
            None,
            limit.min(PIPE_BYTES as u64) as usize,
            SpliceFlags::NONBLOCK,
        )?;
        self.held += count;
        Ok(count)
    }

    pub(super) fn drain_into(&mut self, socket: BorrowedFd<'_>) -> io::Result<usize> {
        let count = splice(
            &self.ends().outlet,
            None,
            socket,
            None,
            self.held,
            SpliceFlags::NONBLOCK,
        )?;
        self.held -= count;
        Ok(count)
    }

    fn ends(&self) -> &Ends {
        self.ends.as_ref().expect("taken only when dropped")
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        match self.ends.take() {
            Some(ends) if self.is_empty() => SPARE.with_borrow_mut(|spare| spare.push(ends)),
            // What is left in it belongs to no other body.
            _ => ALLOWANCE.set(ALLOWANCE.get() + 1),
        }
    }
}
