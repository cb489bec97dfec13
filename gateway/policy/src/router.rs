//! Finds the first route in file order that matches, without trying each.
//!
//! Each host has a trie of path segments, as do the routes with no host. Where a path ends, routes
//! are told apart by the value of a header, and only then one by one.

use ahash::AHashMap;
use gateway_wire::{NameId, RequestHead, split_host_port};

type ByText<T> = AHashMap<Box<[u8]>, T>;

/// What a route asks for besides its host and path.
#[derive(Clone, Debug)]
pub(crate) struct Filter {
    pub route: usize,
    pub methods: Vec<String>,
    pub headers: Vec<(NameId, Box<[u8]>)>,
}

impl Filter {
    fn accepts(&self, request: &RequestHead) -> bool {
        (self.methods.is_empty()
            || self
                .methods
                .iter()
                .any(|method| method.as_bytes().eq_ignore_ascii_case(request.method())))
            && self.headers.iter().all(|(name, wanted)| {
                request
                    .fields
                    .get_all(*name)
                    .any(|value| value == &**wanted)
            })
    }
}

/// The routes that share a host and a path. Each list is in file order.
#[derive(Debug, Default)]
struct Candidates {
    plain: Vec<Filter>,
    by_header: AHashMap<NameId, ByText<Vec<Filter>>>,
}

impl Candidates {
    fn insert(&mut self, filter: Filter) {
        // Filed under the header whose value the fewest routes share so far.
        let crowd = |(name, value): &&(NameId, Box<[u8]>)| {
            self.by_header
                .get(name)
                .and_then(|values| values.get(value))
                .map_or(0, Vec::len)
        };
        match filter.headers.iter().min_by_key(crowd).cloned() {
            Some((name, value)) => self
                .by_header
                .entry(name)
                .or_default()
                .entry(value)
                .or_default()
                .push(filter),
            None => self.plain.push(filter),
        }
    }

    fn search(&self, request: &RequestHead, best: &mut usize) {
        let mut try_each = |filters: &[Filter]| {
            if let Some(filter) = filters
                .iter()
                .take_while(|filter| filter.route < *best)
                .find(|filter| filter.accepts(request))
            {
                *best = filter.route;
            }
        };
        try_each(&self.plain);
        if !self.by_header.is_empty() {
            request
                .fields
                .iter()
                .filter_map(|field| self.by_header.get(&field.id)?.get(field.value))
                .for_each(|filters| try_each(filters));
        }
    }
}

#[derive(Debug, Default)]
struct Trie {
    /// The earliest route at or below this node, to skip what cannot win.
    earliest: Option<usize>,
    exact: Option<Box<Candidates>>,
    /// Those that end in `/*` here.
    prefix: Option<Box<Candidates>>,
    literal: ByText<Trie>,
    wildcard: Option<Box<Trie>>,
}

impl Trie {
    fn insert(&mut self, path: &[u8], filter: Filter) {
        self.earliest.get_or_insert(filter.route);
        match split_segment(path) {
            None => self.exact.get_or_insert_default().insert(filter),
            Some((b"*", b"")) => self.prefix.get_or_insert_default().insert(filter),
            Some((b"*", rest)) => self.wildcard.get_or_insert_default().insert(rest, filter),
            Some((segment, rest)) => self
                .literal
                .entry(segment.into())
                .or_default()
                .insert(rest, filter),
        }
    }

    fn search(&self, path: &[u8], request: &RequestHead, best: &mut usize) {
        if self.earliest.is_none_or(|earliest| earliest >= *best) {
            return;
        }
        if let Some(candidates) = &self.prefix {
            candidates.search(request, best);
        }
        if let (Some(candidates), b"") = (&self.exact, path) {
            candidates.search(request, best);
        }
        if self.literal.is_empty() && self.wildcard.is_none() {
            return;
        }
        if let Some((segment, rest)) = split_segment(path) {
            for child in self
                .literal
                .get(segment)
                .into_iter()
                .chain(self.wildcard.as_deref())
            {
                child.search(rest, request, best);
            }
        }
    }
}

/// Splits `/a/b` into `a` and `/b`.
fn split_segment(path: &[u8]) -> Option<(&[u8], &[u8])> {
    let path = path.strip_prefix(b"/")?;
    Some(
        path.split_at(
            path.iter()
                .position(|byte| *byte == b'/')
                .unwrap_or(path.len()),
        ),
    )
}

#[derive(Debug, Default)]
pub(crate) struct Router {
    any_host: Trie,
    /// By lower-case host, with its port if the route gives one.
    hosts: ByText<Trie>,
}

impl Router {
    /// The longest name, a colon and a port.
    pub const MAX_HOST_BYTES: usize = 260;

    /// Routes must come in file order. An empty `host` is any.
    pub fn insert(&mut self, host: &str, path: &[u8], filter: Filter) {
        let trie = if host.is_empty() {
            &mut self.any_host
        } else {
            self.hosts.entry(host.as_bytes().into()).or_default()
        };
        trie.insert(path, filter);
    }

    pub fn find(&self, request: &RequestHead) -> Option<usize> {
        let mut best = usize::MAX;
        self.any_host.search(request.path(), request, &mut best);
        if !self.hosts.is_empty()
            && let Some(authority) = request
                .authority()
                .filter(|authority| authority.len() <= Self::MAX_HOST_BYTES)
        {
            let lowered = &mut [0; Self::MAX_HOST_BYTES][..authority.len()];
            lowered.copy_from_slice(authority);
            lowered.make_ascii_lowercase();
            let (host, port) = split_host_port(lowered);
            for trie in [Some(host), port.map(|_| &*lowered)]
                .into_iter()
                .filter_map(|key| self.hosts.get(key?))
            {
                trie.search(request.path(), request, &mut best);
            }
        }
        (best != usize::MAX).then_some(best)
    }
}
