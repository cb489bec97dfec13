//! The routes and policy that `gateway proxy` serves.

use gateway_policy::Document;
use http::Uri;
use serde_json::{Value, json};

use super::fault_flags::FaultFlags;

#[derive(Clone)]
pub struct Origin {
    /// The `config` of an `upstream` node.
    upstream: Value,
    base_path: String,
}

impl Origin {
    pub fn parse(url: &str) -> Result<Self, String> {
        let advice = |cause: &str| format!("{cause}; write it as in http://localhost:3000");
        let uri: Uri = url.parse().map_err(|error| advice(&format!("{error}")))?;
        let (mut upstream, default_port) = match uri.scheme_str() {
            Some("http") => (json!({}), 80),
            Some("https") => (json!({"tls": true}), 443),
            Some("h2c") => (json!({"protocol": "http2"}), 80),
            _ => {
                return Err(advice(
                    "the URL must start with http://, https:// or h2c://",
                ));
            }
        };
        let authority = uri
            .authority()
            .filter(|authority| !authority.host().is_empty())
            .ok_or_else(|| advice("the URL has no host"))?;
        if uri.query().is_some() || authority.as_str().contains('@') {
            return Err(advice("the URL may have neither a query nor a user name"));
        }
        let port = match authority.port_u16() {
            None if authority.as_str() == authority.host() => default_port,
            port => port
                .filter(|&port| port > 0)
                .ok_or_else(|| advice("the port must be from 1 to 65535"))?,
        };
        upstream["targets"] = json!([{"host": authority.host(), "port": port}]);
        Ok(Self {
            upstream,
            base_path: uri.path().trim_end_matches('/').to_owned(),
        })
    }

    pub fn set(&mut self, key: &str, value: Value) {
        self.upstream[key] = value;
    }
}

pub fn document(origin: &Origin, faults: &FaultFlags) -> Document {
    let fault = json!({"id": "fault", "type": "fault-injection", "config": faults.node_config()});
    let mut chain = vec![json!({"id": "listener", "type": "listener"})];
    if !origin.base_path.is_empty() {
        chain.push(json!({"id": "base-path", "type": "proxy-rewrite", "config": {"add_path_prefix": origin.base_path}}));
    }
    chain.push(json!({"id": "upstream", "type": "upstream", "config": origin.upstream}));
    chain.insert(
        if faults.after_upstream {
            chain.len()
        } else {
            1
        },
        fault,
    );
    chain.push(json!({"id": "client", "type": "client"}));

    let edge = |from: &str, port: &str, to: &str| json!({"from": format!("{from}.{port}"), "to": format!("{to}.in")});
    let ids: Vec<&str> = chain
        .iter()
        .filter_map(|node| node["id"].as_str())
        .collect();
    let mut edges: Vec<Value> = ids
        .windows(2)
        .map(|pair| edge(pair[0], "success", pair[1]))
        .collect();
    edges.extend([
        edge("fault", "error", "client"),
        edge("upstream", "error", "bad-gateway"),
        edge("bad-gateway", "success", "client"),
    ]);
    let body = r#"{"error": "{{error.code}}", "message": "{{error.message}}"}"#;
    chain.push(json!({"id": "bad-gateway", "type": "error-handler", "config": {"status_code": 502, "body_template": body}}));
    Document {
        routes: vec![json!({"name": "proxy", "match": {"path": "/*"}, "policy": "proxy"})],
        policies: vec![json!({"name": "proxy", "nodes": chain, "edges": edges})],
    }
}
