//! Both sides of an upgrade. `handover` has the order of their steps.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use tokio::process::Child;
use tokio::time::timeout;

use super::handover::{self, Channel, Message, State};
use super::sockets::Sockets;
use crate::control::{Control, lock};

const PREPARE_LIMIT: Duration = Duration::from_secs(60);
/// Admin writes wait through this step, so it is short.
const SWITCH_LIMIT: Duration = Duration::from_secs(10);

/// A successor that is killed when dropped, unless it has taken over.
struct Candidate(Option<Child>);

impl Drop for Candidate {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            let _ = child.start_kill();
        }
    }
}

/// Returns once a successor serves. After an error this process is as it was.
pub async fn hand_over(control: &Arc<Control>, sockets: &Sockets) -> anyhow::Result<Channel> {
    let (child, mut channel) = handover::start_successor()?;
    let pid = child.id();
    let mut candidate = Candidate(Some(child));
    let prepare = async {
        channel.send_sockets(sockets).await?;
        ensure!(
            matches!(channel.receive().await?, Message::Prepared),
            "the new process spoke out of turn"
        );
        Ok(())
    };
    timeout(PREPARE_LIMIT, prepare)
        .await
        .context("the new process took too long to start")??;

    let counts = control.counts().await?;
    *lock(&control.handed_counts) = Some(counts.clone());
    let (Ok(mut writer), Ok(mut board)) = (control.writer().await, control.open_board().await)
    else {
        bail!("this process has already been replaced");
    };
    let state = Message::State(State {
        counts,
        board: board.bequeath(),
        fleet: control.fleet.as_ref().map(|fleet| fleet.bequeath(control)),
    });
    let switch = async {
        channel.send(&state).await?;
        ensure!(
            matches!(channel.receive().await?, Message::Serving),
            "the new process spoke out of turn"
        );
        Ok(())
    };
    let switched = timeout(SWITCH_LIMIT, switch)
        .await
        .context("the new process took too long to serve")
        .flatten();
    if let (Err(_), Message::State(state)) = (&switched, &state) {
        board.take_back(&state.board);
        *lock(&control.handed_counts) = None;
    }
    switched?;
    board.retire();
    (writer.replaced, candidate.0) = (true, None);
    tracing::info!(pid, "the new process serves; this one drains");
    Ok(channel)
}

/// Asks the predecessor for its state, and takes it on.
pub async fn take_over(control: &Arc<Control>, predecessor: &mut Channel) -> anyhow::Result<()> {
    predecessor.send(&Message::Prepared).await?;
    let Message::State(State {
        counts,
        board,
        fleet: membership,
    }) = predecessor.receive().await?
    else {
        bail!("the old process spoke out of turn");
    };
    control.board.lock().await.inherit(board, control.has_ebpf);
    match (&control.fleet, membership) {
        (Some(fleet), Some(membership)) => {
            fleet.inherit(control, membership).await?;
            fleet.join(control).await;
        }
        (Some(fleet), None) => {
            fleet.join(control).await;
            ensure!(
                !control.snapshot().routes.is_empty(),
                "etcd has given no routes to serve in place of the file's"
            );
        }
        (None, _) => {}
    }
    control
        .with_ledger(|ledger, _| ledger.inherit(counts))
        .await;
    Ok(())
}

/// Takes on the predecessor's counts until it has ended.
pub async fn follow(control: Arc<Control>, mut predecessor: Channel) {
    while let Ok(Message::Counts(counts, experiments)) = predecessor.receive().await {
        control.board.lock().await.catch_up(experiments);
        control
            .with_ledger(|ledger, _| ledger.inherit(counts))
            .await;
    }
}

pub async fn report_counts(control: &Arc<Control>, successor: &mut Channel) {
    if let Ok(counts) = control.counts().await {
        let report = Message::Counts(counts, control.board.lock().await.facts());
        // A successor that has ended has no use for them.
        let _ = timeout(SWITCH_LIMIT, successor.send(&report)).await;
    }
}
