use std::sync::OnceLock;

use gateway_proxy::{Command, WorkerHandle};
use tokio::sync::mpsc;

/// The workers, once they run.
#[derive(Default)]
pub struct Workers(OnceLock<Vec<WorkerHandle>>);

impl Workers {
    pub fn set(&self, handles: Vec<WorkerHandle>) {
        let _ = self.0.set(handles);
    }

    /// Returns once every worker has obeyed.
    pub async fn command(&self, command: Command) {
        let (receipt, mut all_returned) = mpsc::channel::<()>(1);
        self.handles()
            .for_each(|worker| worker.send(command.clone(), receipt.clone()));
        drop(receipt);
        all_returned.recv().await;
    }

    pub fn any_ended(&self) -> bool {
        self.handles().any(WorkerHandle::has_ended)
    }

    pub fn all_ended(&self) -> bool {
        self.handles().all(WorkerHandle::has_ended)
    }

    fn handles(&self) -> impl Iterator<Item = &WorkerHandle> {
        self.0.get().into_iter().flatten()
    }
}
