//! The gateway and its origin, and what is done to them.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use nix::sys::signal::Signal;
use serde_json::json;
use tempfile::TempDir;

use super::admin::Admin;
use super::clients::{self, Shared};
use crate::http::client::Client;
use crate::origin::Origin;
use crate::process::{self, Server};
use crate::{gateway_config, interrupt};

const ORIGIN_DOWNTIME: Duration = Duration::from_millis(100);

pub struct Stage {
    pub gateway: Server,
    pub address: SocketAddr,
    pub admin: Admin,
    origin: Option<Origin>,
    origin_address: SocketAddr,
    /// Counts the versions of the configuration. The route `generation` answers with it.
    generation: u32,
    directory: TempDir,
}

fn write_config(directory: &Path, origin: SocketAddr, generation: u32) -> Result<()> {
    let abort = json!({"http_status": 503, "body": clients::ABORT_BODY, "percentage": 30});
    let faults = [
        (
            "delay",
            json!({"delay": {"duration": clients::DELAY.as_secs_f64()}}),
        ),
        ("leave", json!({"delay": {"duration": 60}})),
        ("abort", json!({"abort": abort})),
        (
            "proxy",
            json!({"abort": {"http_status": 503, "vars": [[["arg_debug", "==", "1"]]]}}),
        ),
        (
            "generation",
            json!({"abort": {"http_status": 200, "body": generation.to_string()}}),
        ),
    ];
    let (mut routes, policies): (Vec<_>, Vec<_>) = (faults.iter())
        .map(|(name, fault)| {
            let policy = gateway_config::policy(name, fault, origin);
            (gateway_config::route(name, name), policy)
        })
        .unzip();
    // Counts must follow a route's name, wherever it moves in the file.
    routes.rotate_left(generation as usize % faults.len());
    gateway_config::write(directory, &routes, &policies)
}

impl Stage {
    pub fn start(program: &Path) -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let origin = Origin::start(0)?;
        let [address, admin] = process::free_addresses()?;
        let admin = Admin::new(admin);
        write_config(directory.path(), origin.address, 0)?;
        let system = json!({
            "listener": {"bind": address.ip(), "port": address.port()},
            "runtime": {"workers": 2},
            "admin": admin.section(),
        });
        let command = gateway_config::command(program, directory.path(), &system)?;
        let mut gateway = Server::spawn(command, directory.path(), None)?;
        let ready = interrupt::wait_for("/readyz", || {
            gateway.require_running()?;
            Ok(admin.is_ready().then_some(()))
        });
        ready.map_err(|error| gateway.explain(error))?;
        Ok(Self {
            gateway,
            address,
            admin,
            origin_address: origin.address,
            origin: Some(origin),
            generation: 0,
            directory,
        })
    }

    pub fn restart_origin(&mut self, shared: &Shared) -> Result<()> {
        shared.origin_outage.during(|| {
            self.origin = None;
            interrupt::sleep(ORIGIN_DOWNTIME)?;
            self.origin = Some(Origin::start(self.origin_address.port())?);
            Ok(())
        })
    }

    pub fn reload_by_file(&mut self) -> Result<()> {
        self.generation += 1;
        write_config(self.directory.path(), self.origin_address, self.generation)?;
        let mut client = Client::connect(self.address, None)?;
        interrupt::wait_for("the new file to be served", || {
            let served = client.fetch("/generation", "")?.body;
            Ok((served == self.generation.to_string().as_bytes()).then_some(()))
        })
    }

    pub fn reload_by_signal(&self) -> Result<()> {
        let reloads = || {
            anyhow::Ok(
                self.admin
                    .metrics()?
                    .sum("gateway_config_reloads_total", &[]),
            )
        };
        let before = reloads()?;
        self.gateway.signal(Signal::SIGHUP)?;
        interrupt::wait_for("the reload to be counted", || {
            Ok((reloads()? > before).then_some(()))
        })
    }

    pub fn upgrade(&mut self, shared: &Shared) -> Result<()> {
        let _no_leavers = shared.pause_leavers();
        shared.upgrade.during(|| {
            self.gateway.signal(Signal::SIGUSR2)?;
            let successor = interrupt::wait_for("a new process to answer", || {
                Ok(Some(self.admin.pid()?).filter(|&pid| pid != self.gateway.pid()))
            })?;
            self.gateway.hand_over_to(successor)
        })
    }

    pub fn shut_down(&mut self) -> Result<()> {
        self.gateway.signal(Signal::SIGTERM)?;
        self.gateway.wait_for_clean_exit()
    }
}
