//! Opens one connection to an endpoint: TCP, then TLS, then HTTP/1 or HTTP/2.

use std::io;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use gateway_policy::UpstreamProtocol;

use super::h1::H1Connection;
use super::h2::H2Request;
use super::h2_connection::H2Connection;
use super::pool::{Carrier, Needs, Pool};
use crate::Shared;
use crate::endpoint::{Permit, Terms};
use crate::net::{self, Socket, Transport};

/// The pause when the process is out of descriptors in spite of its accounts.
const BACK_OFF: Duration = Duration::from_millis(20);

/// What went wrong, for the client, and its cause, for the log.
pub type DialError = (&'static str, io::Error);

/// Tries the endpoint's addresses in turn. `targets_left` includes this one.
pub async fn dial(
    shared: &Shared,
    pool: &Pool,
    permit: Permit,
    needs: Needs,
    deadline: Instant,
    targets_left: usize,
) -> Result<Carrier, DialError> {
    let generation = pool.endpoint.generation();
    let addresses = pool.addresses.for_dialling(&pool.endpoint.addresses());
    let mut error = (
        "the upstream's name does not resolve",
        io::ErrorKind::NotFound.into(),
    );
    for (tried, &address) in addresses.iter().enumerate() {
        // One that stays silent must leave time for the rest.
        let sharers = (targets_left + addresses.len() - tried - 1).min(4) as u32;
        let share = deadline.saturating_duration_since(net::now()) / sharers;
        let limit = net::after(share.min(shared.system.timeouts.connection));
        let reached = within(limit, reach(pool, address, needs)).await;
        pool.addresses.note(address, reached.is_ok());
        match reached {
            Ok(transport) => {
                let terms = Terms {
                    address,
                    generation,
                    expires: None,
                    _permit: Some(permit),
                };
                let spoken = within(limit, speak(shared, pool, transport, terms, needs)).await;
                return spoken.inspect_err(|_| pool.addresses.note(address, false));
            }
            Err(failed) => error = failed,
        }
    }
    Err(error)
}

async fn within<T>(
    limit: Instant,
    step: impl Future<Output = Result<T, DialError>>,
) -> Result<T, DialError> {
    let timed_out = || {
        Err((
            "connecting to the upstream timed out",
            io::ErrorKind::TimedOut.into(),
        ))
    };
    net::timeout_at(limit, step).await.unwrap_or_else(timed_out)
}

async fn reach(pool: &Pool, address: SocketAddr, needs: Needs) -> Result<Transport, DialError> {
    let socket = loop {
        match Socket::connect(address).await {
            Err(error) if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => {
                net::sleep(BACK_OFF).await
            }
            outcome => break outcome.map_err(|error| ("cannot connect to the upstream", error))?,
        }
    };
    let mut transport = Transport::new(socket);
    if let Some(tls) = &pool.endpoint.tls {
        let failed = |error| ("the TLS handshake with the upstream failed", error);
        let config = if needs.http1 {
            &tls.http1_config
        } else {
            &tls.config
        };
        let session = rustls::ClientConnection::new(config.clone(), tls.server_name.clone());
        let session = session.map_err(|error| failed(io::Error::other(error)))?;
        let handshake = Box::pin(transport.handshake(session.into()));
        handshake.await.map_err(failed)?;
    }
    Ok(transport)
}

/// Starts the protocol that was configured or negotiated.
async fn speak(
    shared: &Shared,
    pool: &Pool,
    transport: Transport,
    terms: Terms,
    needs: Needs,
) -> Result<Carrier, DialError> {
    let is_h2 = transport.negotiated_h2() || pool.endpoint.protocol == UpstreamProtocol::Http2;
    if !needs.http1 {
        pool.expects_h2.set(is_h2);
    }
    if !is_h2 {
        return Ok(Carrier::H1(H1Connection::new(transport, terms)));
    }
    // An exclusive connection is silent because a fault drops its packets, and that is the drill.
    let watched_as = (!needs.exclusive).then(|| pool.endpoint.authority.clone());
    let opening = H2Connection::open(transport, terms, shared.head_limits(), watched_as);
    let connection = Box::pin(opening).await;
    let connection = connection.map_err(|error| ("the upstream does not speak HTTP/2", error))?;
    if !needs.exclusive {
        pool.share(connection.clone());
    }
    Ok(Carrier::H2(H2Request::new(connection, false)))
}
