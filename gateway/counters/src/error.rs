use std::io;
use std::path::PathBuf;

use gateway_ebpf::{MAX_ROUTES, MAX_WRITERS};

/// Each displays as one line that includes its cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(
        "loading eBPF is not permitted: grant CAP_BPF (`setcap cap_bpf+ep` on the binary, \
         AmbientCapabilities=CAP_BPF in systemd, or --cap-add BPF in Docker)"
    )]
    NotPermitted,
    #[error("cannot load the eBPF programs, which need Linux 5.11 or later: {0}")]
    Load(String),
    #[error("cannot {action}: {cause}")]
    System { action: String, cause: String },
    #[error("cannot count for {0} threads: the limit is {MAX_WRITERS}")]
    TooManyWriters(usize),
    #[error("cannot count more than {MAX_ROUTES} routes at once")]
    TooManyRoutes,
    #[error("there are no maps to pin, since eBPF is not loaded")]
    NothingToPin,
    #[error(
        "{0:?} is not on a BPF filesystem: mount one (`mount -t bpf bpf /sys/fs/bpf`) and use a \
         directory in it"
    )]
    NotOnBpffs(PathBuf),
    #[error("no counters are pinned in {0:?}: start the gateway with that as its `ebpf.pin_dir`")]
    NotPinned(PathBuf),
    #[error("reading {0:?} is not permitted: run as root, or as the gateway's user")]
    PinNotReadable(PathBuf),
}

type Cause<'a> = &'a (dyn std::error::Error + 'static);

impl Error {
    pub(crate) fn load(cause: impl std::error::Error + 'static) -> Error {
        match os_error(&cause).and_then(io::Error::raw_os_error) {
            Some(libc::EPERM) => Error::NotPermitted,
            _ => Error::Load(one_line(&cause)),
        }
    }

    pub(crate) fn system(action: impl Into<String>, cause: Cause) -> Error {
        Error::System {
            action: action.into(),
            cause: one_line(cause),
        }
    }
}

/// The system's own error, from under aya's layers.
pub(crate) fn os_error<'a>(cause: Cause<'a>) -> Option<&'a io::Error> {
    std::iter::successors(Some(cause), |error| error.source())
        .find_map(|error| error.downcast_ref())
}

pub(crate) fn into_io(cause: impl std::error::Error + Send + Sync + 'static) -> io::Error {
    match os_error(&cause).and_then(io::Error::raw_os_error) {
        Some(code) => io::Error::from_raw_os_error(code),
        None => io::Error::other(cause),
    }
}

/// aya's own text can hold a whole verifier log.
fn one_line(cause: Cause) -> String {
    let text = os_error(cause).map_or_else(|| cause.to_string(), io::Error::to_string);
    text.lines().next().unwrap_or_default().to_owned()
}
