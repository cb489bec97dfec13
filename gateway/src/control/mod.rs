//! The control plane's state: the configuration in force, and the one way to change it.
//!
//! A change is compiled here, published to every worker, and acknowledged before it returns.

mod origins;
mod watch;
mod workers;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use gateway_policy::{Config, Document, Loaded, load_document};
use gateway_proxy::{Command, Shared, Snapshot};
pub use origins::{Endpoints, Origins};
pub use watch::Stamp;
use workers::Workers;

use crate::experiments::Board;
use crate::files::{self, Rejection};
use crate::metrics::{Counts, Ledger, Metric};

pub struct Control {
    pub shared: Arc<Shared>,
    pub workers: Workers,
    pub has_ebpf: bool,
    pub board: tokio::sync::Mutex<Board>,
    /// The file of routes and policies, if they come from one.
    file: Option<PathBuf>,
    ledger: Mutex<Ledger>,
    /// The one in force is last. Those before it are kept until no request uses them, so that a
    /// worker never spends its time on freeing one.
    snapshots: Mutex<Vec<Arc<Snapshot>>>,
    /// Held through a change, so that changes apply one at a time.
    writer: tokio::sync::Mutex<Writer>,
    draining: AtomicBool,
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
}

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
        } = initial;
        let snapshot = ledger.bind(config, endpoints)?;
        origins.resolve().await;
        let (file, loaded) = file.unzip();
        Ok(Arc::new(Self {
            shared,
            workers: Workers::default(),
            board: tokio::sync::Mutex::new(board),
            has_ebpf: ledger.has_ebpf(),
            file,
            ledger: Mutex::new(ledger),
            snapshots: Mutex::new(vec![Arc::new(snapshot)]),
            writer: tokio::sync::Mutex::new(Writer {
                origins,
                loaded: loaded.unwrap_or_default(),
                replaced: false,
            }),
            draining: AtomicBool::new(false),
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

    pub fn is_draining(&self) -> bool {
        self.draining.load(Relaxed)
    }

    pub async fn drain(&self) {
        self.draining.store(true, Relaxed);
        self.workers.command(Command::Drain).await;
    }

    pub async fn writer(&self) -> Result<tokio::sync::MutexGuard<'_, Writer>, ChangeError> {
        let writer = self.writer.lock().await;
        match writer.replaced {
            true => Err(ChangeError::replaced()),
            false => Ok(writer),
        }
    }

    /// Loads the file again. `cause` is for the log.
    pub async fn reload(self: &Arc<Self>, cause: &'static str) -> Result<(), ChangeError> {
        let Some(path) = self.file.clone() else {
            return Err(ChangeError::Conflict(
                "the configuration does not come from a file".into(),
            ));
        };
        let mut writer = self.writer().await?;
        writer.loaded = Stamp::of(std::slice::from_ref(&path));
        let outcome = self
            .apply(&mut writer, move |options| {
                files::load_routes(&path, options)
            })
            .await;
        let succeeded = outcome.is_ok();
        self.with_ledger(move |ledger, _| ledger.count_reload(succeeded))
            .await;
        match &outcome {
            Ok(()) => tracing::info!(cause, "reloaded the configuration"),
            Err(errors) => {
                tracing::error!(cause, %errors, "the new configuration is refused; the last good one keeps serving")
            }
        }
        Ok(outcome?)
    }

    /// Applies `change` to a copy of the document of the configuration in force. The result lasts
    /// until the file is next loaded.
    pub async fn edit(
        self: &Arc<Self>,
        change: impl Fn(&Config, &mut Document) -> Result<(), ChangeError>,
    ) -> Result<(), ChangeError> {
        let mut writer = self.writer().await?;
        let current = self.snapshot();
        let mut document = current.config.document.clone();
        change(&current.config, &mut document)?;
        Ok(self
            .apply(&mut writer, move |options| {
                load_document(&document, options)
            })
            .await?)
    }

    async fn apply(
        self: &Arc<Self>,
        writer: &mut Writer,
        load: impl FnOnce(&gateway_policy::LoadOptions<'_>) -> Loaded<Config> + Send + 'static,
    ) -> Result<(), Rejection> {
        let (previous, has_ebpf) = (self.snapshot(), self.has_ebpf);
        let mut rejection = Rejection::default();
        let loaded =
            off_thread(move || load(&files::options(has_ebpf, Some(&previous.config)))).await;
        let Some(config) = rejection.take(loaded) else {
            return Err(rejection);
        };
        let endpoints = writer.origins.bind(&config)?;
        let snapshot = Arc::new(
            self.with_ledger(|ledger, _| ledger.bind(config, endpoints))
                .await?,
        );
        rejection.log_as_warnings();
        writer.origins.resolve().await;
        lock(&self.snapshots).push(snapshot.clone());
        self.workers.command(Command::Publish(snapshot)).await;
        Ok(())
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
            }
            ledger.fold();
        })
        .await;
    }
}
