//! The licences of what the binary holds, which must go wherever it goes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;
use std::path::Path;

use serde_json::Value;

use crate::Result;
use crate::workspace::{cargo, output, root};

const FILE_NAMES: [&str; 5] = ["LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "NOTICE"];

/// Each text, with the components that ship it.
type Texts = BTreeMap<String, BTreeSet<String>>;

pub fn third_party() -> Result<String> {
    // Unlike `cargo metadata`, this resolves features for the one package.
    let tree = output(cargo("tree").args([
        "--locked",
        "--package=gateway",
        "--edges=normal,no-proc-macro",
        "--prefix=none",
        "--no-dedupe",
    ]))?;
    let linked: BTreeSet<&str> = tree.lines().collect();
    let metadata: Value = serde_json::from_str(&output(cargo("metadata").args([
        "--locked",
        "--format-version=1",
        "--filter-platform=host-tuple",
    ]))?)?;

    let mut notices = "gateway includes these components.\n\nuPlot: MIT\n".to_owned();
    let uplot = fs::read_to_string(root().join("gateway/dashboard/vendor/uPlot.LICENSE"))?;
    let mut texts = Texts::from([(uplot, ["uPlot".to_owned()].into())]);
    for package in metadata["packages"].as_array().into_iter().flatten() {
        let field = |name: &str| package[name].as_str().unwrap_or_default();
        // The workspace's own crates never match: the tree adds their paths.
        let name = format!("{} v{}", field("name"), field("version"));
        if linked.contains(name.as_str()) {
            writeln!(
                notices,
                "{name}: {} <{}>",
                field("license"),
                field("repository")
            )?;
            let directory = Path::new(field("manifest_path")).with_file_name("");
            collect(&directory, &name, &mut texts)?;
        }
    }
    for (text, components) in texts {
        let components = Vec::from_iter(components).join(", ");
        writeln!(notices, "\n======== {components}\n\n{}", text.trim_end())?;
    }
    Ok(notices)
}

/// Looks below the top too, where bundled C code has its own licence.
fn collect(directory: &Path, component: &str, texts: &mut Texts) -> Result {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_uppercase();
        if entry.file_type()?.is_dir() {
            collect(&entry.path(), component, texts)?;
        } else if FILE_NAMES.iter().any(|start| name.starts_with(start)) {
            let text = String::from_utf8_lossy(&fs::read(entry.path())?).into_owned();
            texts.entry(text).or_default().insert(component.to_owned());
        }
    }
    Ok(())
}
