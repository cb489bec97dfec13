//! Gives a map a path on a BPF filesystem.

use std::ffi::CString;
use std::mem::MaybeUninit;
use std::os::unix::ffi::OsStrExt;
use std::path::{self, Path};
use std::{fs, io, process};

use aya::maps::MapData;

use crate::Error;
use crate::error::into_io;

const BPF_FS_MAGIC: u32 = 0xcafe_4a11;

/// Pins under a spare name and renames, so that a reader finds the old map or the new one.
pub(crate) fn replace(map: &MapData, dir: &Path, name: &str) -> Result<(), Error> {
    require_bpffs(dir)?;
    let path = dir.join(name);
    // A BPF filesystem refuses names with a dot.
    let spare = dir.join(format!("{name}_{}", process::id()));
    fs::remove_file(&spare).ok();
    let pinned = fs::create_dir_all(dir)
        .and_then(|()| map.pin(&spare).map_err(into_io))
        .and_then(|()| fs::rename(&spare, &path));
    // Left by a failure, and by renaming over the same file.
    fs::remove_file(&spare).ok();
    pinned.map_err(|error| {
        let hint = match error.kind() {
            io::ErrorKind::PermissionDenied => {
                " (this user must be able to write there, and no name on a BPF filesystem may hold a dot)"
            }
            _ => "",
        };
        Error::system(format!("pin {path:?}{hint}"), &error)
    })
}

/// Judges a directory that does not exist yet by the nearest one above it that does.
pub(crate) fn require_bpffs(dir: &Path) -> Result<(), Error> {
    let absolute = path::absolute(dir).unwrap_or_default();
    match absolute.ancestors().find_map(filesystem_magic) {
        Some(BPF_FS_MAGIC) => Ok(()),
        _ => Err(Error::NotOnBpffs(dir.to_owned())),
    }
}

fn filesystem_magic(path: &Path) -> Option<u32> {
    let path = CString::new(path.as_os_str().as_bytes()).ok()?;
    let mut info = MaybeUninit::<libc::statfs>::uninit();
    // SAFETY: the path ends in a NUL, and `info` is read only once statfs has filled it.
    unsafe {
        (libc::statfs(path.as_ptr(), info.as_mut_ptr()) == 0)
            .then(|| info.assume_init().f_type as u32)
    }
}
