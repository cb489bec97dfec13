//! The processes of a demo, which end when it does.

use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crate::Result;
use crate::workspace::spawn;

const POLL: Duration = Duration::from_millis(50);
/// Longer than `shutdown_timeout_seconds` in the demo's system.yaml.
const STOP_LIMIT: Duration = Duration::from_secs(5);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub fn catch_signals() {
    extern "C" fn note(_: libc::c_int) {
        INTERRUPTED.store(true, Ordering::Relaxed);
    }
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::signal(signal, note as *const () as libc::sighandler_t) };
    }
}

/// It is stopped and waited for on every way out.
pub struct Process(Child);

impl Process {
    pub fn start(command: &mut Command) -> Result<Self> {
        spawn(command).map(Self)
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.0.try_wait(), Ok(None))
    }
}

/// Waits a moment. False once the user has asked to stop, here or of the last of these gateways.
pub fn keep_running(gateways: &mut [Process]) -> Result<bool> {
    thread::sleep(POLL);
    let exits = gateways.iter_mut().map(|gateway| gateway.0.try_wait());
    let exits = exits.collect::<std::io::Result<Vec<_>>>()?;
    if INTERRUPTED.load(Ordering::Relaxed) {
        return Ok(false);
    }
    if exits.contains(&None) {
        return Ok(true);
    }
    match exits.iter().flatten().find(|status| !status.success()) {
        Some(status) => Err(format!("the gateway ended ({status})").into()),
        None => Ok(false),
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.is_alive() {
            // SAFETY: kill touches no memory, and the id is still this unreaped child's.
            unsafe { libc::kill(self.0.id().cast_signed(), libc::SIGTERM) };
        }
        let deadline = Instant::now() + STOP_LIMIT;
        while self.is_alive() {
            if Instant::now() > deadline {
                self.0.kill().ok();
            }
            thread::sleep(POLL);
        }
    }
}
