//! Builders of `gateway.yaml`. Settings are given as the inside of a YAML flow map.

use std::fmt;

use serde_json::{Value, json};

/// Reads `a: 1, b: {c: 2}`.
pub fn yaml(keys: &str) -> Value {
    serde_yaml::from_str(&format!("{{{keys}}}")).unwrap_or_else(|error| panic!("{keys}: {error}"))
}

pub(crate) fn merge(base: &mut Value, over: Value) {
    match over {
        Value::Object(keys) if base.is_object() => {
            for (key, value) in keys {
                merge(&mut base[key], value);
            }
        }
        other => *base = other,
    }
}

#[derive(Clone)]
pub struct Node {
    kind: &'static str,
    config: Value,
}

impl Node {
    pub fn with(mut self, keys: &str) -> Self {
        merge(&mut self.config, yaml(keys));
        self
    }
}

pub fn node(kind: &'static str, keys: &str) -> Node {
    let config = yaml(keys);
    Node { kind, config }
}

pub fn fault(keys: &str) -> Node {
    node("fault-injection", keys)
}

/// An `upstream` node whose targets are these loopback ports.
pub fn upstream(ports: &[u16]) -> Node {
    let target = |port| json!({"host": "127.0.0.1", "port": port});
    Node {
        kind: "upstream",
        config: json!({"targets": ports.iter().map(target).collect::<Value>()}),
    }
}

/// Routes, each with a policy of the same name that is a chain of nodes `n0`, `n1` and so on.
///
/// An abort goes straight to the client. Any other error answers 502, with its code as the body.
#[derive(Clone, Default)]
pub struct Routes {
    pub routes: Vec<Value>,
    pub policies: Vec<Value>,
}

impl Routes {
    /// One route, named `main`, that takes every request.
    pub fn main(chain: impl IntoIterator<Item = Node>) -> Self {
        Self::default().matching("main", "", chain)
    }

    /// Adds a route that takes `/NAME` and all below it.
    pub fn route(self, name: &str, chain: impl IntoIterator<Item = Node>) -> Self {
        self.matching(name, &format!("path: '/{name}/*'"), chain)
    }

    pub fn matching(
        mut self,
        name: &str,
        keys: &str,
        chain: impl IntoIterator<Item = Node>,
    ) -> Self {
        let failed = json!({"status_code": 502, "body_template": "{{error.code}}"});
        let mut nodes = vec![
            json!({"id": "listener", "type": "listener"}),
            json!({"id": "client", "type": "client"}),
            json!({"id": "failed", "type": "error-handler", "config": failed}),
        ];
        let mut edges = vec![json!({"from": "failed", "to": "client"})];
        let mut last = "listener".to_owned();
        for (index, Node { kind, config }) in chain.into_iter().enumerate() {
            let id = format!("n{index}");
            nodes.push(json!({"id": id, "type": kind, "config": config}));
            edges.push(json!({"from": last, "to": id}));
            if kind == "fault-injection" {
                edges.push(json!({"from": format!("{id}.error"), "to": "client"}));
            }
            last = id;
        }
        edges.push(json!({"from": last, "to": "client"}));
        self.routes
            .push(json!({"name": name, "policy": name, "match": yaml(keys)}));
        self.policies
            .push(json!({"name": name, "nodes": nodes, "edges": edges, "error_handler": "failed"}));
        self
    }
}

impl fmt::Display for Routes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = json!({"routes": self.routes, "policies": self.policies});
        f.write_str(&serde_yaml::to_string(&file).unwrap())
    }
}
