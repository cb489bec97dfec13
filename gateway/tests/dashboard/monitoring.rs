//! The alert rules and the Grafana dashboard in `examples/monitoring`.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use gateway_testkit::{ClosedPort, Routes, Value, fault, has_program, json, upstream};

use crate::setup;

fn example(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/monitoring");
    folder.join(name)
}

fn read(name: &str) -> Value {
    serde_yaml::from_str(&fs::read_to_string(example(name)).unwrap()).unwrap()
}

#[track_caller]
fn promtool(verb: &str, file: &Path) {
    let mut command = Command::new("promtool");
    let output = command.args([verb, "rules"]).arg(file).output().unwrap();
    let said = [output.stdout, output.stderr].concat();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&said)
    );
}

/// Every query in a file, with Grafana's own syntax replaced.
fn queries(value: &Value) -> Vec<String> {
    let of_entry = |(key, value): (&String, &Value)| match (key.as_str(), value.as_str()) {
        ("expr", Some(query)) => vec![
            query
                .replace("$__rate_interval", "1m")
                .replace("$__range", "1h"),
        ],
        ("query", Some(query)) => {
            let arguments = query.strip_prefix("label_values(");
            let parts = arguments.and_then(|arguments| arguments.rsplit_once(", "));
            Vec::from_iter(parts.map(|(series, label)| format!("sum by ({label} ({series})")))
        }
        _ => queries(value),
    };
    match value {
        Value::Object(entries) => entries.iter().flat_map(of_entry).collect(),
        Value::Array(items) => items.iter().flat_map(queries).collect(),
        _ => Vec::new(),
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|each: char| !each.is_ascii_alphanumeric() && each != '_');
    words.filter(|word| word.starts_with(char::is_alphabetic))
}

#[test]
fn the_alert_rules_pass_their_cases() {
    if has_program("promtool") {
        promtool("check", &example("alerts.yaml"));
        promtool("test", &example("alerts.test.yaml"));
    }
}

#[test]
fn every_grafana_query_is_valid() {
    if !has_program("promtool") {
        return;
    }
    let dashboard: Value =
        serde_json::from_slice(&fs::read(example("grafana.json")).unwrap()).unwrap();
    let queries = queries(&dashboard);
    assert!(queries.len() > dashboard["panels"].as_array().unwrap().len());
    let rule = |(index, query)| json!({"record": format!("query_{index}"), "expr": query});
    let rules: Value = queries.iter().enumerate().map(rule).collect();
    let setup = setup();
    setup.write(
        "rules.json",
        json!({"groups": [{"name": "grafana", "rules": rules}]}),
    );
    promtool("check", &setup.path("rules.json"));
}

#[test]
fn every_metric_and_label_in_a_query_is_in_a_real_scrape() {
    let closed = ClosedPort::default();
    let chain = [
        fault("abort: {http_status: 503, every: 2}"),
        upstream(&[closed.port]),
    ];
    let gateway = setup().start(Routes::main(chain));
    gateway.statuses("/", 4);
    gateway.admin("POST /api/halt");
    gateway.statuses("/", 4);
    gateway.admin("DELETE /api/halt");
    let experiment =
        json!({"name": "drill", "route": "main", "ttl": "1h", "fault": {"delay": {"duration": 0}}});
    assert_eq!(
        gateway
            .admin_json("POST /api/experiments", &experiment)
            .status(),
        201
    );
    let scrape = gateway.metrics().0;

    let promql = "sum max by or rate increase topk round vector histogram_quantile";
    let added_by_prometheus = ["job", "instance"];
    for query in [read("alerts.yaml"), read("grafana.json")]
        .iter()
        .flat_map(queries)
    {
        let metrics: Vec<&str> = words(&query)
            .filter(|word| word.starts_with("gateway_"))
            .collect();
        let is_named = |line: &&str| metrics.contains(&line.split(['{', ' ']).next().unwrap());
        let known: BTreeSet<&str> = (scrape.lines().filter(is_named).flat_map(words))
            .chain(words(promql))
            .chain(added_by_prometheus)
            .collect();
        assert!(!metrics.is_empty(), "{query}");
        for word in words(&query) {
            assert!(
                known.contains(word),
                "the gateway has no {word}, as in {query}"
            );
        }
    }
}
