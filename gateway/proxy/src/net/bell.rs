//! A socket pair through which a worker's tasks are woken, in two cases that monoio does not cover.
//!
//! A task may want to run again only after every other. monoio puts a task that wakes itself at
//! the front of the queue, but a byte sent through the pair comes back only after the driver has
//! reported the sockets that were ready before it. And another thread may want to wake a task,
//! which monoio's wakers do not allow.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};

use monoio::io::AsyncReadRent;
use slab::Slab;

/// The half that other threads may use.
struct Bell {
    socket: UnixStream,
    /// Keys of `Sleepers::reachable`.
    to_wake: Mutex<Vec<usize>>,
}

impl Bell {
    fn ring(&self) {
        // It fails only once the worker has ended, or if earlier rings are still unheard.
        let _ = (&self.socket).write(&[0]);
    }

    fn to_wake(&self) -> MutexGuard<'_, Vec<usize>> {
        self.to_wake.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Sleepers {
    /// None on a thread that is no worker, as in a unit test.
    bell: Option<Arc<Bell>>,
    stepped_aside: Vec<Waker>,
    /// How often the bell has been heard.
    rounds: u64,
    reachable: Slab<Waker>,
}

thread_local! {
    /// Never dropped: a waker may be the last hold on a task, which expects its runtime when dropped.
    static SLEEPERS: RefCell<ManuallyDrop<Sleepers>> = const {
        RefCell::new(ManuallyDrop::new(Sleepers {
            bell: None,
            stepped_aside: Vec::new(),
            rounds: 0,
            reachable: Slab::new(),
        }))
    };
}

/// Gives this thread its bell, and returns the task that listens to it.
pub fn install_bell() -> io::Result<impl Future<Output = ()>> {
    let (socket, ear) = UnixStream::pair()?;
    socket.set_nonblocking(true)?;
    ear.set_nonblocking(true)?;
    let mut ear = monoio::net::UnixStream::from_std(ear)?;
    let bell = Arc::new(Bell {
        socket,
        to_wake: Mutex::default(),
    });
    SLEEPERS.with_borrow_mut(|sleepers| {
        sleepers.bell = Some(bell.clone());
        sleepers.stepped_aside.reserve(64);
    });
    Ok(async move {
        let mut rings = Vec::with_capacity(64);
        while let (Ok(1..), heard) = ear.read(rings).await {
            rings = heard;
            super::standing::hear();
            SLEEPERS.with_borrow_mut(|sleepers| {
                sleepers.rounds += 1;
                sleepers.stepped_aside.drain(..).for_each(Waker::wake);
                // A key may have passed to another task meanwhile, which then wakes for nothing.
                for key in bell.to_wake().drain(..) {
                    sleepers.reachable.get(key).map(Waker::wake_by_ref);
                }
            });
        }
    })
}

/// Has the task woken once the others have had their turn.
#[cold]
pub fn step_aside(cx: &mut Context<'_>) -> Poll<()> {
    SLEEPERS.with_borrow_mut(|sleepers| {
        let Some(bell) = &sleepers.bell else {
            return Poll::Ready(());
        };
        if sleepers.stepped_aside.is_empty() {
            bell.ring();
        }
        sleepers.stepped_aside.push(cx.waker().clone());
        Poll::Pending
    })
}

/// Changes whenever the tasks that stepped aside are woken.
pub fn rounds() -> u64 {
    SLEEPERS.with_borrow(|sleepers| sleepers.rounds)
}

/// Waits until the tasks that are ready now, or whose sockets are, have run.
pub async fn hear_sockets() {
    let before = rounds();
    poll_fn(|cx| match rounds() == before {
        true => step_aside(cx),
        false => Poll::Ready(()),
    })
    .await;
}

/// Lets any thread wake a task of this one, until it is dropped.
pub struct Reachable {
    waker: RemoteWaker,
    /// Its key means something on this thread only.
    _not_send: std::marker::PhantomData<*const ()>,
}

#[derive(Clone)]
pub struct RemoteWaker {
    bell: Option<Arc<Bell>>,
    key: usize,
}

impl Reachable {
    pub async fn this_task() -> Self {
        let task = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
        SLEEPERS.with_borrow_mut(|sleepers| Self {
            waker: RemoteWaker {
                bell: sleepers.bell.clone(),
                key: sleepers.reachable.insert(task),
            },
            _not_send: std::marker::PhantomData,
        })
    }

    pub fn waker(&self) -> RemoteWaker {
        self.waker.clone()
    }
}

impl Drop for Reachable {
    fn drop(&mut self) {
        let _task = SLEEPERS.with_borrow_mut(|sleepers| sleepers.reachable.remove(self.waker.key));
    }
}

impl RemoteWaker {
    pub fn wake(&self) {
        let Some(bell) = &self.bell else { return };
        let mut to_wake = bell.to_wake();
        let is_first = to_wake.is_empty();
        to_wake.push(self.key);
        drop(to_wake);
        if is_first {
            bell.ring();
        }
    }

    /// Whether its task runs on the calling thread.
    pub fn is_local(&self) -> bool {
        SLEEPERS.with_borrow(|sleepers| {
            sleepers.bell.as_ref().map(Arc::as_ptr) == self.bell.as_ref().map(Arc::as_ptr)
        })
    }
}
