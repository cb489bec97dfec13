use std::path::Path;

use crate::{pages, read, root};

/// A page without its code blocks.
fn prose(page: &Path) -> String {
    read(page).split("```").step_by(2).collect()
}

fn links(page: &Path) -> Vec<String> {
    let prose = prose(page);
    let targets = prose.split("](").skip(1);
    targets
        .map(|rest| rest.split_once(')').unwrap().0.to_owned())
        .filter(|target| !target.contains("://"))
        .collect()
}

/// As GitHub makes them of headings.
fn anchors(page: &Path) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase();
        let is_dropped = |c: char| !c.is_alphanumeric() && !"-_".contains(c);
        words.replace(' ', "-").replace(is_dropped, "")
    };
    let prose = prose(page);
    let headings = prose.lines().filter(|line| line.starts_with('#'));
    headings.map(anchor).collect()
}

#[test]
fn every_relative_link_resolves() {
    let mut broken = Vec::new();
    for page in pages() {
        for link in links(&page) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = match file {
                "" => page.clone(),
                file => page.parent().unwrap().join(file),
            };
            let has_anchor = || anchors(&target).iter().any(|known| known == anchor);
            if !(target.exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn the_readme_links_to_every_page() {
    let readme = root().join("README.md");
    let linked: Vec<_> = links(&readme)
        .iter()
        .map(|link| root().join(link))
        .collect();
    let mut missing = pages();
    missing.retain(|page| *page != readme && !linked.contains(page));
    assert!(missing.is_empty(), "{missing:?}");
}
