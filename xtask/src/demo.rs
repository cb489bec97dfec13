//! `cargo xtask run`: the gateway with `examples/demo`, in front of a demo origin.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crate::workspace::{cargo, root, run, spawn, target_dir};
use crate::{Result, demo_origin};

const POLL: Duration = Duration::from_millis(50);
const START_LIMIT: Duration = Duration::from_secs(30);
/// Longer than `shutdown_timeout_seconds` in the demo's system.yaml.
const STOP_LIMIT: Duration = Duration::from_secs(5);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub fn serve() -> Result {
    run(cargo("build").arg("--package=gateway"))?;
    catch_signals();

    let origin = listen(3000)?;
    let origin_port = origin.local_addr()?.port();
    // Both are held at once so that they differ, then released for the gateway to take.
    let held = [listen(8080)?, listen(9090)?];
    let (port, admin_port) = (held[0].local_addr()?.port(), held[1].local_addr()?.port());
    drop(held);
    thread::spawn(move || demo_origin::serve(origin));

    let files = root().join("examples/demo");
    let mut gateway = Gateway(spawn(
        Command::new(target_dir()?.join("debug/gateway"))
            .arg("--system-config")
            .arg(files.join("system.yaml"))
            .arg("--gateway-config")
            .arg(files.join("gateway.yaml"))
            .env("DEMO_PORT", port.to_string())
            .env("DEMO_ADMIN_PORT", admin_port.to_string())
            .env("DEMO_ORIGIN_PORT", origin_port.to_string()),
    )?);

    let deadline = Instant::now() + START_LIMIT;
    while !is_ready(admin_port).unwrap_or(false) {
        if !gateway.keeps_running()? {
            return Ok(());
        }
        if Instant::now() > deadline {
            return Err(format!("the gateway was not ready within {START_LIMIT:?}").into());
        }
    }
    print_invitation(port, admin_port, origin_port);
    while gateway.keeps_running()? {}
    Ok(())
}

fn print_invitation(port: u16, admin_port: u16, origin_port: u16) {
    let url = format!("http://127.0.0.1:{port}");
    println!(
        r#"
The gateway is at {url}, in front of a demo origin on port {origin_port}.
In another terminal, try:

  # 30% of requests are delayed by 0.5 s
  curl -s -w '%{{http_code}} in %{{time_total}} s\n' '{url}/hello/[1-10]'

  # 10% of requests with ?debug=1 get a 503
  curl -s -w '%{{http_code}} %header{{x-injected}}\n' '{url}/hello/[1-30]?debug=1'

  # What was injected so far
  curl -s -u admin:demo http://127.0.0.1:{admin_port}/metrics | grep faults_injected

The faults are set in examples/demo/gateway.yaml. Ctrl-C stops everything."#
    );
}

/// Listens on the usual port, or on a free one if that is taken.
fn listen(usual: u16) -> io::Result<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, usual))
        .or_else(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))
}

fn is_ready(admin_port: u16) -> io::Result<bool> {
    let mut admin = TcpStream::connect((Ipv4Addr::LOCALHOST, admin_port))?;
    admin.set_read_timeout(Some(Duration::from_secs(1)))?;
    admin.write_all(b"GET /readyz HTTP/1.1\r\nhost: 127.0.0.1\r\nconnection: close\r\n\r\n")?;
    let mut answer = Vec::new();
    admin.read_to_end(&mut answer)?;
    Ok(answer.starts_with(b"HTTP/1.1 200"))
}

fn catch_signals() {
    extern "C" fn note(_: libc::c_int) {
        INTERRUPTED.store(true, Ordering::Relaxed);
    }
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::signal(signal, note as *const () as libc::sighandler_t) };
    }
}

/// The gateway's process, which is stopped and waited for on every way out.
struct Gateway(Child);

impl Gateway {
    /// Waits a moment. False once the user has asked to stop, here or of the gateway itself.
    fn keeps_running(&mut self) -> Result<bool> {
        thread::sleep(POLL);
        let exit = self.0.try_wait()?;
        if INTERRUPTED.load(Ordering::Relaxed) {
            return Ok(false);
        }
        match exit {
            Some(status) if !status.success() => {
                Err(format!("the gateway ended ({status})").into())
            }
            exit => Ok(exit.is_none()),
        }
    }

    fn is_alive(&mut self) -> bool {
        matches!(self.0.try_wait(), Ok(None))
    }
}

impl Drop for Gateway {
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

#[cfg(test)]
mod tests {
    use super::listen;

    #[test]
    fn a_taken_port_gives_way_to_a_free_one() {
        let first = listen(0).unwrap();
        let taken = first.local_addr().unwrap();
        let second = listen(taken.port()).unwrap().local_addr().unwrap();
        assert_ne!(second.port(), taken.port());
        assert!(second.ip().is_loopback());
    }
}
