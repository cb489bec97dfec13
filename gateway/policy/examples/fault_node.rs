//! Microbenchmarks of a fault node, of routing and of loading.
//!
//! `cargo run --release -p gateway-policy --example fault_node`

use gateway_policy::{
    Config, Host, LoadOptions, Local, Source, Step, Transaction, Walk, load_gateway,
};
use gateway_wire::{HeadLimits, HeadParser};
use std::hint::black_box;
use std::time::{Instant, SystemTime};

const ROUTES: usize = 10_000;

const FAULT: &str = r#"{abort: {http_status: 503, percentage: 1, vars: [[method, GET], [http_x_tenant, acme], [arg_debug, "1"]]}}"#;

const REQUEST: &str = "GET /api/9999/users?page=2&debug=1 HTTP/1.1\r\nhost: 9999.test\r\n\
                       user-agent: curl/8\r\naccept: */*\r\nx-tenant: acme\r\nx-id: 9999\r\n\r\n";

struct Quiet;

impl Host for Quiet {
    fn halted(&self) -> bool {
        black_box(false)
    }

    fn now(&self) -> SystemTime {
        SystemTime::now()
    }
}

fn policy(name: usize, fault: Option<&str>) -> String {
    let (node, edges) = match fault {
        Some(fault) => (
            format!("{{id: f, type: fault-injection, config: {fault}}}, "),
            "{from: in, to: f}, {from: f, to: up}, {from: f.error, to: out}",
        ),
        None => (String::new(), "{from: in, to: up}"),
    };
    let upstream = "{id: up, type: upstream, config: {targets: [{host: localhost, port: 3000}]}}";
    format!(
        "- name: p{name}\n  nodes: [{{id: in, type: listener}}, {node}{upstream}, {{id: out, type: client}}]\n  \
         edges: [{edges}, {{from: up, to: out}}]\n"
    )
}

fn load(routes: &str, policies: &str) -> (Config, Transaction) {
    let text = format!("routes:\n{routes}policies:\n{policies}");
    let options = LoadOptions {
        env: &|_| None,
        ebpf: false,
        previous: None,
    };
    let config = load_gateway(
        Source {
            name: "example",
            bytes: text.as_bytes(),
        },
        &options,
    )
    .value
    .expect("a valid configuration");
    let mut transaction = Transaction::default();
    let limits = HeadLimits {
        bytes: 4096,
        fields: 16,
    };
    HeadParser::default()
        .request(
            REQUEST.as_bytes(),
            limits,
            &config.names,
            &mut transaction.request,
        )
        .expect("a valid request");
    (config, transaction)
}

/// The median nanoseconds per call of each case, over interleaved rounds.
fn measure(
    cases: &mut [(Config, Transaction)],
    mut call: impl FnMut(&Config, &mut Transaction),
) -> Vec<f64> {
    const CALLS: u32 = 20_000;
    let mut rounds = vec![Vec::new(); cases.len()];
    for _ in 0..201 {
        for ((config, transaction), times) in cases.iter_mut().zip(&mut rounds) {
            let start = Instant::now();
            (0..CALLS).for_each(|_| call(black_box(config), black_box(transaction)));
            times.push(start.elapsed().as_secs_f64() * 1e9 / f64::from(CALLS));
        }
    }
    rounds
        .iter_mut()
        .map(|times| *times.select_nth_unstable_by(100, f64::total_cmp).1)
        .collect()
}

fn main() {
    let mut local = Local::new(1);
    let mut walks =
        [None, Some(FAULT)].map(|fault| load("- {name: r, policy: p0}\n", &policy(0, fault)));
    let times = measure(&mut walks, |config, transaction| {
        let step = Walk::new(config, 0).step(config, transaction, &mut local, &mut Quiet);
        black_box(step == Step::Respond);
    });
    println!(
        "{:6.1} ns  a step from the listener to the upstream",
        times[0]
    );
    println!(
        "{:6.1} ns  more with a fault node of three rules and a draw",
        times[1] - times[0]
    );

    for (by, matcher) in [
        ("path", "path: /api/N/*"),
        ("host", "host: N.test"),
        ("header", "headers: {x-id: N}"),
    ] {
        let route = |index: usize| {
            format!("- {{name: rN, match: {{{matcher}}}, policy: p0}}\n")
                .replace('N', &index.to_string())
        };
        let mut tables = [ROUTES - 1, 0].map(|first| {
            load(
                &(first..ROUTES).map(route).collect::<String>(),
                &policy(0, None),
            )
        });
        let times = measure(&mut tables, |config, transaction| {
            assert_eq!(
                config.route(&transaction.request),
                Some(config.routes.len() - 1)
            );
        });
        println!(
            "{:6.1} ns  the last of {ROUTES} routes by {by}; the only one, {:.1} ns",
            times[1], times[0]
        );
    }

    for count in [1, ROUTES] {
        let route = |index| {
            format!(
                "- {{name: r{index}, match: {{path: /api/{index}/*}}, policy: p{}}}\n",
                index % count
            )
        };
        let routes: String = (0..ROUTES).map(route).collect();
        let policies: String = (0..count).map(|name| policy(name, Some(FAULT))).collect();
        let start = Instant::now();
        let _loaded = black_box(load(&routes, &policies));
        println!(
            "{:6} ms  loading {ROUTES} routes; policies: {count}",
            start.elapsed().as_millis()
        );
    }
}
