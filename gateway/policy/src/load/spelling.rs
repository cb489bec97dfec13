//! The nearest right spelling.

/// No key or name is a slip away from anything longer, and comparing is quadratic.
const LONGEST_WORD: usize = 64;

/// The candidate that `word` is a slip away from or, failing that, a part of.
pub(crate) fn nearest<'a>(
    word: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    if word.len() > LONGEST_WORD {
        return None;
    }
    let word = word.to_ascii_lowercase();
    let slips = (word.len() / 3).max(1);
    let distances = candidates
        .into_iter()
        .filter(|candidate| candidate.len() <= LONGEST_WORD)
        .filter_map(|candidate| {
            let distance = strsim::osa_distance(&word, &candidate.to_ascii_lowercase());
            (distance <= slips || (word.len() > 3 && candidate.contains(&word)))
                .then_some((distance, candidate))
        });
    distances
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

/// The help line for an unknown `word`: its nearest spelling, or else the choices if they are few.
pub(crate) fn advice<'a>(
    word: &str,
    candidates: impl Iterator<Item = &'a str> + Clone,
) -> Option<String> {
    const MOST_LISTED: usize = 20;
    if let Some(nearest) = nearest(word, candidates.clone()) {
        return Some(format!("did you mean `{nearest}`?"));
    }
    let choices: Vec<String> = candidates
        .take(MOST_LISTED + 1)
        .map(|choice| format!("`{choice}`"))
        .collect();
    (1..=MOST_LISTED)
        .contains(&choices.len())
        .then(|| format!("the choices are {}", choices.join(", ")))
}
