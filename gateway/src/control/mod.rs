//! The control plane's state: the configuration in force, and the one way to change it.
//!
//! A change is compiled here, published to every worker, and acknowledged before it returns.

mod edit;
mod origins;
mod watch;
mod workers;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use edit::{Action, Collection, Edit, parse_object};
use gateway_policy::{Config, Document, Loaded, load_document};
use gateway_proxy::{Command, Shared, Snapshot};
pub use origins::{Endpoints, Origins};
pub use watch::Stamp;
use workers::Workers;

use crate::experiments::Board;
use crate::files::{self, Rejection};
use crate::fleet::Fleet;
use crate::metrics::{Counts, Ledger, Metric};

pub struct Control {
    pub shared: Arc<Shared>,
    pub workers: Workers,
    pub has_ebpf: bool,
    pub board: tokio::sync::Mutex<Board>,
    pub fleet: Option<Arc<Fleet>>,
    /// The file of routes and policies, if they come from one.
    file: Option<PathBuf>,
    ledger: Mutex<Ledger>,
    /// The one in force is last. Those before it are kept until no request uses them, so that a
    /// worker never spends its time on freeing one.
    snapshots: Mutex<Vec<Arc<Snapshot>>>,
    /// Held through a change, so that changes apply one at a time.
    writer: tokio::sync::Mutex<Writer>,
    /// The service is ending, and not just this process.
    stopping: AtomicBool,
    /// In an upgrade, the counts that the successor starts from. Scrapes here get these, since a
    /// counter that then fell back would look like a restart.
    pub handed_counts: Mutex<Option<Counts>>,
}

pub struct Writer {
    origins: Origins,
    /// The file as it was when last loaded, well or not.
    loaded: Stamp,
    /// Another process has taken over, so a change made here would be lost.
    pub replaced: bool,
}

/// A first configuration, with its files read but no name resolved.
pub struct Initial {
    pub config: Config,
    pub origins: Origins,
    pub endpoints: Endpoints,
    pub file: Option<(PathBuf, Stamp)>,
    pub fleet: Option<Fleet>,
}

/// A configuration that has passed every check, and its warnings.
pub struct Prepared(Snapshot, Rejection);

#[derive(Debug)]
pub enum ChangeError {
    Invalid(Rejection),
    NotFound,
    Conflict(String),
    Unavailable(String),
    Failed(String),
}

impl ChangeError {
    pub fn replaced() -> Self {
        Self::Unavailable("an upgrade has replaced this process; try again".into())
    }
}

impl From<Rejection> for ChangeError {
    fn from(rejection: Rejection) -> Self {
        Self::Invalid(rejection)
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs slow work off the control plane's one thread, so that probes are still answered.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work)
        .await
        .unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

impl Control {
    pub async fn new(
        shared: Arc<Shared>,
        mut ledger: Ledger,
        board: Board,
        initial: Initial,
    ) -> Result<Arc<Self>, Rejection> {
        let Initial {
            config,
            mut origins,
            endpoints,
            file,
            fleet,
        } = initial;
        let snapshot = ledger.bind(config, endpoints)?;
        origins.resolve().await;
        let (file, loaded) = file.unzip();
        Ok(Arc::new(Self {
            shared,
            workers: Workers::default(),
            board: tokio::sync::Mutex::new(board),
            has_ebpf: ledger.has_ebpf(),
            fleet: fleet.map(Arc::new),
            file,
            ledger: Mutex::new(ledger),
            snapshots: Mutex::new(vec![Arc::new(snapshot)]),
            writer: tokio::sync::Mutex::new(Writer {
                origins,
                loaded: loaded.unwrap_or_default(),
                replaced: false,
            }),
            stopping: AtomicBool::new(false),
            handed_counts: Mutex::default(),
        }))
    }

    pub fn snapshot(&self) -> Arc<Snapshot> {
        lock(&self.snapshots)
            .last()
            .expect("one is always in force")
            .clone()
    }

    pub async fn with_ledger<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&mut Ledger, &Self) -> T + Send + 'static,
    ) -> T {
        let control = self.clone();
        off_thread(move || work(&mut lock(&control.ledger), &control)).await
    }

