//! Structured logs on standard error. A thread of their own writes them, so that a slow reader
//! never stalls a worker: when its queue is full, lines are dropped and counted.

use std::io::{self, BufWriter, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use anyhow::Context;
use gateway_policy::system::{LogFormat, Logging};
use gateway_proxy::ACCESS_LOG;
use tracing_subscriber::EnvFilter;

const QUEUED_LINES: usize = 8192;
/// How long an exit waits for a reader that has stopped.
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

static DROPPED_LINES: AtomicU64 = AtomicU64::new(0);

pub fn dropped_lines() -> u64 {
    DROPPED_LINES.load(Relaxed)
}

enum Entry {
    Line(Vec<u8>),
    /// The sender is dropped once all before it is written.
    Flush(#[expect(dead_code)] mpsc::Sender<()>),
}

#[derive(Clone)]
struct Queue(SyncSender<Entry>);

/// Writes out the queued lines when dropped.
pub struct FlushOnDrop(Queue);

pub fn start(logging: &Logging) -> anyhow::Result<FlushOnDrop> {
    let level = std::env::var("RUST_LOG")
        .ok()
        .filter(|level| !level.is_empty());
    let level = level.as_deref().unwrap_or(&logging.level);
    // A level that names only modules, perhaps another program's, must not silence warnings.
    // `logging.access` alone decides which requests are logged.
    let filter =
        EnvFilter::try_new(format!("warn,{level},{ACCESS_LOG}=info")).with_context(|| {
            format!("the log level {level:?} (from RUST_LOG or logging.level) is invalid")
        })?;
    let (sender, entries) = mpsc::sync_channel(QUEUED_LINES);
    std::thread::Builder::new()
        .name("log".into())
        .spawn(move || write_entries(&entries))?;
    let queue = Queue(sender);
    let writer = queue.clone();
    let subscriber = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(move || writer.clone());
    match logging.format {
        LogFormat::Json => subscriber.json().flatten_event(true).try_init(),
        LogFormat::Text => subscriber.try_init(),
    }
    .map_err(anyhow::Error::from_boxed)?;
    std::panic::set_hook(Box::new(
        |panic| tracing::error!(%panic, "a bug ended one task; please report it"),
    ));
    Ok(FlushOnDrop(queue))
}

fn write_entries(entries: &Receiver<Entry>) {
    let mut out = BufWriter::new(io::stderr());
    while let Ok(first) = entries.recv() {
        for entry in std::iter::once(first).chain(entries.try_iter()) {
            let written = match &entry {
                Entry::Line(line) => out.write_all(line),
                Entry::Flush(_) => out.flush(),
            };
            DROPPED_LINES.fetch_add(written.is_err().into(), Relaxed);
        }
        let _ = out.flush();
    }
}

impl Write for Queue {
    /// The formatter writes each line whole.
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.0.try_send(Entry::Line(line.to_vec())).is_err() {
            DROPPED_LINES.fetch_add(1, Relaxed);
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for FlushOnDrop {
    fn drop(&mut self) {
        let (flushed, wait) = mpsc::channel();
        let queue = self.0.clone();
        // The queue may be full, and its reader may never come back.
        let _ =
            std::thread::Builder::new().spawn(move || queue.0.send(Entry::Flush(flushed)).is_ok());
        let _ = wait.recv_timeout(FLUSH_LIMIT);
    }
}
