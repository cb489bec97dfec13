//! The listening sockets: bound here, or taken over from the process that this one replaces.

use std::net::{SocketAddr, TcpListener};

use anyhow::Context;
use gateway_policy::system::System;
use gateway_proxy::{bind_listener, ensure_port_is_free};

#[derive(Default)]
pub struct Sockets {
    pub traffic: Vec<TcpListener>,
    pub admin: Option<TcpListener>,
}

impl Sockets {
    /// Keeps each socket that is still at its configured address, and binds what is missing.
    pub fn complete(mut self, system: &System, workers: usize) -> anyhow::Result<Self> {
        let mut address = SocketAddr::new(system.listener.bind, system.listener.port);
        let cannot_listen = |key: &str, address: SocketAddr| {
            format!("cannot listen on {address} ({key}.bind and {key}.port)")
        };
        // All are kept even if there are fewer workers now: closing one would reset its queue.
        self.traffic.retain(|listener| is_at(listener, address));
        if self.traffic.is_empty() {
            ensure_port_is_free(address).with_context(|| cannot_listen("listener", address))?;
        }
        while self.traffic.len() < workers {
            address = self
                .traffic
                .first()
                .map_or(Ok(address), TcpListener::local_addr)?;
            self.traffic
                .push(bind_listener(address).with_context(|| cannot_listen("listener", address))?);
        }
        let admin_address = system
            .admin
            .as_ref()
            .map(|admin| SocketAddr::new(admin.bind, admin.port));
        self.admin = match (self.admin, admin_address) {
            (Some(listener), Some(address)) if is_at(&listener, address) => Some(listener),
            (_, Some(address)) => {
                Some(TcpListener::bind(address).with_context(|| cannot_listen("admin", address))?)
            }
            (_, None) => None,
        };
        Ok(self)
    }

    pub fn address(&self) -> std::io::Result<SocketAddr> {
        self.traffic[0].local_addr()
    }

    /// Copies of the traffic sockets for one of `workers`.
    pub fn share_of(&self, worker: usize, workers: usize) -> std::io::Result<Vec<TcpListener>> {
        self.traffic
            .iter()
            .skip(worker)
            .step_by(workers)
            .map(TcpListener::try_clone)
            .collect()
    }
}

fn is_at(listener: &TcpListener, wanted: SocketAddr) -> bool {
    listener
        .local_addr()
        .is_ok_and(|bound| bound.ip() == wanted.ip() && [0, bound.port()].contains(&wanted.port()))
}
