//! Experiments and the halt switch.
//!
//! They have a lock of their own, so that a halt never waits behind a slow reload.

mod board;
mod halt_file;
mod record;

use std::sync::Arc;
use std::time::Duration;

pub use board::{Bequest, Board};
use gateway_policy::load_experiment;
use gateway_policy::system::System;
use gateway_proxy::Command;
pub use record::Facts;
use record::State;
use serde_json::Value;
use tokio::sync::MutexGuard;

use crate::control::{ChangeError, Control, off_thread};
use crate::files::Rejection;

const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// The board that a process starts with.
pub fn restore(system: &System, workers: usize) -> anyhow::Result<Board> {
    let halt = system
        .state_dir
        .as_deref()
        .map(halt_file::load)
        .transpose()?
        .flatten();
    if let Some(reason) = &halt {
        tracing::warn!(
            reason,
            "starting halted: no fault is injected until `gateway resume`"
        );
    }
    Ok(Board::new(halt, workers))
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
        let mut board = self.open_board().await?;
        board.check();
        let facts = Facts::new(&plan, written);
        let started = board.start(plan, facts);
        self.publish(&board).await;
        started
    }

    pub async fn stop_experiment(&self, name: &str) -> Result<(), ChangeError> {
        let mut board = self.open_board().await?;
        board
            .find(name)?
            .end(State::Stopped, "stopped through the admin API".to_owned());
        self.publish(&board).await;
        Ok(())
    }

    pub async fn halt(&self) -> Result<(), ChangeError> {
        let mut board = self.open_board().await?;
        let since = humantime::format_rfc3339_seconds(std::time::SystemTime::now());
        let reason = board
            .halt
            .clone()
            .unwrap_or_else(|| format!("halted through the admin API at {since}"));
        // The faults stop first, whatever becomes of the disk.
        board.halt(reason);
        self.publish(&board).await;
        tracing::warn!("halted: every fault is switched off");
        let unsaved = |cause| {
            ChangeError::Failed(format!(
                "the gateway is halted, but a restart would undo that: {cause}"
            ))
        };
        self.save_halt(board.halt.clone()).await.map_err(unsaved)
    }

    pub async fn resume(&self) -> Result<(), ChangeError> {
        let mut board = self.open_board().await?;
        self.save_halt(None).await.map_err(|cause| {
            ChangeError::Failed(format!("the halt switch is left as it was: {cause}"))
        })?;
        board.halt = None;
        self.publish(&board).await;
        tracing::warn!("resumed: faults are injected again");
        Ok(())
    }

    async fn save_halt(&self, halt: Option<String>) -> Result<(), String> {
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
