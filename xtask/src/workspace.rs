//! Where things are, and how to run other programs.

use std::ffi::OsString;
use std::os::unix::process::{CommandExt, parent_id};
use std::path::PathBuf;
use std::process::{self, Child, Command, Stdio};
use std::{env, io};

use crate::Result;

pub fn root() -> PathBuf {
    // Checkouts may share a target directory, so the value at run time comes first.
    let mut dir = env::var_os("CARGO_MANIFEST_DIR")
        .map_or_else(|| env!("CARGO_MANIFEST_DIR").into(), PathBuf::from);
    dir.pop();
    dir
}

/// This program is `TARGET/debug/xtask`, however cargo was told where TARGET is.
pub fn target_dir() -> Result<PathBuf> {
    let mut dir = env::current_exe()?;
    dir.pop();
    dir.pop();
    Ok(dir)
}

pub fn cargo_program() -> OsString {
    env::var_os("CARGO").unwrap_or_else(|| "cargo".into())
}

/// A cargo command on this workspace. It keeps the caller's directory, on which a relative
/// CARGO_TARGET_DIR depends.
pub fn cargo(subcommand: &str) -> Command {
    let mut command = Command::new(cargo_program());
    command
        .args([subcommand, "--manifest-path"])
        .arg(root().join("Cargo.toml"));
    // `cargo run` describes xtask in these. Build scripts that watch them would run again,
    // and again on the next plain `cargo build`.
    for (name, _) in env::vars_os() {
        let bytes = name.as_encoded_bytes();
        if bytes.starts_with(b"CARGO_PKG_") || bytes.starts_with(b"CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

/// Starts a child that the kernel sends SIGTERM when the calling thread ends, even by SIGKILL.
pub fn spawn(command: &mut Command) -> Result<Child> {
    let parent = process::id();
    let follow_parent = move || {
        // SAFETY: this prctl takes a signal number and touches no memory.
        if unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM) } != 0 {
            return Err(io::Error::last_os_error());
        }
        if parent_id() != parent {
            return Err(io::Error::from_raw_os_error(libc::ESRCH));
        }
        Ok(())
    };
    // SAFETY: between fork and exec the closure only makes system calls.
    let child = unsafe { command.pre_exec(follow_parent) }.spawn();
    Ok(child.map_err(|error| format!("cannot start `{}`: {error}", describe(command)))?)
}

/// Runs a command to its end, and returns what it wrote to a piped standard output.
fn finish(command: &mut Command) -> Result<Vec<u8>> {
    let output = spawn(command)?.wait_with_output()?;
    if !output.status.success() {
        return Err(format!("`{}` failed ({})", describe(command), output.status).into());
    }
    Ok(output.stdout)
}

pub fn run(command: &mut Command) -> Result {
    finish(command).map(drop)
}

pub fn output(command: &mut Command) -> Result<String> {
    let text = String::from_utf8(finish(command.stdout(Stdio::piped()))?)?;
    Ok(text.trim().to_owned())
}

fn describe(command: &Command) -> String {
    let words = [command.get_program()]
        .into_iter()
        .chain(command.get_args());
    let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
    words.join(" ")
}
