//! Many requests, or many connections, at once.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Instant;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{Gateway, PATIENCE, Wire, eventually, request, skip};

const CLIENTS: usize = 4;
/// Half of the clients reconnect this often, so that the listener is under load too.
const REQUESTS_PER_CONNECTION: u64 = 20;

/// How many answers had each status.
pub type Statuses = BTreeMap<u16, u64>;

/// Traffic that is running.
#[derive(Default)]
pub struct Load {
    answered: AtomicU64,
    stopped: AtomicBool,
}

impl Load {
    /// Returns once this many more requests have been answered.
    pub fn advance(&self, requests: u64) {
        let goal = self.answered.load(SeqCst) + requests;
        eventually("the load advances", || self.answered.load(SeqCst) >= goal);
    }
}

struct StopOnDrop<'a>(&'a Load);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.stopped.store(true, SeqCst);
    }
}

impl Gateway {
    /// Asks for `target` from several connections while `work` runs. No request may fail.
    pub fn under_load(&self, target: &str, work: impl FnOnce(&Load)) -> Statuses {
        let (load, start) = (Load::default(), Instant::now());
        self.run_clients(
            target,
            || {
                load.answered.fetch_add(1, SeqCst);
                !load.stopped.load(SeqCst) && start.elapsed() < 2 * PATIENCE
            },
            || {
                let _stop = StopOnDrop(&load);
                work(&load);
            },
        )
    }

    /// Asks for `target` exactly `count` times, from several connections at once.
    pub fn statuses(&self, target: &str, count: u64) -> Statuses {
        let started = AtomicU64::new(0);
        self.run_clients(target, || started.fetch_add(1, SeqCst) < count, || ())
    }

    fn run_clients(
        &self,
        target: &str,
        goes_on: impl Fn() -> bool + Sync,
        meanwhile: impl FnOnce(),
    ) -> Statuses {
        let statuses = Mutex::new(Statuses::new());
        let client = |reconnects: bool| {
            let mut open = None;
            for sent in (1..).take_while(|_| goes_on()) {
                let answer = open.get_or_insert_with(|| self.connect()).get(target);
                *statuses.lock().unwrap().entry(answer.status()).or_default() += 1;
                if answer.header("connection") == Some("close")
                    || (reconnects && sent % REQUESTS_PER_CONNECTION == 0)
                {
                    open = None;
                }
            }
        };
        thread::scope(|scope| {
            for index in 0..CLIENTS {
                scope.spawn(move || client(index % 2 == 0));
            }
            meanwhile();
        });
        statuses.into_inner().unwrap()
    }

    /// A connection that has sent a GET and not yet read its answer.
    pub fn begin_get(&self, target: &str) -> Wire {
        let mut wire = self.connect();
        wire.send(request(&format!("GET {target}"), &[], ""));
        wire
    }
}

/// The right to open thousands of connections. One test has it at a time, as they share one limit.
pub struct Crowd {
    size: u64,
    _turn: MutexGuard<'static, ()>,
}

impl Crowd {
    /// Skips the test if the limit on open files is too low.
    pub fn of(size: u64) -> Option<Self> {
        static TURN: Mutex<()> = Mutex::new(());
        let maximum = getrlimit(Resource::Nofile).maximum;
        // The gateway keeps a quarter for upstreams, and other tests need some.
        let needed = size * 3 / 2;
        if maximum.is_some_and(|maximum| maximum < needed) {
            skip(format_args!("needs {needed} open files"));
            return None;
        }
        setrlimit(
            Resource::Nofile,
            Rlimit {
                current: maximum,
                maximum,
            },
        )
        .unwrap();
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        Some(Self { size, _turn })
    }

    /// Returns once a fault holds the request of every connection.
    pub fn held_by(&self, gateway: &Gateway, target: &str) -> Vec<Wire> {
        let join = |count| {
            // Pausing keeps the listener's backlog from overflowing.
            if count % 500 == 0 {
                gateway.await_metric("faults_active", count);
            }
            gateway.begin_get(target)
        };
        let wires = (0..self.size).map(join).collect();
        gateway.await_metric("faults_active", self.size);
        wires
    }
}

/// Bytes with no short period, so that a lost, doubled or misplaced piece shows.
pub fn noise(length: usize) -> Vec<u8> {
    let words = (0..length.div_ceil(8) as u64)
        .map(|index| index.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes());
    let mut bytes = words.collect::<Vec<_>>().into_flattened();
    bytes.truncate(length);
    bytes
}
