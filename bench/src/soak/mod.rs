//! `bench soak`: mixed traffic through reloads, upgrades and origin restarts, then an audit.

mod admin;
mod audit;
mod clients;
mod stage;

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::{interrupt, process, units};
use audit::Footprint;
use clients::{Ledger, Shared};
use stage::Stage;

/// Upgrades end after this share of the run. Each one would hide a leak, so the rest of the run
/// is one process's life.
const UPGRADING_SHARE: f64 = 0.4;
const SHORTEST_RUN: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Options {
    /// The gateway's binary
    #[arg(long, value_name = "PATH", value_parser = process::existing_program)]
    gateway: PathBuf,
    /// How long to run, at least 10s
    #[arg(long, value_name = "TIME", default_value = "10m", value_parser = units::duration)]
    duration: Duration,
}

#[derive(Default)]
struct History {
    cycles: u32,
    /// One from each process that was replaced.
    across_upgrades: Vec<Footprint>,
    last_process: Vec<Footprint>,
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(
        options.duration >= SHORTEST_RUN,
        "--duration must be at least {SHORTEST_RUN:?}"
    );
    interrupt::watch()?;
    process::adopt_orphans()?;
    let mut stage = Stage::start(&options.gateway)?;
    soak(&mut stage, options.duration).map_err(|error| stage.gateway.explain(error))
}

fn soak(stage: &mut Stage, duration: Duration) -> Result<()> {
    writeln!(
        stdout(),
        "Soaking for {}",
        humantime::format_duration(duration)
    )?;
    let shared = Shared::new(stage.address);
    let history = thread::scope(|scope| {
        let shared = &shared;
        for seed in 0..clients::STAYERS {
            scope.spawn(move || clients::stay(shared, seed));
        }
        for _ in 0..clients::LEAVERS {
            scope.spawn(move || clients::leave(shared));
        }
        let history = disturb(stage, shared, duration);
        shared.stop.store(true, Ordering::Relaxed);
        history
    })?;
    let ledger: Ledger = shared.into_ledger();
    let cycles = history.cycles;
    writeln!(
        stdout(),
        "{} requests, {} of them failed by a restart of the origin\n\
         {cycles} reloads by file, {cycles} by SIGHUP, {cycles} origin restarts, {} upgrades",
        ledger.requests.values().sum::<u64>(),
        ledger.excused,
        history.across_upgrades.len(),
    )?;

    let mut findings = vec![
        audit::failures(&ledger),
        audit::counters(&ledger, &stage.admin)?,
    ];
    findings.push(audit::flatness("across upgrades", &history.across_upgrades));
    findings.push(audit::flatness(
        "within the last process",
        &history.last_process,
    ));
    for finding in &findings {
        let verdict = if finding.passed { "ok" } else { "FAILED" };
        writeln!(stdout(), "{verdict:>6}  {}", finding.text)?;
    }
    stage.shut_down()?;
    ensure!(
        findings.iter().all(|finding| finding.passed),
        "the soak failed"
    );
    Ok(())
}

/// Goes through every kind of disturbance in turn until the time is up.
fn disturb(stage: &mut Stage, shared: &Shared, duration: Duration) -> Result<History> {
    let pause = (duration / 300).clamp(Duration::from_millis(200), Duration::from_secs(2));
    let bar = ProgressBar::new(duration.as_secs())
        .with_style(ProgressStyle::with_template(
            "{bar:40} {elapsed_precise} {msg}",
        )?)
        .with_finish(ProgressFinish::AndClear);
    let start = Instant::now();
    let mut history = History::default();
    while start.elapsed() < duration {
        let mut settle = |stage: &mut Stage| {
            interrupt::sleep(pause)?;
            stage.gateway.require_running()?;
            let footprint = Footprint::of(&stage.gateway)?;
            bar.set_position(start.elapsed().as_secs());
            bar.set_message(footprint.to_string());
            history.last_process.push(footprint);
            anyhow::Ok(())
        };
        stage.restart_origin(shared).context("origin restart")?;
        settle(stage)?;
        stage.reload_by_file().context("reload by file")?;
        settle(stage)?;
        stage.reload_by_signal().context("reload by SIGHUP")?;
        settle(stage)?;
        history.cycles += 1;
        if start.elapsed() < duration.mul_f64(UPGRADING_SHARE) {
            history.across_upgrades.extend(history.last_process.pop());
            history.last_process.clear();
            stage.upgrade(shared).context("upgrade by SIGUSR2")?;
            interrupt::sleep(pause)?;
        }
    }
    Ok(history)
}
