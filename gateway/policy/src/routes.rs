//! Routes as they are configured.

use crate::headers;
use crate::load::reader::At;
use crate::load::record::{optional, or, record, required, section};
use crate::load::shape::{self, Shape, Text, list};
use crate::load::tree::{Kind, Place};
use crate::router::{Filter, Router};
use crate::vars::Scope;
use crate::vars::escape::percent_encode;
use gateway_wire::{is_token, normalise_path, split_host_port};
use serde_json::{Value, json};

/// It bounds the depth of a search.
const MAX_SEGMENTS: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    pub name: String,
    /// An index into the configuration's `policies`.
    pub policy: usize,
}

record! {
    pub(crate) struct RouteSpec {
        /// Unique; counters are kept by it.
        name: Option<String> = required(shape::name()),
        /// What a request must have, all of it. Default: every request matches.
        matcher as "match": MatchSpec = section(),
        /// The name of the policy that handles the request.
        policy: Option<String> = required(Text),
    }
}

record! {
    pub(crate) struct MatchSpec {
        /// Exact; or ending in /* for a prefix and all below it; `*` alone is any one segment.
        path: Option<(String, Place)> = optional(Text.placed()),
        /// Any one of these, in any case.
        methods: Vec<String> = or(list(Text.then(check_method)), Vec::new()),
        /// Each name with exactly this value.
        headers: Vec<(String, String)> = or(HeaderValues, Vec::new()),
        /// In any case. Without a port, it matches any port.
        host: String = or(Text.then(check_host), String::new()),
    }
}

struct HeaderValues;

impl Shape for HeaderValues {
    type Value = Vec<(String, String)>;

    fn read(&self, at: At) -> Option<Self::Value> {
        let Kind::Map(_) = at.kind() else {
            return at.mismatch("a map of header names and values");
        };
        let header = |(name, value): (At, At)| {
            let (name, text) = (headers::read_name(name), value.text()?);
            headers::check_value(text.as_bytes(), value);
            Some((name?, text.trim().to_owned()))
        };
        Some(at.entries().filter_map(header).collect())
    }

    fn schema(&self) -> Value {
        json!({"type": "object", "additionalProperties": Text.schema()})
    }
}

fn check_method(method: String, at: At) -> Option<String> {
    if is_token(method.as_bytes()) {
        Some(method)
    } else {
        at.mismatch("one method, such as GET")
    }
}

fn check_host(host: String, at: At) -> Option<String> {
    let is_host = match split_host_port(host.as_bytes()).0 {
        [b'[', address @ .., b']'] => address
            .iter()
            .all(|byte| byte.is_ascii_hexdigit() || b":.".contains(byte)),
        name => name
            .iter()
            .all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(byte)),
    };
    if is_host && host.len() <= Router::MAX_HOST_BYTES {
        Some(host.to_ascii_lowercase())
    } else {
        at.mismatch("one exact host, such as shop.example.com, shop.example.com:8080 or \"[::1]\"")
    }
}

/// A configured path, as it stands in a normalised request.
pub(crate) fn wire_path(path: &str, at: At) -> Option<Vec<u8>> {
    if !path.starts_with('/') || path.contains(['?', '#']) {
        return at.mismatch("a path that starts with `/` and has no query, such as /api or /api/*");
    }
    let mut bytes = Vec::with_capacity(path.len());
    percent_encode(path.as_bytes(), |byte| !byte.is_ascii_graphic(), &mut bytes);
    normalise_path(&mut bytes, 0)
        .ok()
        .map(|()| bytes)
        .or_else(|| at.mismatch("a path in which each `%` starts an escape, such as %25"))
}

impl MatchSpec {
    pub fn add_to(self, router: &mut Router, route: usize, at: At, scope: &mut Scope) {
        let mut paths = Vec::new();
        match self.path.filter(|(path, _)| !path.is_empty()) {
            None => paths.push(b"/*".to_vec()),
            Some((path, place)) => {
                let at = at.to(place);
                if path.matches('/').count() > MAX_SEGMENTS {
                    return at.error(format!(
                        "the path has more segments than the limit of {MAX_SEGMENTS}"
                    ));
                }
                if path
                    .split('/')
                    .any(|segment| segment.contains('*') && segment != "*")
                {
                    at.warn_with(
                        "a `*` within a segment matches only a literal `*`",
                        "a wildcard is a whole segment, as in /api/*".to_owned(),
                    );
                }
                paths.extend(wire_path(&path, at));
                // Some clients send UTF-8 unescaped.
                if !path.is_ascii() && !paths.is_empty() {
                    paths.push(path.into_bytes());
                }
            }
        }
        let headers = self.headers.into_iter().map(|(name, value)| {
            (
                headers::intern(scope.names.as_mut(), &name).id,
                value.into_bytes().into(),
            )
        });
        let filter = Filter {
            route,
            methods: self.methods,
            headers: headers.collect(),
        };
        paths
            .iter()
            .for_each(|path| router.insert(&self.host, path, filter.clone()));
    }
}
