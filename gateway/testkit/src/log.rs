use std::io::{BufRead, BufReader, Read};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::Value;

use crate::wait::poll;

/// What a process and its successors have written so far.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    pub(crate) fn follow(pipe: impl Read + Send + 'static) -> Self {
        let log = Self::default();
        let lines = log.0.clone();
        thread::spawn(move || {
            for line in BufReader::new(pipe).lines().map_while(Result::ok) {
                lines.lock().unwrap().push(line);
            }
        });
        log
    }

    pub fn lines_with(&self, text: &str) -> Vec<String> {
        let lines = self.0.lock().unwrap();
        lines
            .iter()
            .filter(|line| line.contains(text))
            .cloned()
            .collect()
    }

    /// The JSON lines that contain `text`.
    pub fn events_with(&self, text: &str) -> Vec<Value> {
        let parse = |line: &String| serde_json::from_str(line).expect(line);
        self.lines_with(text).iter().map(parse).collect()
    }

    /// Returns the first line that contains `text`.
    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        let line = poll(|| self.lines_with(text).into_iter().next());
        let Some(line) = line else {
            let all = self.lines_with("").join("\n");
            panic!("nothing was logged with {text:?}:\n{all}");
        };
        line
    }

    /// Leaves the pipe unread while `work` runs, which must not look at the log.
    pub fn stalled<T>(&self, work: impl FnOnce() -> T) -> T {
        let held = self.0.lock().unwrap();
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        drop(held);
        outcome.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}
