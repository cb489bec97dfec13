//! Sockets, TLS, buffers, timers and tasks: all that the layers above need of monoio.

mod alarms;
mod bell;
pub(crate) mod buffer;
pub(crate) mod clock;
mod h2_frames;
mod h2_io;
mod listener;
mod operations;
mod pipe;
mod prefetch;
mod recycled;
mod socket;
pub(crate) mod standing;
mod task;
mod timer;
mod tls;
mod transport;

pub(crate) use alarms::ring_alarms;
pub(crate) use bell::{Reachable, RemoteWaker, hear_sockets, install_bell, step_aside};
pub(crate) use clock::{now, steady_time};
pub(crate) use h2_io::SharedTransport;
pub(crate) use listener::Listener;
pub use listener::{bind_listener, ensure_port_is_free};
pub(crate) use operations::SocketHandle;
pub(crate) use pipe::{Pipe, allow_pipes};
pub(crate) use prefetch::{prefetch, prefetch_bytes};
pub(crate) use recycled::Recycled;
pub(crate) use socket::{Haste, Socket};
#[cfg(test)]
pub(crate) use task::{let_sockets_work, with_runtime};
pub(crate) use task::{spawn, spawn_essential};
pub(crate) use timer::{Countdown, Silence, Timer, after, later, sleep, timeout_at};
pub(crate) use transport::{Detached, Transport};

/// A worker's tables with an entry for each connection start with this much room, which takes no
/// memory until it is used. Grown by doubling, they would leave as much again behind them.
pub(crate) const TABLE_ROOM: usize = 1 << 16;
