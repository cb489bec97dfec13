//! `cargo xtask test`: every test, then the names of those that could not run.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, IsTerminal, Write};
use std::process::Stdio;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use crate::Result;
use crate::workspace::{cargo, spawn};

pub fn run_all(args: &[OsString]) -> Result {
    let mut command = cargo("test");
    command.args(["--workspace", "--no-fail-fast"]).args(args);
    if io::stderr().is_terminal() && std::env::var_os("CARGO_TERM_COLOR").is_none() {
        command.env("CARGO_TERM_COLOR", "always");
    }
    let mut tests = spawn(command.stderr(Stdio::piped()))?;
    let log = BufReader::new(tests.stderr.take().expect("stderr is piped"));
    let (found, skips) = mpsc::channel();
    thread::spawn(move || -> io::Result<()> {
        for line in log.split(b'\n') {
            let mut line = line?;
            if let Some(skip) = skip_notice(&String::from_utf8_lossy(&line)) {
                found.send(skip.to_owned()).ok();
            }
            line.push(b'\n');
            io::stderr().write_all(&line)?;
        }
        Ok(())
    });
    let status = tests.wait()?;

    // With a timeout, since a process that a failed test left behind can hold the pipe open.
    let next = || skips.recv_timeout(Duration::from_secs(1)).ok();
    let skipped: BTreeSet<String> = std::iter::from_fn(next).collect();
    if !skipped.is_empty() {
        println!(
            "\nSkipped, though counted as passed above ({}):",
            skipped.len()
        );
        skipped.iter().for_each(|skip| println!("  {skip}"));
    }
    if !status.success() {
        return Err(format!("`cargo test` failed ({status})").into());
    }
    if skipped.is_empty() {
        println!("\nNo test was skipped.");
    }
    Ok(())
}

/// The `NAME: WHY` of a line `SKIPPED NAME: WHY`, which may follow another test's output.
fn skip_notice(line: &str) -> Option<&str> {
    let (_, notice) = line.split_once("SKIPPED ")?;
    notice.contains(": ").then_some(notice.trim_end())
}

#[cfg(test)]
mod tests {
    use super::skip_notice;

    #[test]
    fn finds_skip_notices_and_nothing_else() {
        let notice = Some("pin::replaces: needs root");
        assert_eq!(skip_notice("SKIPPED pin::replaces: needs root"), notice);
        assert_eq!(
            skip_notice("a log lineSKIPPED pin::replaces: needs root\r"),
            notice
        );
        assert_eq!(skip_notice("   Compiling gateway: v0.1.0"), None);
        assert_eq!(skip_notice("SKIPPED nothing"), None);
    }
}
