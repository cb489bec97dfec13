//! Finds a connection when a pool has none at hand: the cold path, which may allocate and wait.

use std::io;
use std::time::Instant;

use gateway_policy::{AttemptResult, ErrorCode, UpstreamProtocol};

use super::balance::Group;
use super::dial::{DialError, dial};
use super::failure::{Failure, Retry};
use super::h2::H2Request;
use super::hold::Back;
use super::opening::Opened;
use super::pool::{Carrier, Lease, Needs, Pool};
use super::queue::{Granted, wait_for_turn};
use crate::{Shared, net};

/// `targets_left` includes this one. If it stays silent, time is left for the others.
pub async fn connect(
    shared: &Shared,
    group: &Group,
    target: usize,
    needs: Needs,
    deadline: Instant,
    targets_left: usize,
) -> Result<Back, Failure> {
    let pool = &group.target(target).pool;
    if needs.http1 && pool.endpoint.protocol == UpstreamProtocol::Http2 {
        return Err(Failure::new(
            ErrorCode::UpstreamRequestBuild,
            "an Upgrade cannot be sent to an HTTP/2 upstream",
        ));
    }
    let lease = Lease::new(pool);
    let timed_out = Failure {
        is_unsent: true,
        ..Failure::new(
            ErrorCode::UpstreamTimeout,
            "no connection to the upstream within timeout_ms",
        )
    };
    let opening = open(shared, pool, needs, deadline, targets_left.max(1));
    match net::timeout_at(deadline, opening).await.ok_or(timed_out)? {
        Ok(carrier) => {
            pool.set_resting(false);
            Ok(Back::new(lease, carrier))
        }
        Err((detail, cause)) => {
            if !pool.is_resting() {
                tracing::warn!(upstream = pool.endpoint.authority, %cause, "{detail}");
                pool.set_resting(true);
            }
            let failure = match net::now() >= deadline {
                true => timed_out,
                false => Failure::connection(detail, Retry::Never),
            };
            Err(Failure {
                result: AttemptResult::Connect,
                is_unsent: true,
                ..failure
            })
        }
    }
}

async fn open(
    shared: &Shared,
    pool: &Pool,
    needs: Needs,
    deadline: Instant,
    targets_left: usize,
) -> Result<Carrier, DialError> {
    if let Some(carrier) = pool.checkout(needs) {
        return Ok(carrier);
    }
    let is_sharing = || needs.may_share() && pool.expects_h2.get();
    while is_sharing()
        && let Some(opened) = pool.openings.follow().await
    {
        match opened {
            Opened::Shared(connection) if connection.has_room() => {
                return Ok(Carrier::H2(H2Request::new(connection, true)));
            }
            Opened::Failed(detail) => {
                return Err((
                    detail,
                    io::Error::other("the request ahead could not connect"),
                ));
            }
            Opened::Shared(_) | Opened::Nothing => {}
        }
        if let Some(carrier) = pool.checkout_any(needs) {
            return Ok(carrier);
        }
    }
    let leader = is_sharing().then(|| pool.openings.lead());
    let permit = match wait_for_turn(pool, needs).await {
        Granted::ToOpen(permit) => permit,
        Granted::Existing(carrier) => return Ok(carrier),
    };
    let dialled = dial(shared, pool, permit, needs, deadline, targets_left).await;
    if let Some(mut leader) = leader {
        leader.outcome = match &dialled {
            Ok(Carrier::H2(request)) => Opened::Shared(request.connection.clone()),
            // If only the leader's own time ran out, its followers still have theirs.
            Err((detail, _)) if net::now() < deadline => Opened::Failed(detail),
            _ => Opened::Nothing,
        };
    }
    dialled
}

/// Thousands of requests can connect at once. Each limit on time that wraps a step holds it more
/// than once, so the handshakes are boxed.
#[test]
fn a_request_that_connects_holds_little() {
    fn size_of_result<A, R>(_: impl Fn(A) -> R) -> usize {
        size_of::<R>()
    }
    let size =
        size_of_result(|(shared, group, needs)| connect(shared, group, 0, needs, net::now(), 1));
    assert!(size <= 4096, "{size}");
}
