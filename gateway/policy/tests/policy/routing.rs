use crate::support::*;
use gateway_policy::{Config, Transaction};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use serde_json::{Value, json};

fn routed(matches: &[Value]) -> Config {
    let mut document = graph(&[], "listener>client");
    document["routes"] = matches
        .iter()
        .enumerate()
        .map(|(index, rule)| json!({"name": index, "match": rule, "policy": "main"}))
        .collect();
    config(&document)
}

fn route(config: &Config, line: &str, headers: &[&str]) -> Option<usize> {
    let mut transaction = Transaction::default();
    parse_into(&mut transaction, &head(line, headers), &config.names);
    config.route(&transaction.request)
}

#[test]
fn paths_match_by_whole_segments_as_requests_spell_them() {
    let config =
        routed(&["/v1/*", "/*/users/*", "/caf%65/", "/é"].map(|path| json!({"path": path})));
    for (target, wanted) in [
        ("/v1", Some(0)),
        ("/v1/users", Some(0)),
        ("/v10", None),
        ("/v2/users", Some(1)),
        ("/cafe/", Some(2)),
        ("/cafe", None),
        ("/%C3%A9", Some(3)),
    ] {
        assert_eq!(route(&config, target, &[]), wanted, "{target}");
    }
}

fn path(segments: &'static [&'static str]) -> impl Strategy<Value = String> {
    prop::collection::vec(select(segments), 1..4)
        .prop_map(|segments| format!("/{}", segments.join("/")))
}

fn naive_path(pattern: &str, path: &str) -> bool {
    let (stem, is_prefix) = pattern
        .strip_suffix("/*")
        .map_or((pattern, false), |stem| (stem, true));
    let (wanted, seen): (Vec<&str>, Vec<&str>) =
        (stem.split('/').collect(), path.split('/').collect());
    (seen.len() == wanted.len() || (is_prefix && seen.len() > wanted.len()))
        && wanted
            .iter()
            .zip(seen)
            .all(|(wanted, seen)| *wanted == "*" || *wanted == seen)
}

const HEADERS: [(&str, &str); 3] = [("X-A", "1"), ("x-a", "2"), ("x-b", "1")];

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn the_trie_agrees_with_a_linear_scan(
        routes in prop::collection::vec((
            prop::option::weighted(0.9, path(&["a", "b", "*", ""])),
            select(&["", "", "One.test", "one.test:81", "[::1]"][..]),
            subsequence(&["get", "POST"][..], 0..2),
            subsequence(&HEADERS[..], 0..3),
        ), 1..30),
        requests in prop::collection::vec((
            path(&["a", "b", "c", ""]),
            select(&[("one.test", ""), ("ONE.test", ":81"), ("one.test", ":82"), ("[::1]", ":81"), ("two.test", "")][..]),
            select(&["GET", "POST"][..]),
            subsequence(&HEADERS[..], 0..=3),
        ), 20),
    ) {
        let matches: Vec<Value> = routes.iter().map(|(path, host, methods, headers)| {
            json!({"path": path, "host": host, "methods": methods, "headers": headers.iter().copied().collect::<Value>()})
        }).collect();
        let config = routed(&matches);
        for (path, (name, port), method, sent) in requests {
            let wanted = routes.iter().position(|(pattern, host, methods, headers)| {
                pattern.as_ref().is_none_or(|pattern| naive_path(pattern, &path))
                    && ["", name, &format!("{name}{port}")].iter().any(|spelling| spelling.eq_ignore_ascii_case(host))
                    && (methods.is_empty() || methods.iter().any(|listed| listed.eq_ignore_ascii_case(method)))
                    && headers.iter().all(|header| sent.contains(header))
            });
            let headers: Vec<String> = sent.iter().map(|(name, value)| format!("{name}: {value}")).chain([format!("host: {name}{port}")]).collect();
            prop_assert_eq!(route(&config, &format!("{method} {path}"), &headers.iter().map(String::as_str).collect::<Vec<_>>()), wanted);
        }
    }
}
