//! Experiments and the halt switch.
//!
//! They have a lock of their own, so that a halt never waits behind a slow reload.

mod board;
mod halt_file;
mod record;

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

pub use board::{Bequest, Board, KEPT_REPORTS};
use gateway_policy::load_experiment;
use gateway_policy::system::System;
use gateway_proxy::Command;
use halt_file::Halt;
pub use record::{Facts, Record, State};
use serde::Serialize;
use serde_json::Value;
use tokio::sync::MutexGuard;

use crate::control::{ChangeError, Control, off_thread};
use crate::files::Rejection;

const CHECK_INTERVAL: Duration = Duration::from_millis(100);

pub const STOPPED_BY_ADMIN: &str = "stopped through the admin API";

/// Where a halt holds.
#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    Node,
    Fleet,
}

/// The board that a process starts with.
pub fn restore(system: &System, workers: usize, in_fleet: bool) -> anyhow::Result<Board> {
    let node =
        in_fleet.then(|| format!("{:016x}", RandomState::new().hash_one(std::process::id())));
    let mut board = Board::new(node, workers);
    let saved = system
        .state_dir
        .as_deref()
        .map(halt_file::load)
        .transpose()?;
    if let Some(Halt { reason, shared }) = saved.flatten() {
        tracing::warn!(
            reason,
            "starting halted: no fault is injected until `gateway resume`"
        );
        (board.halt, board.unshared_halts) = (Some(reason), u32::from(!shared));
    }
    Ok(board)
}

fn halt_of(board: &Board) -> Option<Halt> {
    Some(Halt {
        reason: board.halt.clone()?,
        shared: board.unshared_halts == 0,
    })
}

impl Control {
    /// The board, for a change.
    pub async fn open_board(&self) -> Result<MutexGuard<'_, Board>, ChangeError> {
        let board = self.board.lock().await;
        if board.replaced {
            Err(ChangeError::replaced())
        } else {
            Ok(board)
        }
    }

    /// The board with its stop rules just applied, so that a report never lags its own numbers.
    pub async fn checked_board(&self) -> MutexGuard<'_, Board> {
        let mut board = self.board.lock().await;
        if board.check() {
            self.publish(&board).await;
        }
        board
    }

    pub async fn publish(&self, board: &Board) {
        self.workers
            .command(Command::Overlay(board.overlay()))
            .await;
    }

    pub async fn start_experiment(&self, written: Value) -> Result<(), ChangeError> {
        let (snapshot, has_ebpf) = (self.snapshot(), self.has_ebpf);
        let (loaded, written) = off_thread(move || {
            (
                load_experiment(&written, Some(&snapshot.config), has_ebpf),
                written,
            )
        })
        .await;
        let mut rejection = Rejection::default();
        let Some(plan) = rejection.take(loaded) else {
            return Err(rejection.into());
        };
        rejection.log_as_warnings();
        let (facts, ttl) = (Facts::new(&plan, written), plan.ttl);
        if let Some(fleet) = &self.fleet {
            return fleet.start_experiment(self, facts).await;
        }
        let mut board = self.open_board().await?;
        board.check();
        let started = board
            .admit(&plan.name)
            .map(|()| board.start(plan, facts, ttl, None));
        self.publish(&board).await;
        started
    }

    pub async fn stop_experiment(&self, name: &str) -> Result<(), ChangeError> {
        if let Some(fleet) = &self.fleet {
            return fleet.stop_experiment(self, name).await;
        }
        let mut board = self.open_board().await?;
        board
            .find(name)?
            .end(State::Stopped, STOPPED_BY_ADMIN.to_owned());
        self.publish(&board).await;
        Ok(())
    }

    /// On this node alone.
    pub async fn stop_all_experiments(&self, reason: &str) {
        if let Ok(mut board) = self.open_board().await
            && board.running().next().is_some()
        {
            board
                .records
                .iter_mut()
                .for_each(|record| record.end(State::Stopped, reason.to_owned()));
            self.publish(&board).await;
        }
    }

    pub async fn halt(&self) -> Result<Scope, ChangeError> {
        let mut board = self.open_board().await?;
        let since = humantime::format_rfc3339_seconds(std::time::SystemTime::now());
        let reason = board
            .halt
            .clone()
            .unwrap_or_else(|| format!("halted through the admin API at {since}"));
        // The faults stop first, whatever becomes of the disk or of etcd.
        board.halt(reason);
        board.unshared_halts += 1;
        self.publish(&board).await;
        tracing::warn!("halted: every fault is switched off");
        let saved = self.save_halt(halt_of(&board)).await;
        drop(board);
        if let Some(fleet) = &self.fleet
            && fleet.spread_halt(self).await
        {
            return Ok(Scope::Fleet);
        }
        saved.map(|()| Scope::Node).map_err(|cause| {
            ChangeError::Failed(format!(
                "the gateway is halted, but a restart would undo that: {cause}"
            ))
        })
    }

    pub async fn resume(&self) -> Result<(), ChangeError> {
        if let Some(fleet) = &self.fleet {
            return fleet.resume(self).await;
        }
        let mut board = self.open_board().await?;
        self.save_halt(None).await.map_err(|cause| {
            ChangeError::Failed(format!("the halt switch is left as it was: {cause}"))
        })?;
        (board.halt, board.unshared_halts) = (None, 0);
        self.publish(&board).await;
        tracing::warn!("resumed: faults are injected again");
        Ok(())
    }

    /// For a state that etcd keeps too.
    pub async fn save_halt_or_log(&self, board: &Board) {
        if let Err(cause) = self.save_halt(halt_of(board)).await {
            tracing::error!(cause, "the halt switch is not saved in state_dir");
        }
    }

    async fn save_halt(&self, halt: Option<Halt>) -> Result<(), String> {
        let Some(directory) = self.shared.system.state_dir.clone() else {
            return Ok(());
        };
        off_thread(move || {
            halt_file::save(&directory, halt)
                .map_err(|error| format!("cannot write to {}: {error}", directory.display()))
        })
        .await
    }

    pub async fn supervise_experiments(self: Arc<Self>) {
        loop {
            tokio::time::sleep(CHECK_INTERVAL).await;
            drop(self.checked_board().await);
        }
    }
}
