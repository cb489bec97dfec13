//! The admin API's writes to experiments and the halt switch.
//!
//! Each goes to etcd, and reaches this node's board through the mirror, as it does any other's.

use std::time::{Duration, Instant};

use serde_json::json;
use tokio::time::timeout;

use super::etcd::{Txn, unavailable, unconfirmed};
use super::keys::{EXPERIMENTS, HALT, RUNS, SHARES};
use super::share::{self, News};
use super::{CONTENTION_LIMIT, Fleet, Link};
use crate::control::{ChangeError, Control};
use crate::experiments::{Facts, KEPT_REPORTS, STOPPED_BY_ADMIN, State};

/// Nodes end an experiment on time themselves. The lease is for when no node is left to.
const LEASE_MARGIN_SECONDS: u64 = 3;
/// Old reports are deleted by the transaction that starts a run, which takes 128 operations.
const MAX_PRUNED: usize = 32;
/// The halt holds on this node already; this bounds the wait to learn whether it holds on all.
const HALT_PATIENCE: Duration = Duration::from_millis(2500);

impl Fleet {
    pub async fn start_experiment(
        &self,
        control: &Control,
        facts: Facts,
    ) -> Result<(), ChangeError> {
        self.find_quorum().await?;
        let (id, began) = (facts.id(), Instant::now());
        let leased = self.keys.item(EXPERIMENTS, &facts.name);
        while began.elapsed() < CONTENTION_LIMIT {
            self.catch_up(&self.keys.board()).await?;
            self.absorb(control).await;
            // A run that has only just ended here still holds its name.
            self.share_runs(control, News::Urgent)
                .await
                .map_err(unavailable)?;
            self.absorb(control).await;
            control.open_board().await?.admit(&facts.name)?;
            let txn = {
                let mirror = self.mirror.borrow();
                if mirror.is_leased(&facts.name) {
                    let cause = format!(
                        "the experiment {:?} is still running on other nodes",
                        facts.name
                    );
                    return Err(ChangeError::Conflict(cause));
                }
                let guarded = Txn::default()
                    .if_absent(&leased)
                    .if_absent(&self.keys.one(HALT));
                mirror
                    .ended_runs()
                    .rev()
                    .skip(KEPT_REPORTS)
                    .take(MAX_PRUNED)
                    .fold(guarded, |txn, id| {
                        txn.delete(&self.keys.item(RUNS, id))
                            .delete(&self.keys.under(&format!("{SHARES}/{id}")))
                    })
            };
            let lease = self
                .etcd
                .grant_lease(facts.ttl.as_secs() + LEASE_MARGIN_SECONDS)
                .await
                .map_err(unavailable)?;
            let txn = txn
                .put_leased(&leased, &id, lease)
                .put(&self.keys.item(RUNS, &id), json!(facts).to_string());
            if self.commit(control, &txn).await? {
                return Ok(());
            }
        }
        Err(super::contended())
    }

    pub async fn stop_experiment(&self, control: &Control, name: &str) -> Result<(), ChangeError> {
        self.find_quorum().await?;
        let began = Instant::now();
        while began.elapsed() < CONTENTION_LIMIT {
            self.catch_up(&self.keys.board()).await?;
            self.absorb(control).await;
            let id = control.open_board().await?.find(name)?.facts.id();
            let txn = {
                let mirror = self.mirror.borrow();
                match mirror
                    .runs
                    .get(&id)
                    .filter(|run| run.value.state == State::Running)
                {
                    Some(run) => share::end(
                        &self.keys,
                        &mirror,
                        run,
                        State::Stopped,
                        STOPPED_BY_ADMIN.to_owned(),
                    ),
                    None => return Ok(()),
                }
            };
            if self.commit(control, &txn).await? {
                return Ok(());
            }
        }
        Err(super::contended())
    }

    /// Returns whether the halt of this node has reached etcd. If not, it will when it can.
    pub async fn spread_halt(&self, control: &Control) -> bool {
        *self.link.borrow() != Link::Down
            && matches!(
                timeout(HALT_PATIENCE, self.share_halt(control)).await,
                Ok(Ok(()))
            )
    }

    pub async fn resume(&self, control: &Control) -> Result<(), ChangeError> {
        self.find_quorum().await?;
        self.catch_up(&self.keys.board()).await?;
        let _turn = self.halt_turn.lock().await;
        let asked = control.open_board().await?.unshared_halts;
        let resume = Txn::default().delete(&self.keys.one(HALT));
        let revision = self
            .etcd
            .write(&resume)
            .await
            .map_err(unconfirmed)?
            .header
            .revision;
        // Deleting a key that is not there makes no event.
        self.await_mirror(|mirror| mirror.revision >= revision || mirror.halt.is_none())
            .await
            .map_err(unconfirmed)?;
        self.settle_halts(control, asked).await;
        Ok(())
    }

    /// Returns whether its conditions held. If so, it is in force on this node.
    async fn commit(&self, control: &Control, txn: &Txn) -> Result<bool, ChangeError> {
        let outcome = self.etcd.write(txn).await.map_err(unconfirmed)?;
        if outcome.succeeded {
            self.await_mirror(|mirror| mirror.revision >= outcome.header.revision)
                .await
                .map_err(unconfirmed)?;
            self.absorb(control).await;
        }
        Ok(outcome.succeeded)
    }
}
