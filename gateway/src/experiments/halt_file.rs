//! The halt switch on disk: `halt.json` in `state_dir`.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

const NAME: &str = "halt.json";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Saved {
    version: u32,
    halted: bool,
    reason: Option<String>,
}

/// Why the gateway is halted, if it is. A file that cannot be read halts it: it may have said so.
pub fn load(directory: &Path) -> anyhow::Result<Option<String>> {
    let path = directory.join(NAME);
    match crate::files::read_bounded(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            fs::create_dir_all(directory)
                .with_context(|| format!("cannot create state_dir {}", directory.display()))?;
            Ok(None)
        }
        bytes => Ok(bytes
            .map_err(Into::into)
            .and_then(|bytes| parse(&bytes))
            .unwrap_or_else(|cause| Some(format!("{} cannot be read: {cause}", path.display())))),
    }
}

fn parse(bytes: &[u8]) -> anyhow::Result<Option<String>> {
    let saved: Saved = serde_json::from_slice(bytes)?;
    ensure!(
        saved.version == VERSION,
        "its format version is {}, and this release reads {VERSION}",
        saved.version
    );
    Ok(saved
        .halted
        .then(|| saved.reason.unwrap_or_else(|| format!("{NAME} says so"))))
}

/// After a crash at any point the file has either the old state or the new.
pub fn save(directory: &Path, halt: Option<String>) -> io::Result<()> {
    let draft = directory.join(format!(".{NAME}.new"));
    let mut file = File::create(&draft)?;
    serde_json::to_writer(
        &mut file,
        &Saved {
            version: VERSION,
            halted: halt.is_some(),
            reason: halt,
        },
    )?;
    file.write_all(b"\n")?;
    file.sync_all()?;
    fs::rename(&draft, directory.join(NAME))?;
    File::open(directory)?.sync_all()
}
