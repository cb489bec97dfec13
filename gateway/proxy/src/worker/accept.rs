//! Admits clients while there is room for them. The rest wait in the kernel's queue.

use std::future::poll_fn;
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use crate::context::{Admission, Entrance, Worker};
use crate::net::{self, Listener, Socket};
use crate::{TcpPort, ToxicPort, front, tcp, toxic};

/// Clients taken in one go, before those already admitted get a turn.
const BATCH: usize = 64;
/// The pause after an error: long enough not to spin, short enough to go unnoticed.
const BACK_OFF: Duration = Duration::from_millis(20);

/// What a listening socket belongs to.
#[derive(Clone)]
pub enum Door {
    Http(&'static Entrance),
    Tcp(Arc<TcpPort>),
    Toxic(Arc<ToxicPort>),
}

impl Door {
    fn is_closed(&self) -> bool {
        self.port().is_some_and(TcpPort::is_closed)
    }

    /// `None` for a listener, which lasts as long as the process.
    fn port(&self) -> Option<&TcpPort> {
        match self {
            Self::Tcp(port) => Some(port),
            Self::Toxic(port) => Some(&port.sockets),
            _ => None,
        }
    }

    /// Starts to accept on this worker's share of its port.
    pub fn open(self, worker: &'static Worker) {
        let Some(port) = self.port() else { return };
        let start = |socket| {
            net::spawn_essential(accept_clients(worker, self.clone(), Listener::new(socket)?));
            Ok(())
        };
        let share = port.share_of(worker.index);
        if let Err(cause) = share.and_then(|sockets| sockets.into_iter().try_for_each(start)) {
            tracing::error!(address = %port.address, %cause, "a worker cannot accept on this port");
        }
    }

    fn let_in(
        &self,
        worker: &'static Worker,
        socket: Socket,
        remote: SocketAddr,
        admission: Admission,
    ) {
        match self {
            Self::Http(entrance) => {
                front::spawn_connection(worker, entrance, socket, remote, admission)
            }
            Self::Tcp(port) => tcp::spawn_connection(worker, port, socket, remote, admission),
            Self::Toxic(port) => toxic::spawn_connection(worker, port, socket, admission),
        }
    }
}

/// Starts to accept on the ports in force that are not among `served`.
pub fn serve_new_ports(worker: &'static Worker, served: &[Arc<TcpPort>]) {
    let plan = worker.plan();
    let is_new = |port: &&Arc<TcpPort>| !served.iter().any(|old| Arc::ptr_eq(old, port));
    for port in plan.snapshot.ports().iter().filter(is_new) {
        Door::Tcp(port.clone()).open(worker);
    }
}

pub async fn accept_clients(worker: &'static Worker, door: Door, listener: Listener) {
    let _seat = worker.tasks.enrol().await;
    while !worker.is_draining() && !door.is_closed() {
        let mut has_client = pin!(listener.has_client());
        poll_fn(|cx| match worker.is_draining() {
            true => Poll::Ready(()),
            false => has_client.as_mut().poll(cx).map(drop),
        })
        .await;
        for _ in 0..BATCH {
            if worker.is_draining() || !admit_next(worker, &door, &listener).await {
                break;
            }
        }
    }
    // Closing a listener resets the clients in its queue. Those there now are served, however long
    // they must wait for room. Later ones could keep coming, and get in only if they need not wait.
    for _ in 0..listener.queued() {
        admit_next(worker, &door, &listener).await;
    }
    for _ in 0..worker.shared.max_clients {
        match Admission::try_take(&worker.shared.capacity)
            .map(|admission| (admission, listener.accept()))
        {
            Some((admission, Ok((socket, remote)))) => {
                door.let_in(worker, socket, remote, admission)
            }
            _ => break,
        }
    }
    // The worker ends once no seat is taken, and a client takes its own only when it first runs.
    net::hear_sockets().await;
}

/// Returns `false` if no client waits.
async fn admit_next(worker: &'static Worker, door: &Door, listener: &Listener) -> bool {
    let capacity = &worker.shared.capacity;
    let make_room = || {
        // In a drain, idle connections close by themselves.
        if !worker.is_draining() && listener.queued() > 0 {
            capacity.ask_for_idle_client();
        }
    };
    let admission = match Admission::try_take(capacity) {
        Some(admission) => admission,
        None if listener.queued() == 0 => return false,
        None => Admission::take(capacity, make_room).await,
    };
    match listener.accept() {
        Ok((socket, remote)) => door.let_in(worker, socket, remote, admission),
        Err(error) if error.kind() == ErrorKind::WouldBlock || door.is_closed() => return false,
        Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
        Err(cause) => {
            drop(admission);
            if capacity.clients_warning.is_due() {
                tracing::warn!(%cause, "new clients must wait");
            }
            net::sleep(BACK_OFF).await;
        }
    }
    true
}
