//! Regular expressions. Workers share the automaton, and each searches with a cache of its own.

use ahash::AHashMap;
use regex_automata::Input;
use regex_automata::meta::{BuildError, Cache, Regex};
use regex_automata::util::syntax;
use regex_syntax::ast::ErrorKind;
use std::sync::{Arc, Weak};

/// The patterns of one load, so that each is compiled once however many rules repeat it.
#[derive(Default)]
pub(crate) struct Patterns(AHashMap<(String, bool), Arc<Regex>>);

impl Patterns {
    /// The error does not quote the pattern, which may have come from the environment.
    pub fn compile(&mut self, pattern: &str, ignore_case: bool) -> Result<Arc<Regex>, String> {
        let key = (pattern.to_owned(), ignore_case);
        if let Some(regex) = self.0.get(&key) {
            return Ok(regex.clone());
        }
        let built = Regex::builder()
            .syntax(
                syntax::Config::new()
                    .utf8(false)
                    .case_insensitive(ignore_case),
            )
            // Each worker has a cache for each pattern, so they are kept small.
            .configure(
                Regex::config()
                    .utf8_empty(false)
                    .hybrid_cache_capacity(512 << 10),
            )
            .build(pattern);
        let regex = Arc::new(built.map_err(|error| cause(&error))?);
        self.0.insert(key, regex.clone());
        Ok(regex)
    }
}

fn cause(error: &BuildError) -> String {
    match error.syntax_error() {
        Some(regex_syntax::Error::Parse(error)) => match error.kind() {
            ErrorKind::UnsupportedLookAround => "look-around is not supported, so that matching takes linear time".into(),
            ErrorKind::UnsupportedBackreference => "back-references (backreferences) are not supported, so that matching takes linear time".into(),
            kind => kind.to_string(),
        },
        Some(regex_syntax::Error::Translate(error)) => error.kind().to_string(),
        _ => "it compiles to more than the limit of 10 MiB".into(),
    }
}

/// One worker's search caches, by the address of their regex. The weak reference keeps that
/// address from being reused.
#[derive(Default)]
pub(crate) struct Searches {
    caches: AHashMap<usize, (Weak<Regex>, Box<Cache>)>,
    sweep_at: usize,
}

impl Searches {
    pub fn is_found(&mut self, regex: &Arc<Regex>, text: &[u8]) -> bool {
        let input = Input::new(text).earliest(true);
        let address = Arc::as_ptr(regex).addr();
        if let Some((_, cache)) = self.caches.get_mut(&address) {
            return regex.search_half_with(cache, &input).is_some();
        }
        // Reloads leave caches behind.
        if self.caches.len() >= self.sweep_at {
            self.caches.retain(|_, (regex, _)| regex.strong_count() > 0);
            self.sweep_at = self.caches.len() * 2;
        }
        let (_, cache) = self
            .caches
            .entry(address)
            .or_insert((Arc::downgrade(regex), Box::new(regex.create_cache())));
        regex.search_half_with(cache, &input).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn caches_of_dropped_patterns_are_freed() {
        let mut searches = Searches::default();
        for reload in 0..50 {
            let regex = Patterns::default()
                .compile(&format!("^a{reload}$"), false)
                .unwrap();
            assert!(searches.is_found(&regex, format!("a{reload}").as_bytes()));
        }
        assert_eq!(searches.caches.len(), 1);
    }
}
