use std::net::SocketAddr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use gateway_policy::UpstreamProtocol;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;

/// An origin, and how to speak to it. Workers key their pools by it, so that connections outlast
/// a reload that leaves it as it was.
pub struct Endpoint {
    /// `host:port`.
    pub authority: String,
    pub(crate) protocol: UpstreamProtocol,
    pub(crate) tls: Option<OriginTls>,
    addresses: Mutex<Arc<[SocketAddr]>>,
    generation: AtomicU32,
}

pub struct OriginTls {
    pub server_name: ServerName<'static>,
    /// Offers what the upstream's `protocol` allows.
    pub config: Arc<ClientConfig>,
    /// Offers HTTP/1.1 alone, which an `Upgrade` needs.
    pub http1_config: Arc<ClientConfig>,
}

impl Endpoint {
    pub fn new(authority: String, protocol: UpstreamProtocol, tls: Option<OriginTls>) -> Self {
        Self {
            authority,
            protocol,
            tls,
            addresses: Mutex::default(),
            generation: AtomicU32::new(0),
        }
    }

    /// Empty until the name has resolved.
    pub fn addresses(&self) -> Arc<[SocketAddr]> {
        self.addresses
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    /// Takes a resolver's answer. If an address has gone, pooled connections are retired.
    pub fn set_addresses(&self, addresses: &[SocketAddr]) {
        let mut current = self
            .addresses
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if current.iter().any(|address| !addresses.contains(address)) {
            self.generation.fetch_add(1, Ordering::Relaxed);
        }
        *current = addresses.into();
    }

    pub(crate) fn generation(&self) -> u32 {
        self.generation.load(Ordering::Relaxed)
    }
}
