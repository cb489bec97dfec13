//! Experiments and the halt switch: from the mirror to this node's board.

use std::sync::Arc;
use std::time::Duration;

use gateway_proxy::Observations;
use tokio::time::timeout;

use super::Fleet;
use super::mirror::Mirror;
use crate::control::Control;
use crate::experiments::{Board, State};

const LOSS_CHECK: Duration = Duration::from_millis(250);

impl Fleet {
    pub(super) async fn keep_absorbing(self: Arc<Self>, control: Arc<Control>) {
        let mut mirror = self.mirror.subscribe();
        loop {
            if timeout(LOSS_CHECK, mirror.changed()).await.is_ok() {
                self.absorb(&control).await;
            }
            // Nobody could stop them from another node.
            if self.is_lost() {
                control.stop_all_experiments("this node lost etcd").await;
            }
        }
    }

    pub(super) async fn absorb(&self, control: &Control) {
        let Ok(mut board) = control.open_board().await else {
            return;
        };
        let (before, halt_before) = (board.overlay(), board.halt.clone());
        if self.revision() > 0 {
            reconcile(&mut board, &self.mirror.borrow(), control.has_ebpf);
        }
        if before.halted != board.halt.is_some()
            || !board
                .running()
                .map(Arc::as_ptr)
                .eq(before.experiments.iter().map(Arc::as_ptr))
        {
            control.publish(&board).await;
        }
        if halt_before.is_some() != board.halt.is_some() {
            match &board.halt {
                Some(reason) => {
                    tracing::warn!(reason, "halted with the fleet: every fault is switched off")
                }
                None => tracing::warn!("resumed with the fleet: faults are injected again"),
            }
            control.save_halt_or_log(&board).await;
        }
    }
}

fn reconcile(board: &mut Board, mirror: &Mirror, has_ebpf: bool) {
    for run in mirror.runs.values().map(|run| &run.value) {
        if !board
            .records
            .iter()
            .any(|record| record.facts.is_same_run(run))
        {
            let age = run.started_at.elapsed().unwrap_or_default();
            board.adopt(run.clone(), run.ttl.saturating_sub(age), None, has_ebpf);
        }
    }
    if board.unshared_halts == 0 {
        board.halt = mirror.halt.clone();
    }
    if let Some(reason) = board.halt.clone() {
        board.halt(reason);
    }
    // A lease outlives its experiment's ttl, so what has expired is known by now.
    board.check();
    let node = board.node().to_owned();
    board.records.retain_mut(|record| {
        let id = record.facts.id();
        let run = mirror.runs.get(&id).map(|run| &run.value);
        match run {
            Some(run) if run.state != State::Running => {
                record.end(run.state, run.reason.clone().unwrap_or_default());
                // Of several ends, the one that etcd took first counts.
                (record.facts.state, record.facts.reason) = (run.state, run.reason.clone());
            }
            Some(run) if mirror.leased_at(run).is_some() => {}
            _ => record.end(State::Stopped, "its key was deleted from etcd".to_owned()),
        }
        record.elsewhere = Observations::default();
        mirror
            .shares_of_others(&id, &node)
            .for_each(|share| record.elsewhere.merge(&share.seen));
        run.is_some()
    });
}
