//! The clients, and their own record of what they saw.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError, RwLock, RwLockWriteGuard};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::http::client::{Client, Reply};

pub const STAYERS: u64 = 12;
pub const LEAVERS: u64 = 4;
pub const DELAY: Duration = Duration::from_millis(25);
pub const ABORT_BODY: &str = "injected";
/// The status that the gateway counts for a client that left.
const LEFT: u16 = 499;
const THINK_TIME: Duration = Duration::from_millis(10);
/// How long the gateway may take to notice that its origin is back.
const RECOVERY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Ledger {
    /// By route and status.
    pub requests: BTreeMap<(&'static str, u16), u64>,
    /// Requests that failed because the origin was away.
    pub excused: u64,
    /// Any other failure, and how often it was seen.
    pub failures: BTreeMap<String, u64>,
}

/// When a disturbance last took place.
#[derive(Default)]
pub struct Window(Mutex<Last>);

#[derive(Default)]
enum Last {
    #[default]
    Never,
    Ongoing,
    Ended(Instant),
}

pub struct Shared {
    address: SocketAddr,
    pub stop: AtomicBool,
    pub origin_outage: Window,
    pub upgrade: Window,
    leaving: RwLock<()>,
    ledger: Mutex<Ledger>,
}

/// A client's panic is passed on when its thread is joined, so poison adds nothing.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Window {
    pub fn during<T>(&self, disturbance: impl FnOnce() -> T) -> T {
        *lock(&self.0) = Last::Ongoing;
        let outcome = disturbance();
        *lock(&self.0) = Last::Ended(Instant::now());
        outcome
    }

    fn was_open_since(&self, time: Instant) -> bool {
        match *lock(&self.0) {
            Last::Never => false,
            Last::Ongoing => true,
            Last::Ended(end) => end >= time,
        }
    }
}

impl Shared {
    pub fn new(address: SocketAddr) -> Self {
        Self {
            address,
            stop: AtomicBool::new(false),
            origin_outage: Window::default(),
            upgrade: Window::default(),
            leaving: RwLock::default(),
            ledger: Mutex::default(),
        }
    }

    /// A drain cuts delays short, so a client that left during one could not know whether it had
    /// been counted as gone or as answered.
    pub fn pause_leavers(&self) -> RwLockWriteGuard<'_, ()> {
        self.leaving.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn into_ledger(self) -> Ledger {
        std::mem::take(&mut lock(&self.ledger))
    }

    fn count(&self, route: &'static str, status: u16) {
        *lock(&self.ledger)
            .requests
            .entry((route, status))
            .or_default() += 1;
    }

    fn fail(&self, route: &str, cause: &dyn std::fmt::Display) {
        *lock(&self.ledger)
            .failures
            .entry(format!("{route}: {cause}"))
            .or_default() += 1;
    }
}

struct Errand {
    route: &'static str,
    upload: Option<u64>,
    download: u64,
}

impl Errand {
    fn drawn(draw: u64) -> Self {
        let size = |most: u64| (draw >> 16) % most;
        let (route, upload, download) = match draw % 16 {
            0..3 => ("delay", None, size(2048)),
            3..6 => ("abort", None, size(2048)),
            6 => ("abort", Some(size(4096)), 16),
            7..9 => ("proxy", Some(size(128 * 1024)), 16),
            9 => ("proxy", None, size(512 * 1024)),
            _ => ("proxy", None, size(8192)),
        };
        Self {
            route,
            upload,
            download,
        }
    }

    /// Returns whether the connection may be used again.
    fn send(&self, client: &mut Client, reply: &mut Reply) -> std::io::Result<bool> {
        let target = format!("/{}/{}", self.route, self.download);
        let sent = match self.upload {
            Some(length) => client.post(&target, length),
            None => client.get(&target, ""),
        };
        // An early answer may be waiting even if the upload was refused.
        let answer = client.receive(reply)?;
        Ok(answer.keep_alive && sent.is_ok())
    }

    fn check(&self, reply: &Reply) -> Result<()> {
        let aborted = self.route == "abort"
            && reply.status == Some(503)
            && reply.body == ABORT_BODY.as_bytes();
        let proxied = reply.is_pattern(self.download)
            && reply.header("x-received") == Some(&self.upload.unwrap_or(0).to_string());
        ensure!(aborted || proxied, "{reply}");
        Ok(())
    }
}

/// A client that waits for its answers, mostly on one connection.
pub fn stay(shared: &Shared, seed: u64) {
    let draws = (0_u64..).map(|n| BuildHasherDefault::<DefaultHasher>::new().hash_one((seed, n)));
    let mut kept = None;
    for draw in draws.take_while(|_| !shared.stop.load(Ordering::Relaxed)) {
        thread::sleep(THINK_TIME);
        let errand = Errand::drawn(draw);
        let (started, mut reply) = (Instant::now(), Reply::default());
        let connection = kept
            .take()
            .map_or_else(|| Client::connect(shared.address, None), Ok);
        let exchange = connection.and_then(|mut client| {
            let reusable = errand.send(&mut client, &mut reply)?;
            kept = (reusable && draw >> 59 != 0).then_some(client);
            Ok(())
        });
        let hurried = errand.route == "delay" && started.elapsed() < DELAY;
        if let Some(status) = reply.status {
            shared.count(errand.route, status);
        }
        // An outage explains a 502, or a body that is visibly cut short.
        let origins_fault = matches!(
            (reply.status, &exchange),
            (Some(502), _) | (Some(200), Err(_))
        );
        match exchange
            .map_err(Into::into)
            .and_then(|()| errand.check(&reply))
        {
            Ok(()) if hurried && !shared.upgrade.was_open_since(started) => {
                shared.fail(errand.route, &"answered before the delay was over");
            }
            Ok(()) => {}
            Err(_) if origins_fault && shared.origin_outage.was_open_since(started - RECOVERY) => {
                lock(&shared.ledger).excused += 1;
            }
            Err(cause) => shared.fail(errand.route, &cause),
        }
    }
}

/// A client that goes away during a long delay, again and again.
pub fn leave(shared: &Shared) {
    while !shared.stop.load(Ordering::Relaxed) {
        thread::sleep(THINK_TIME);
        let _leaving = shared.leaving.read();
        let visit = Client::connect(shared.address, None).and_then(|mut client| {
            client.get("/leave/16", "")?;
            thread::sleep(5 * THINK_TIME);
            Ok(())
        });
        match visit {
            Ok(()) => shared.count("leave", LEFT),
            Err(cause) => shared.fail("leave", &cause),
        }
    }
}