    pub async fn counts(self: &Arc<Self>) -> Result<Counts, gateway_counters::Error> {
        let collect = |ledger: &mut Ledger, control: &Self| {
            ledger.collect(&control.shared, &control.snapshot().config)
        };
        let mut counts = self.with_ledger(collect).await?;
        let board = self.board.lock().await;
        counts.add(Metric::Halted, &[], board.halt.is_some().into());
        board
            .running()
            .for_each(|experiment| counts.add(Metric::Experiments, &[&experiment.plan.route], 1));
        Ok(counts)
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Relaxed)
    }

    pub async fn drain(&self, has_successor: bool) {
        self.stopping.store(!has_successor, Relaxed);
        self.workers.command(Command::Drain).await;
    }

    pub async fn writer(&self) -> Result<tokio::sync::MutexGuard<'_, Writer>, ChangeError> {
        let writer = self.writer.lock().await;
        match writer.replaced {
            true => Err(ChangeError::replaced()),
            false => Ok(writer),
        }
    }

    /// Loads the file, or what etcd has, again. `cause` is for the log.
    pub async fn reload(self: &Arc<Self>, cause: &'static str) -> Result<(), ChangeError> {
        if let Some(fleet) = &self.fleet {
            return fleet.reload(self, cause).await;
        }
        let Some(path) = self.file.clone() else {
            return Err(ChangeError::Conflict(
                "the configuration does not come from a file".into(),
            ));
        };
        let mut writer = self.writer().await?;
        writer.loaded = Stamp::of(std::slice::from_ref(&path));
        let prepared = self
            .prepare(&mut writer, move |options| {
                files::load_routes(&path, options)
            })
            .await;
        Ok(self.conclude_reload(&mut writer, prepared, cause).await?)
    }

    /// Puts it in force or refuses it, and counts and logs which.
    pub async fn conclude_reload(
        self: &Arc<Self>,
        writer: &mut Writer,
        prepared: Result<Prepared, Rejection>,
        cause: &'static str,
    ) -> Result<(), Rejection> {
        let succeeded = prepared.is_ok();
        let outcome = match prepared {
            Ok(prepared) => {
                self.put_in_force(writer, prepared).await;
                Ok(())
            }
            Err(rejection) => Err(rejection),
        };
        self.with_ledger(move |ledger, _| ledger.count_reload(succeeded))
            .await;
        match &outcome {
            Ok(()) => tracing::info!(cause, "reloaded the configuration"),
            Err(errors) => {
                tracing::error!(cause, %errors, "the new configuration is refused; the last good one keeps serving")
            }
        }
        outcome
    }

    /// Outside a fleet, the result lasts until the file is next loaded.
    pub async fn edit(self: &Arc<Self>, edit: Edit) -> Result<(), ChangeError> {
        if let Some(fleet) = &self.fleet {
            return fleet.edit(self, &edit).await;
        }
        let mut writer = self.writer().await?;
        let document = edit.applied_to(&self.snapshot().config)?;
        Ok(self.apply(&mut writer, document).await?)
    }

    pub async fn apply(
        self: &Arc<Self>,
        writer: &mut Writer,
        document: Document,
    ) -> Result<(), Rejection> {
        let prepared = self
            .prepare(writer, move |options| load_document(&document, options))
            .await?;
        self.put_in_force(writer, prepared).await;
        Ok(())
    }

    /// The half of a change that can fail. A fleet's transaction comes between the two.
    pub async fn prepare(
        self: &Arc<Self>,
        writer: &mut Writer,
        load: impl FnOnce(&gateway_policy::LoadOptions<'_>) -> Loaded<Config> + Send + 'static,
    ) -> Result<Prepared, Rejection> {
        let (previous, has_ebpf) = (self.snapshot(), self.has_ebpf);
        let mut rejection = Rejection::default();
        let loaded =
            off_thread(move || load(&files::options(has_ebpf, Some(&previous.config)))).await;
        let Some(config) = rejection.take(loaded) else {
            return Err(rejection);
        };
        let endpoints = writer.origins.bind(&config)?;
        let snapshot = self
            .with_ledger(|ledger, _| ledger.bind(config, endpoints))
            .await?;
        Ok(Prepared(snapshot, rejection))
    }

    pub async fn put_in_force(&self, writer: &mut Writer, Prepared(snapshot, warnings): Prepared) {
        warnings.log_as_warnings();
        writer.origins.resolve().await;
        let snapshot = Arc::new(snapshot);
        lock(&self.snapshots).push(snapshot.clone());
        self.workers.command(Command::Publish(snapshot)).await;
    }

    /// Reloads whenever the file changes.
    pub async fn watch_file(self: Arc<Self>) {
        let Some(paths) = self.file.clone().map(|path| [path]) else {
            return;
        };
        let mut seen = self.writer.lock().await.loaded.clone();
        loop {
            seen = seen.changed(&paths).await;
            // A signal or the API may have loaded it meanwhile, and admin writes may have followed.
            if seen != self.writer.lock().await.loaded {
                let _ = self.reload("the file changed").await;
            }
        }
    }

    /// Frees what no request uses any more, and brings the eBPF map up to date.
    pub async fn keep_house(self: &Arc<Self>) {
        self.with_ledger(|ledger, control| {
            let unused: Vec<Arc<Snapshot>> = {
                let mut snapshots = lock(&control.snapshots);
                let retired = ..snapshots.len() - 1;
                snapshots
                    .extract_if(retired, |snapshot| Arc::strong_count(snapshot) == 1)
                    .collect()
            };
            if !unused.is_empty() {
                drop(unused);
                ledger.forget_unused();
                crate::memory::release_unused();
            }
            ledger.fold();
        })
        .await;
    }
}
